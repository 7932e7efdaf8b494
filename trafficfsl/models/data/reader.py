"""Checks that a frame was made as a model expects, and reads from it what the model needs."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.features.series import aligned_values, series_of, series_views
from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.names import hashed_names
from trafficfsl.models.data.requirements import (
    COLUMNS_FOR,
    STORED_VIEWS,
    InputRequirements,
    columns_for,
    conflicts_between,
)
from trafficfsl.table.parquet import BATCH_ROWS
from trafficfsl.table.reading import settings_in
from trafficfsl.table.schema import VIEW_COLUMNS, VIEW_WIDTH
from trafficfsl.table.settings import Settings

SHORTEST_SERIES = 20  # that a model is cut down to; AppClassNet has no more packets


def has_payload(frame: pl.DataFrame) -> Array:
    return (frame["sizes"].list.max().fill_null(0) > 0).to_numpy()


@dataclass(frozen=True)
class FlowReader:
    settings: Settings  # of the training flows
    requirements: InputRequirements = dataclasses.field(default_factory=InputRequirements)

    @property
    def reads(self) -> frozenset[str]:
        """What the method wants and its training flows had."""
        wanted = {*self.requirements.wanted}
        if self.settings.view_scope != "flow":
            wanted = wanted - {STORED_VIEWS} | {*self.requirements.instead_of_views}
        return frozenset(wanted - {*self.settings.unknown})

    @property
    def columns(self) -> list[str]:
        return columns_for(self.reads)

    def check(self, frame: pl.DataFrame) -> Settings:
        """Refuse flows that do not match, and return the settings that all of them allow."""
        allowed = self.settings
        for table in settings_in(frame):
            if conflicts := self.conflicts(table):
                raise TrafficError(
                    f"These flows do not match the model: they have {'; '.join(conflicts)}. Give "
                    "the model the captures themselves, or fit one on flows like these."
                )
            lacking = self._lacking(table)
            allowed = dataclasses.replace(
                allowed,
                packets=min(allowed.packets, table.packets),
                view_scope="series" if STORED_VIEWS in lacking else allowed.view_scope,
                unknown=tuple({*allowed.unknown, *lacking} - {STORED_VIEWS}),
            )
        return allowed

    def _lacking(self, table: Settings) -> frozenset[str]:
        no_views = {STORED_VIEWS} if table.view_scope != "flow" else set()
        return self.reads & {*table.unknown, *no_views}

    def conflicts(self, table: Settings) -> list[str]:
        conflicts = conflicts_between(table, self.settings)
        if table.packets < min(self.settings.packets, SHORTEST_SERIES):
            conflicts.append(f"packets {table.packets}, not {self.settings.packets}")
        for what in sorted(self._lacking(table) - {*self.requirements.optional}):
            no_views = "views of the series only, not of the whole flow"
            conflicts.append(no_views if what == STORED_VIEWS else f"no {what}")
        return conflicts

    def read(self, frame: pl.DataFrame) -> Flows:
        if len(frame) > BATCH_ROWS:  # reading makes several copies of each column
            return Flows.join([self.read(rows) for rows in frame.iter_slices(BATCH_ROWS)])
        reads = self.reads
        for name in (column for what in reads - {"names"} for column in COLUMNS_FOR[what]):
            if name not in frame.columns:
                raise TrafficError(f"These flows lack the column {name!r}, which the model reads.")
        series = series_of(frame if "times" in reads else frame.select("sizes", "directions"))
        windows = np.empty(0, np.int32)
        protocols = np.zeros(len(frame), np.int32)
        views = np.empty((len(frame), 0, VIEW_WIDTH), np.float32)
        names = np.empty((len(frame), 0), np.uint32)
        if "tcp_windows" in reads:
            windows = aligned_values(frame, "tcp_windows", pl.Int32)
        if "protocol" in reads:
            protocols = frame["protocol"].cast(pl.Int32).fill_null(0).to_numpy()
        if STORED_VIEWS in reads:
            views = np.stack([_view(frame[name]) for name in VIEW_COLUMNS], axis=1)
        if "names" in reads:
            names = hashed_names(frame)
        flows = Flows(*series, windows, protocols, views, names)
        too_long = np.diff(flows.offsets).max(initial=0) > self.settings.packets
        return flows.take(slice(None), self.settings.packets) if too_long else flows

    def read_beside(self, frame: pl.DataFrame) -> Flows:
        """Read flows that are to stand beside the model's own. What they cannot tell is 0."""
        untold = {*self.check(frame).unknown} & self.reads
        absent = {column for what in untold for column in COLUMNS_FOR[what]} - {*frame.columns}
        return self.read(frame.with_columns(pl.lit(None).alias(name) for name in absent))

    def cut_down(self, flows: Flows) -> Flows:
        """Return flows that a richer reader read as this one would have read them."""
        flows = flows.take(slice(None), self.settings.packets)
        if "times" not in self.reads:
            flows = dataclasses.replace(flows, gaps=np.zeros_like(flows.gaps))
        if "protocol" not in self.reads:
            flows = dataclasses.replace(flows, protocols=np.zeros_like(flows.protocols))
        if STORED_VIEWS not in self.reads:
            flows = dataclasses.replace(flows, views=flows.views[:, :0])
        return flows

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
