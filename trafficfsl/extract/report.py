"""What an extraction read, used and skipped."""

import collections
import warnings
from dataclasses import dataclass, field
from typing import Any

from trafficfsl.errors import TrafficError, TrafficWarning

USED = "used"


@dataclass
class Report:
    flows: int = 0
    files_done: int = 0
    files_unchanged: int = 0  # already in a folder of parts
    files_ignored: int = 0  # hidden, or no captures
    frames: collections.Counter[str] = field(default_factory=collections.Counter)
    warnings: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # by the source's name
    rule_matches: collections.Counter[int] = field(default_factory=collections.Counter)  # by line
    evicted: int = 0

    def add(self, other: "Report") -> None:
        for name, value in vars(other).items():
            if isinstance(value, dict):
                getattr(self, name).update(value)
            else:
                setattr(self, name, getattr(self, name) + value)

    def all_warnings(self) -> list[str]:
        found = list(self.warnings)
        if self.evicted:
            found.append(
                f"Too many flows were open at once, so {self.evicted:,} of the longest idle were "
                "written early, with the end_reason 'evicted'."
            )
        if encrypted := self.frames["encrypted_wifi"]:
            found.append(f"{encrypted:,} Wi-Fi frames are encrypted. Decrypt the capture first.")
        if encrypted := self.frames["encrypted_macsec"]:
            found.append(f"{encrypted:,} MACsec frames are encrypted. Capture them in the clear.")
        return found

    def tell(self, keep_going: bool) -> None:
        """Raise for the captures that failed, unless `keep_going`, and warn of the rest."""
        if self.failures and not keep_going:
            raise TrafficError("\n".join(self.failures.values()))
        for message in (*self.all_warnings(), *self.failures.values()):
            warnings.warn(message, TrafficWarning, stacklevel=3)

    def frame_counts(self) -> dict[str, Any]:
        skipped = {reason: n for reason, n in sorted(self.frames.items()) if n and reason != USED}
        return {"read": self.frames.total(), USED: self.frames[USED], "skipped": skipped}

    def to_dict(self) -> dict[str, Any]:
        return {
            "files": {
                "done": self.files_done,
                "skipped": self.files_unchanged + self.files_ignored,
                "unchanged": self.files_unchanged,
                "ignored": self.files_ignored,
                "failed": len(self.failures),
            },
            "frames": self.frame_counts(),
            "flows": self.flows,
            "evicted_flows": self.evicted,
            "rule_matches": {str(line): n for line, n in sorted(self.rule_matches.items())},
            "warnings": self.all_warnings(),
            "errors": list(self.failures.values()),
        }
