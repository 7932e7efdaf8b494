"""What a method requires of its input, and which tables can be read together."""

import dataclasses
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.models.data.names import HASHED_COLUMNS
from trafficfsl.table.reading import settings_in
from trafficfsl.table.schema import VIEW_COLUMNS
from trafficfsl.table.settings import Settings

STORED_VIEWS = "views"
COLUMNS_FOR = {
    STORED_VIEWS: VIEW_COLUMNS,
    "times": ("gaps",),
    "tcp_windows": ("tcp_windows",),
    "protocol": ("protocol",),
    "names": HASHED_COLUMNS,
}
ALWAYS_READ = ("settings", "sizes", "directions", "label", "capture", "start_time")


@dataclass(frozen=True)
class InputRequirements:
    """Every method gets sizes and directions. The rest is named by the keys of `COLUMNS_FOR`."""

    wanted: Collection[str] = ()  # read where the training flows had it
    instead_of_views: Collection[str] = ()  # read only where they had no views of whole flows
    optional: Collection[str] = ()  # what a later table may lack, though training had it
    first_packets: int | None = None  # if it reads only so many of a series
    # Its encoder also suits a longer series than it was trained on, and views of whole flows.
    suits_richer_flows: bool = False
    least_classes: int = 2  # to be fitted
    needs_base_classes: bool = False  # it is of no use until `train` has run

    @property
    def columns(self) -> list[str]:
        """All that the method might read of a table."""
        return columns_for({*self.wanted, *self.instead_of_views})


# The 128 features: those that `extract` stored, or else those of the series.
FEATURES = InputRequirements(wanted={STORED_VIEWS}, instead_of_views={"times", "protocol"})


def columns_for(reads: Iterable[str]) -> list[str]:
    return [*ALWAYS_READ, *(column for what in sorted(reads) for column in COLUMNS_FOR[what])]


def common_settings(frame: pl.DataFrame) -> Settings:
    """Return the settings that all of the flows can be brought to."""
    if not (found := settings_in(frame)):
        raise TrafficError("There are no flows.")
    timed = next((settings for settings in found if settings.idle_timeout), found[0])
    common = dataclasses.replace(
        timed,
        packets=min(settings.packets for settings in found),
        view_scope="flow" if all(s.view_scope == "flow" for s in found) else "series",
        unknown=tuple({what for settings in found for what in settings.unknown}),
    )
    for settings in found:
        if conflicts := conflicts_between(settings, common):
            raise TrafficError(
                f"Some flows were made with {'; '.join(conflicts)}. Extract them all alike."
            )
    return common


def conflicts_between(table: Settings, wanted: Settings) -> list[str]:
    """Describe the ways of cutting packets into flows that differ, and cannot be undone."""
    names = ["series"]
    if table.idle_timeout and wanted.idle_timeout:  # an import does not say
        names += ["idle_timeout", "active_timeout", "tunnels"]
    return table.differences(dataclasses.replace(table, **{n: getattr(wanted, n) for n in names}))
