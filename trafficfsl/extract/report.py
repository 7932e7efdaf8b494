"""What an extraction read, used and skipped, and the streams of flows that end with that report."""

import collections
import warnings
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from trafficfsl.errors import TrafficError, TrafficWarning
from trafficfsl.extract.layers.steps import OUTCOME_NAMES, Step
from trafficfsl.extract.reading.chunks import SourceProblems
from trafficfsl.extract.reading.sources import CaptureFile
from trafficfsl.features.catalogue import FEATURE_NAMES
from trafficfsl.kernels import Array
from trafficfsl.table.schema import FEATURE_NAMES_KEY, FRAME_COUNTS_KEY

USED = "used"

NOTABLE_SHARE = 0.2  # of a file's frames; a tag in one direction is on a third or more

Item = TypeVar("Item")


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

    def check_something_read(self) -> None:
        if not self.files_done and not self.flows:
            advice = "Name pcap or pcapng files."
            nothing = f"Found no capture among {self.files_ignored:,} files. {advice}"
            raise TrafficError("\n".join(self.failures.values()) or nothing)

    def table_metadata(self) -> dict[str, Any]:
        return {FEATURE_NAMES_KEY: FEATURE_NAMES, FRAME_COUNTS_KEY: self.frame_counts()}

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


def frames_by_outcome(counts: Array) -> dict[str, int]:
    named = dict(zip(OUTCOME_NAMES, counts.tolist()))
    named["not_ip"] += named.pop("unknown_ether_type")
    return {outcome: count for outcome, count in named.items() if count}


def account(
    sources: Sequence[CaptureFile], tallies: Array, problems: SourceProblems, report: Report
) -> None:
    """Put into the report what reading and decoding found out about each file.

    This adds to `problems` the files of which no frame has a known link type.
    """
    counts = tallies["frames"]
    totals = counts.sum(axis=1)
    report.frames.update(frames_by_outcome(counts.sum(axis=0)))
    unsupported = counts[:, Step.UNSUPPORTED_LINK_TYPE]
    for number in np.flatnonzero(unsupported).tolist():
        kind = f"link type {tallies['link_type'][number]}, which is not supported"
        if unsupported[number] == totals[number]:
            problems.failures.setdefault(number, f"has {kind}")
        else:
            report.warnings.append(
                f"{sources[number]} has {unsupported[number]:,} frames of {kind}."
            )
    unknown = counts[:, Step.UNKNOWN_ETHER_TYPE]
    for number in np.flatnonzero(unknown > NOTABLE_SHARE * totals).tolist():
        report.warnings.append(
            f"{sources[number]} has {unknown[number]:,} of {totals[number]:,} frames with an "
            f"unknown EtherType, such as 0x{tallies['ether_type'][number]:04x}. They are skipped. "
            "If that is a switch's tag round IP packets, capture without it."
        )
    report.warnings += [f"{sources[number]} {text}." for number, text in problems.warnings.items()]
    for number, text in sorted(problems.failures.items()):
        report.failures[sources[number].name] = f"{sources[number]} {text}."
    report.files_ignored = len(problems.ignored)
    report.files_done = len(sources) - len(problems.ignored) - len(problems.failures)


Reading = Generator[Item, None, "Report"]


class Stream(Iterator[Item]):
    """One item for each batch of flows. There is at least one batch, though it may be empty."""

    def __init__(self, reading: Reading[Item], is_live: bool = False) -> None:
        self.is_live = is_live  # it comes from a pipe, and may not end
        self._report: Report | None = None
        self._frames = self._keeping_report(reading)

    def _keeping_report(self, reading: Reading[Item]) -> Iterator[Item]:
        self._report = yield from reading

    def __next__(self) -> Item:
        return next(self._frames)

    @property
    def report(self) -> Report:
        if self._report is None:
            raise RuntimeError("The report is known only once all frames have been read.")
        return self._report

    def telling(self, keep_going: bool = False) -> "Stream[Item]":
        """Return the same frames, followed by the report's error or warnings."""

        def reading() -> Reading[Item]:
            yield from self
            self.report.tell(keep_going)
            return self.report

        return Stream(reading(), self.is_live)
