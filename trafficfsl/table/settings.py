"""How a flow table was made. Each row carries this as JSON, since Polars drops file metadata."""

import dataclasses
import json
import math
from dataclasses import dataclass
from typing import Any

from trafficfsl.errors import TrafficError, UsageError

FORMAT_VERSION = 1
DEFAULT_PACKETS = 64
MAX_PACKETS = 1024
MAX_TIMEOUT = 1e9  # seconds; keeps nanoseconds inside 64 bits


@dataclass(frozen=True)
class Settings:
    packets: int = DEFAULT_PACKETS
    series: str = "payload"
    idle_timeout: float | None = 120.0  # None where a data set does not say
    active_timeout: float | None = None
    tunnels: str = "inner"
    view_scope: str = "flow"
    unknown: tuple[str, ...] = ()  # what the source could not tell

    def __post_init__(self) -> None:
        if not (isinstance(self.packets, int) and 1 <= self.packets <= MAX_PACKETS):
            raise UsageError(f"packets must be from 1 to {MAX_PACKETS}, not {self.packets}.")
        for name, choices in (
            ("series", ("payload", "all")),
            ("tunnels", ("inner", "outer")),
            ("view_scope", ("flow", "series")),
        ):
            if getattr(self, name) not in choices:
                allowed = " or ".join(choices)
                raise UsageError(f"{name} must be {allowed}, not {getattr(self, name)!r}.")
        for name in ("idle_timeout", "active_timeout"):
            if (seconds := getattr(self, name)) is not None:
                if math.isnan(seconds) or seconds <= 0:
                    raise UsageError(f"{name} must be more than 0 seconds, not {seconds}.")
                object.__setattr__(self, name, float(min(seconds, MAX_TIMEOUT)))
        object.__setattr__(self, "unknown", tuple(sorted(self.unknown)))

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(self)})

    @classmethod
    def from_json(cls, text: str) -> "Settings":
        try:
            fields = json.loads(text)
            version = fields.pop("format_version")
            if version > FORMAT_VERSION:
                raise TrafficError(
                    f"These flows have format version {version}, and this trafficfsl reads up to "
                    f"{FORMAT_VERSION}. Upgrade trafficfsl: a newer one wrote them."
                )
            return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise TrafficError(
                "The settings column is damaged. Extract or import these flows again."
            ) from None

    def extraction_options(self) -> dict[str, Any]:
        """Return the options that extract captures alike, as far as these settings are known."""
        names = ["packets", "series", "active_timeout", "tunnels"]
        names += ["idle_timeout"] if self.idle_timeout else []
        return {name: getattr(self, name) for name in names}

    def differences(self, other: "Settings") -> list[str]:
        """Describe each setting that differs, as 'name OURS, not THEIRS'."""
        ours, theirs = dataclasses.asdict(self), dataclasses.asdict(other)
        return [
            f"{name} {_spell(ours[name])}, not {_spell(theirs[name])}"
            for name in ours
            if ours[name] != theirs[name]
        ]


def _spell(value: object) -> str:
    return "off" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
