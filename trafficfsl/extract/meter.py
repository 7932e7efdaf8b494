"""Drives the flow kernels: decoded packets go in, and rows of finished flows come out."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trafficfsl.extract.flows import rows, tracking
from trafficfsl.extract.flows.state import BATCH_FLOWS, new_tracker
from trafficfsl.extract.hello.assembly import FOUND
from trafficfsl.extract.hello.finder import Hello, HelloFinder
from trafficfsl.features.views import empty_views
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings


class Decoded(NamedTuple):
    data: Array
    packets: Array


class Rows(NamedTuple):
    scalars: Array
    views: Array
    series: rows.SeriesColumns
    hellos: list[Hello]  # of the rows whose `hello_state` is FOUND


class Meter:
    def __init__(self, settings: Settings) -> None:
        self.tracker = new_tracker(settings)
        self._counters = self.tracker.counters[0]
        self._hellos = HelloFinder(self.tracker)

    def feed(self, chunk: Decoded) -> Iterator[Rows]:
        packets = chunk.packets
        while len(packets):
            taken = tracking.track(self.tracker, chunk.data, packets)
            self._hellos.search(chunk.data, packets[:taken])
            self._tracked()
            packets = packets[taken:]
            if self._counters["finished"] >= BATCH_FLOWS:
                yield from self.drain()

    def finish(self) -> Iterator[Rows]:
        while tracking.finish_open_flows(self.tracker):
            yield from self.drain()
        yield from self.drain()

    def drain(self) -> Iterator[Rows]:
        """Yield the finished flows, and free their slots."""
        slots = self.tracker.finished[: self._counters["finished"]]
        finished = self.copy_unreported(slots)
        for slot in slots[self.tracker.flows["hello_state"][slots] == FOUND].tolist():
            del self._hellos.found[slot]
        rows.free_finished(self.tracker)
        if len(finished.scalars):
            yield finished

    def copy_unreported(self, slots: Array) -> Rows:
        """Return the flows in `slots` as they stand, in the order of their first packets."""
        flows = self.tracker.flows
        slots = slots[~flows["reported"][slots]]
        slots = slots[np.argsort(flows["serial"][slots], kind="stable")]
        packets = int(flows["series_length"][slots].sum())
        kinds = (kind.__metadata__[0] for kind in rows.SeriesColumns.__annotations__.values())
        series = rows.SeriesColumns(*(np.empty(packets, kind) for kind in kinds))
        series = series._replace(offsets=np.empty(len(slots) + 1, np.int32))
        scalars, (views, values) = np.empty(len(slots), rows.ROW), empty_views(len(slots))
        rows.copy_rows(self.tracker, slots, scalars, views, series)
        greeted = slots[scalars["hello_state"] == FOUND].tolist()
        return Rows(scalars, values, series, [self._hellos.found[slot] for slot in greeted])

    def _tracked(self) -> None:
        """Called after each run of packets, before any slot is freed."""
