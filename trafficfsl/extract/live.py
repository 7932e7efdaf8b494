"""A meter for pipes, which reports a flow soon after it ends and not when a batch is full."""

import collections
import contextlib
import queue
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from trafficfsl.extract.flows import tracking
from trafficfsl.extract.layers.decode import Decoder
from trafficfsl.extract.meter import Meter, Rows
from trafficfsl.extract.ordering.window import Window
from trafficfsl.extract.reading.frames import Chunk
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings
from trafficfsl.threads import Prefetcher

TICK_SECONDS = 0.1  # also the least that a frame waits for those that should come before it
CLOSING_SECONDS = 0.3  # leaves time for the last ACK

# What a slot held when it was last looked at.
GROWTH = np.dtype([("serial", "i8"), ("series_length", "i8"), ("since", "f8")])


class Promptness(NamedTuple):
    """When a live reader reports a flow that has not yet timed out."""

    closed: bool = False  # once its connection has closed
    packets: int | None = None  # once its series is this long
    quiet_seconds: float | None = None  # once its series has stood still so long, by the wall clock


class _Announced(NamedTuple):
    due: float  # on the monotonic clock
    slots: Array
    serials: Array


class LiveMeter(Meter):
    """A flow that is reported early stays in the table, so that stragglers start no new one."""

    def __init__(self, settings: Settings, promptness: Promptness) -> None:
        super().__init__(settings)
        self._promptness = promptness
        self._counters["announces_closed"] = promptness.closed
        self._counters["announces_at_length"] = promptness.packets or 0
        self._announced: collections.deque[_Announced] = collections.deque()
        self._growth = np.zeros(len(self.tracker.flows), GROWTH)
        # The times in the last chunk, and when it came.
        self._earliest = 0
        self._latest = 0
        self._arrived = time.monotonic()

    def run(self, chunks: Prefetcher[Chunk], window: Window, decoder: Decoder) -> Iterator[Rows]:
        ticked = time.monotonic()
        rank_at_tick = 0
        with contextlib.closing(chunks), contextlib.suppress(StopIteration):
            while True:
                try:
                    chunk = chunks.take(timeout=TICK_SECONDS)
                except queue.Empty:
                    quiet = round((time.monotonic() - self._arrived) * NANOSECONDS)
                    rank_at_tick = window.latest_rank
                else:
                    quiet = 0
                    self._arrived = time.monotonic()
                    yield from self._feed_chunks(window.push(chunk), decoder)
                if time.monotonic() - ticked >= TICK_SECONDS:
                    ticked = time.monotonic()
                    yield from self._feed_chunks(window.release(rank_at_tick), decoder)
                    rank_at_tick = window.latest_rank
                    yield from self._tick(quiet)
        yield from self._feed_chunks(window.release(window.latest_rank), decoder)
        yield from self.finish()

    def _feed_chunks(self, chunks: Iterable[Chunk], decoder: Decoder) -> Iterator[Rows]:
        for chunk in chunks:
            decoded = decoder.decode(chunk)
            if len(decoded.packets):
                self._earliest = int(decoded.packets["time"].min())
                self._latest = int(decoded.packets["time"].max())
                yield from self.feed(decoded)

    def _tick(self, quiet: int) -> Iterator[Rows]:
        tracking.finish_idle_flows(self.tracker, self._earliest + quiet, self._latest + quiet)
        yield from self.drain()
        slots = np.union1d(self._due_slots(), self._quiet_slots()).astype(np.int32)
        ready = self.copy_unreported(slots)
        self.tracker.flows["is_reported"][slots] = True
        yield ready  # even if empty: it tells the time

    def _tracked(self) -> None:
        if count := self._counters["ready"]:
            slots = self.tracker.ready[:count].copy()
            serials = self.tracker.flows["serial"][slots]
            lengths = self.tracker.flows["series_length"][slots]
            is_full = lengths >= (self._promptness.packets or np.inf)
            closing_time = time.monotonic() + CLOSING_SECONDS
            self._announced.appendleft(_Announced(-np.inf, slots[is_full], serials[is_full]))
            self._announced.append(_Announced(closing_time, slots[~is_full], serials[~is_full]))
            self._counters["ready"] = 0

    def _due_slots(self) -> Array:
        due = [self.tracker.ready[:0]]
        while self._announced and self._announced[0].due <= time.monotonic():
            _, slots, serials = self._announced.popleft()
            is_still_there = self.tracker.flows["serial"][slots] == serials
            due.append(slots[is_still_there])
        return np.concatenate(due)

    def _quiet_slots(self) -> Array:
        if self._promptness.quiet_seconds is None:
            return self.tracker.ready[:0]
        flows = self.tracker.flows[: self._counters["fresh_slot"]]
        growth = self._growth[: len(flows)]
        now = time.monotonic()
        for name in ("serial", "series_length"):
            growth["since"][growth[name] != flows[name]] = now
            growth[name] = flows[name]
        has_series = (growth["serial"] != 0) & (growth["series_length"] > 0)
        is_quiet = now - growth["since"] >= self._promptness.quiet_seconds
        return np.flatnonzero(has_series & is_quiet & ~flows["is_reported"])
