"""A meter for pipes, which reports a flow soon after it ends and not when a batch is full."""

import collections
import contextlib
import queue
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from trafficfsl.extract.flows import tracking
from trafficfsl.extract.meter import Decoded, Meter, Rows
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings
from trafficfsl.threads import Ahead

TICK_SECONDS = 0.1
CLOSING_SECONDS = 0.4  # leaves time for the last ACK


class Promptness(NamedTuple):
    """When a live reader reports a flow that has not yet timed out."""

    closed: bool = False  # once its connection has closed
    packets: int | None = None  # once its series is this long
    quiet_seconds: float | None = None  # once its series has stood still so long, by the wall clock


class LiveMeter(Meter):
    """A flow that is reported early stays in the table, so that stragglers start no new one."""

    def __init__(self, settings: Settings, promptness: Promptness) -> None:
        super().__init__(settings)
        self._counters["announces"] = promptness.closed
        self._counters["ready_when_full"] = promptness.packets or 0
        self._waiting: collections.deque[tuple[float, Array, Array]] = collections.deque()

    def run(self, chunks: Ahead[Decoded]) -> Iterator[Rows]:
        earliest = latest = 0  # the times in the last chunk
        arrived = ticked = time.monotonic()
        with contextlib.closing(chunks):
            while True:
                try:
                    chunk = chunks.take(timeout=TICK_SECONDS)
                except StopIteration:
                    break
                except queue.Empty:
                    quiet = round((time.monotonic() - arrived) * NANOSECONDS)
                    tracking.finish_idle_flows(self.tracker, earliest + quiet, latest + quiet)
                else:
                    if len(chunk.packets):
                        times, arrived = chunk.packets["time"], time.monotonic()
                        earliest, latest = int(times.min()), int(times.max())
                        yield from self.feed(chunk)
                if time.monotonic() - ticked >= TICK_SECONDS:
                    ticked = time.monotonic()
                    tracking.finish_idle_flows(self.tracker, earliest, latest)
                    yield from self.drain()
                    yield self._report_ready()  # even if empty: it tells the time
        yield from self.finish()

    def _tracked(self) -> None:
        if count := self._counters["ready"]:
            slots = self.tracker.ready[:count].copy()
            serials, lengths = (
                self.tracker.flows[name][slots] for name in ("serial", "series_length")
            )
            is_full = lengths >= (self._counters["ready_when_full"] or np.inf)
            self._waiting.appendleft((-np.inf, slots[is_full], serials[is_full]))
            self._waiting.append((time.monotonic(), slots[~is_full], serials[~is_full]))
            self._counters["ready"] = 0

    def _report_ready(self) -> Rows:
        flows, due = self.tracker.flows, [self.tracker.ready[:0]]
        while self._waiting and time.monotonic() - self._waiting[0][0] >= CLOSING_SECONDS:
            _, slots, serials = self._waiting.popleft()
            due.append(slots[flows["serial"][slots] == serials])  # else already written and freed
        slots = np.concatenate(due)
        ready = self.copy_unreported(slots)
        flows["reported"][slots] = True
        return ready
