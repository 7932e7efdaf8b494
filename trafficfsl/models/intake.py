"""Checks that a frame was made as a model expects, and reads from it what the model needs."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.features.frames import aligned_values, series_of
from trafficfsl.features.series import series_views
from trafficfsl.kernels import Array
from trafficfsl.models.flows import Flows
from trafficfsl.table.reading import check_is_flow_table, settings_in
from trafficfsl.table.schema import VIEW_COLUMNS, VIEW_WIDTH
from trafficfsl.table.settings import DEFAULT_PACKETS, Settings

STORED_VIEWS = "views"
COLUMNS_FOR = {
    STORED_VIEWS: VIEW_COLUMNS,
    "times": ("gaps",),
    "tcp_windows": ("tcp_windows",),
    "protocol": ("protocol",),
}
ALWAYS_READ = ("settings", "sizes", "directions", "label", "capture", "start_time")


def columns_for(reads: frozenset[str]) -> list[str]:
    return [*ALWAYS_READ, *(column for what in sorted(reads) for column in COLUMNS_FOR[what])]


def as_frame(flows: object) -> pl.DataFrame:
    frame = flows.collect() if isinstance(flows, pl.LazyFrame) else flows
    if not isinstance(frame, pl.DataFrame):
        raise UsageError(
            f"Expected a Polars frame of flows, not {type(flows).__name__}. "
            "Get one from trafficfsl.read_flows or trafficfsl.extract_flows."
        )
    check_is_flow_table(frame.columns, "The frame")
    return frame


def has_payload(frame: pl.DataFrame) -> Array:
    return (frame["sizes"].list.max().fill_null(0) > 0).to_numpy()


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
        if conflicts := _conflicts(settings, common):
            raise TrafficError(
                f"Some flows were made with {'; '.join(conflicts)}. Extract them all alike."
            )
    return common


def _conflicts(table: Settings, wanted: Settings) -> list[str]:
    """Describe the ways of cutting packets into flows that differ, and cannot be undone."""
    names = ["series"]
    if table.idle_timeout and wanted.idle_timeout:  # an import does not say
        names += ["idle_timeout", "active_timeout", "tunnels"]
    return table.differences(dataclasses.replace(table, **{n: getattr(wanted, n) for n in names}))


@dataclass(frozen=True)
class Intake:
    settings: Settings  # of the training flows
    wanted: frozenset[str]  # what the method would read: keys of COLUMNS_FOR

    @property
    def reads(self) -> frozenset[str]:
        """What the method wants and its training flows had."""
        if STORED_VIEWS in self.wanted and self.settings.view_scope == "flow":
            return frozenset({STORED_VIEWS})
        return self.wanted - {STORED_VIEWS, *self.settings.unknown}

    def check(self, frame: pl.DataFrame, optional: frozenset[str]) -> Settings:
        """Refuse flows that do not match, and return the settings that all of them allow."""
        packets, unknown = self.settings.packets, {*self.settings.unknown}
        for table in settings_in(frame):
            conflicts = _conflicts(table, self.settings)
            # Past the default length packets add so little that a model can do without them.
            if table.packets < min(self.settings.packets, DEFAULT_PACKETS):
                conflicts.append(f"packets {table.packets}, not {self.settings.packets}")
            if STORED_VIEWS in self.reads and table.view_scope != "flow":
                conflicts.append("views of the series only, not of the whole flow")
            conflicts += [f"no {what}" for what in sorted(self.reads & {*table.unknown} - optional)]
            if conflicts:
                raise TrafficError(
                    f"These flows do not match the model: they have {'; '.join(conflicts)}. Give "
                    "the model the captures themselves, or fit one on flows like these."
                )
            packets = min(packets, table.packets)
            unknown |= self.reads & {*table.unknown}
        return dataclasses.replace(self.settings, packets=packets, unknown=tuple(unknown))

    def read(self, frame: pl.DataFrame) -> Flows:
        reads, count = self.reads, len(frame)
        for name in (column for what in reads for column in COLUMNS_FOR[what]):
            if name not in frame.columns:
                raise TrafficError(f"These flows lack the column {name!r}, which the model reads.")
        series = series_of(frame if "times" in reads else frame.select("sizes", "directions"))
        windows, protocols = np.empty(0, np.int32), np.zeros(count, np.int32)
        views = np.empty((count, 0, VIEW_WIDTH), np.float32)
        if "tcp_windows" in reads:
            windows = aligned_values(frame, "tcp_windows", pl.Int32)
        if "protocol" in reads:
            protocols = frame["protocol"].cast(pl.Int32).fill_null(0).to_numpy()
        if STORED_VIEWS in reads:
            views = np.stack([_view(frame[name]) for name in VIEW_COLUMNS], axis=1)
        flows = Flows(*series, windows, protocols, views)
        too_long = np.diff(flows.offsets).max(initial=0) > self.settings.packets
        return flows.take(slice(None), self.settings.packets) if too_long else flows

    def views(self, flows: Flows) -> Array:
        """Return (flows, 4, 32): the stored views, or those of the series."""
        if STORED_VIEWS in self.reads:
            return flows.views
        unknown = COLUMNS_FOR.keys() - self.reads
        return series_views(flows.series, flows.protocols, unknown).transpose(1, 0, 2)


def _view(column: pl.Series) -> Array:
    try:
        values = column.cast(pl.Array(pl.Float32, VIEW_WIDTH)).to_numpy()
    except pl.exceptions.PolarsError:
        values = np.array([np.nan])
    if not np.isfinite(values).all():
        raise TrafficError(f"{column.name} must hold 32 finite numbers a flow. Extract it again.")
    return values
