"""Drives the flow kernels: decoded packets go in, and rows of finished flows come out."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trafficfsl.extract.flows import rows, tracking
from trafficfsl.extract.flows.state import BATCH_FLOWS, new_tracker
from trafficfsl.extract.layers.decode import Decoded
from trafficfsl.extract.names.texts import ESCAPE_BYTES, Name
from trafficfsl.features.views import empty_views
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings


class FlowRows(NamedTuple):
    scalars: Array
    views: Array
    series: rows.SeriesColumns
    names: dict[Name, rows.TextColumn]


class Promptness(NamedTuple):
    """When a live reader reports a flow that has not yet timed out. It does so only once."""

    closed: bool = False  # once its connection has closed
    packets: int | None = None  # once its series is this long


class Meter:
    def __init__(self, settings: Settings) -> None:
        self.tracker = new_tracker(settings)
        self._counters = self.tracker.counters[0]

    def measure(self, chunks: Iterable[Decoded]) -> Iterator[FlowRows]:
        for chunk in chunks:
            yield from self.feed(chunk)
        yield from self.finish()

    def feed(self, chunk: Decoded) -> Iterator[FlowRows]:
        packets = chunk.packets
        while len(packets):
            taken = tracking.track(self.tracker, chunk.data, packets)
            packets = packets[taken:]
            if self._counters["finished"] >= BATCH_FLOWS:
                yield from self.drain()

    def finish(self) -> Iterator[FlowRows]:
        while tracking.finish_open_flows(self.tracker):
            yield from self.drain()
        yield from self.drain()

    def drain(self) -> Iterator[FlowRows]:
        """Yield the finished flows, and free their slots."""
        if self._counters["finished"]:
            finished = self.copy_unreported(self.tracker.finished[: self._counters["finished"]])
            rows.free_finished(self.tracker)
            if len(finished.scalars):
                yield finished

    def copy_unreported(self, slots: Array) -> FlowRows:
        """Return the flows in `slots` as they stand, in the order of their first packets."""
        flows = self.tracker.flows
        slots = slots[~flows["is_reported"][slots]]
        return self.rows_in(slots[np.argsort(flows["serial"][slots])])

    def rows_in(self, slots: Array) -> FlowRows:
        flows = self.tracker.flows
        scalars = np.empty(len(slots), rows.ROW)
        views, view_values = empty_views(len(slots))
        series = rows.empty_series(len(slots), int(flows["series_length"][slots].sum()))
        rows.copy_rows(self.tracker, slots, scalars, views, series)
        names = {}
        for kind, name_bytes in zip(Name, scalars["name_bytes"].sum(axis=0).tolist()):
            names[kind] = rows.empty_text(len(slots), ESCAPE_BYTES * name_bytes)
            if name_bytes:
                rows.copy_names(self.tracker, slots, kind, names[kind])
        return FlowRows(scalars, view_values, series, names)
