"""How a flow table was made. Each row carries this as JSON, since Polars drops file metadata."""

import dataclasses
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from trafficfsl.arguments import check_fields
from trafficfsl.errors import TrafficError, UsageError, suggest

FORMAT_VERSION = 3
DEFAULT_PACKETS = 64
MAX_PACKETS = 1024
MAX_TIMEOUT = 1e9  # seconds; keeps nanoseconds inside 64 bits
TUNNEL_NAMES = ("capwap", "geneve", "gre", "gtp", "l2tp", "mpls", "teredo", "tzsp", "vxlan")
NO_TUNNEL = "none"  # takes a port away from its tunnel
EXTRACTION_OPTIONS = (
    "packets",
    "series",
    "idle_timeout",
    "active_timeout",
    "tunnels",
    "duplicates",
    "tunnel_ports",
)
CHOICES = {
    "series": ("payload", "all"),
    "tunnels": ("inner", "outer"),
    "view_scope": ("flow", "series"),
    "duplicates": ("drop", "keep"),
}


@dataclass(frozen=True)
class Settings:
    packets: int = DEFAULT_PACKETS
    series: str = "payload"
    idle_timeout: float | None = 120.0  # None where a data set does not say
    active_timeout: float | None = None
    tunnels: str = "inner"
    view_scope: str = "flow"
    unknown: tuple[str, ...] = ()  # what the source could not tell
    # These two suit the reading to a capture. They do not change what a flow means, so flows
    # that differ in them mix.
    duplicates: str = field(default="drop", compare=False)
    tunnel_ports: tuple[str, ...] = field(default=(), compare=False)  # each NAME=PORT

    def __post_init__(self) -> None:
        object.__setattr__(self, "tunnel_ports", tuple(_spell_tunnel_ports(self.tunnel_ports)))
        check_fields(self)
        if self.packets not in range(1, MAX_PACKETS + 1):
            raise UsageError(f"packets must be from 1 to {MAX_PACKETS}, not {self.packets!r}.")
        object.__setattr__(self, "packets", int(self.packets))
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                allowed = " or ".join(choices)
                raise UsageError(f"{name} must be {allowed}, not {getattr(self, name)!r}.")
        for name in ("idle_timeout", "active_timeout"):
            if (seconds := getattr(self, name)) is not None:
                if math.isnan(seconds) or seconds <= 0:
                    raise UsageError(f"{name} must be more than 0 seconds, not {seconds}.")
                object.__setattr__(self, name, float(min(seconds, MAX_TIMEOUT)))
        object.__setattr__(self, "unknown", tuple(sorted(self.unknown)))
        ports = sorted(self.tunnels_by_port().items())
        object.__setattr__(self, "tunnel_ports", tuple(f"{name}={port}" for port, name in ports))

    def tunnels_by_port(self) -> dict[int, str]:
        """Return the tunnel that the user says is on each UDP port."""
        tunnels: dict[int, str] = {}
        for text in self.tunnel_ports:
            name, port = _parse_tunnel_port(text)
            if tunnels.setdefault(port, name) != name:
                raise UsageError(f"Port {port} cannot carry both {tunnels[port]} and {name}.")
        return tunnels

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
            if version == 1:
                fields.setdefault("duplicates", "keep")
            return cls(**fields)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise TrafficError(
                "The settings column is damaged. Extract or import these flows again."
            ) from None

    def extraction_options(self) -> dict[str, Any]:
        """Return the options that extract captures alike, as far as these settings are known."""
        names = ["packets", "series", "active_timeout", "tunnels", "tunnel_ports"]
        names += ["idle_timeout"] if self.idle_timeout else []
        return {name: getattr(self, name) for name in names}

    def differences(self, other: "Settings") -> list[str]:
        """Describe each setting that differs, as 'name OURS, not THEIRS'."""
        compared = [setting.name for setting in dataclasses.fields(self) if setting.compare]
        return [
            f"{name} {_spell(getattr(self, name))}, not {_spell(getattr(other, name))}"
            for name in compared
            if getattr(self, name) != getattr(other, name)
        ]


def format_version_of(text: str) -> int:
    """Return the format of the flows that carry these settings, which must be readable."""
    Settings.from_json(text)
    return int(json.loads(text)["format_version"])


def _spell_tunnel_ports(given: Any) -> Iterator[str]:
    """Take NAME=PORT, several of those, pairs, or a mapping from names to one port or several."""
    if isinstance(given, Mapping):
        given = given.items()
    elif isinstance(given, str) or not isinstance(given, Iterable | None):
        given = [given]
    for item in given or ():
        if isinstance(item, tuple | list) and len(item) == 2:
            name, ports = item
            for port in ports if isinstance(ports, tuple | list | set | range) else [ports]:
                yield f"{name}={port}"
        else:
            yield str(item)


def _parse_tunnel_port(text: str) -> tuple[str, int]:
    name, _, port = (part.strip() for part in text.lower().partition("="))
    if not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise UsageError(
            f"A tunnel's port is NAME=PORT, such as geneve=7081, from 1 to 65535; not {text!r}."
        )
    names = (*TUNNEL_NAMES, NO_TUNNEL)
    if name not in names:
        raise UsageError(f"There is no tunnel {name!r}. {suggest(name, names)}")
    return name, int(port)


def _spell(value: object) -> str:
    if value is None:
        return "off"
    return f"{value:g}" if isinstance(value, float) else str(value)
