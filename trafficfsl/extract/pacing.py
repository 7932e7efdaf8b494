"""Decodes packets as they arrive, and marks in their stream the moments at which to act.

The marks of a backlog depend on its packets alone, however they were cut into files and however
often reading was interrupted. Only at the live edge does the wall clock add ticks.
"""

import contextlib
import dataclasses
import queue
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from time import monotonic, monotonic_ns
from typing import Any, NamedTuple

import lz4.frame
import numpy as np

from trafficfsl.extract import interning
from trafficfsl.extract.layers.decode import Decoded, Decoder
from trafficfsl.extract.ordering.window import Window
from trafficfsl.extract.reading.frames import Chunk
from trafficfsl.extract.report import frames_by_outcome
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings
from trafficfsl.threads import Prefetcher

TICK_SECONDS = 0.1  # also the least that a frame waits for those that should come before it
SECOND = 10**9
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
BACKLOG_TICK_FRAMES = 1 << 23  # some seconds of work, of which a tick takes a tenth
CREDIBLE_STEP = 30 * SECOND  # a time that is further from the last needs a second witness
LONGEST_WAIT = SECOND  # that counts as silence; a longer one means that this process was suspended
LONGEST_LAG = MINUTE  # of a sender; after a longer silence the link is taken to be quiet


class Snapshot(NamedTuple):
    """Copies of the kernels' tables, from which another process goes on where this one was."""

    tables: list[bytes]
    texts: dict[int, str]  # that the tables refer to by number
    seconds: float  # that it took

    @classmethod
    def of(cls, tables: Sequence[Array]) -> "Snapshot":
        started = time.thread_time()
        # Most of a table is zeros, which LZ4 passes over faster than they could be copied.
        packed = [lz4.frame.compress(table.view(np.uint8)) for table in tables]
        return cls(packed, dict(interning.TEXTS), time.thread_time() - started)

    def restore(self, tables: Sequence[Array]) -> None:
        """Fill the beginning of each table."""
        interning.TEXTS.update(self.texts)
        for table, packed in zip(tables, self.tables, strict=True):
            content = np.frombuffer(lz4.frame.decompress(packed), np.uint8)
            table.view(np.uint8)[: len(content)] = content


class Arrival(NamedTuple):
    chunk: Chunk
    is_live: bool = True  # and no backlog
    position: Any = None  # of the feed, after this chunk


class Feed:
    """Frames as they come. As it is, that of a pipe, which is always live and has no position."""

    chunks_ahead = 64  # they are small
    is_waiting = True  # for frames that have yet to be captured
    is_interrupted = False  # it has ended only for now

    def __init__(self, chunks: Iterable[Chunk] = ()) -> None:
        self._chunks = chunks

    def arrivals(self) -> Iterator[Arrival]:
        return map(Arrival, self._chunks)

    def passed(self, position: Any) -> None:
        """Note that all up to an arrival's position has been decoded."""

    def progress(self) -> Any:
        """Return what has been `passed`, as JSON."""

    def close(self) -> None:
        """Stop waiting for frames."""


class Tick(NamedTuple):
    time: int  # of the capture
    last_stamp: int  # which is the same, unless it has yet to be borne out
    silence: int = 0  # since that time, by the wall clock
    is_live: bool = False
    ends_hour: bool = False
    is_last: bool = False

    @property
    def settled_time(self) -> int:
        """The time up to which all packets have come, even if their sender lags."""
        return self.time + self.silence * (self.silence >= LONGEST_LAG)


class Minute(NamedTuple):
    start: int
    told_at: int  # the capture's time when it was over
    frames_before: int
    frames: dict[str, int]  # by outcome
    flows: int = 0  # that began; the meter counts these
    evicted: int = 0


class Checkpoint(NamedTuple):
    """Each stage adds its own state as this passes, so that all are of one moment."""

    progress: Any
    stages: dict[str, Any]


Mark = Tick | Minute | Checkpoint


class Pacer:
    def __init__(self, settings: Settings, tallies: Array) -> None:
        self.wants_checkpoint = threading.Event()
        self._tallies = tallies
        self._window = Window(tallies)
        self._decoder = Decoder(settings, tallies)
        self._held: list[Chunk] = []  # by the window, before a restart
        self._clock = _Clock()

    def restore(self, state: tuple[Snapshot, list[Chunk], "_Clock", Array]) -> None:
        snapshot, self._held, self._clock, self._tallies[:] = state
        snapshot.restore(self._decoder.tables)

    def run(self, feed: Feed, keeps_state: bool = False) -> Iterator[Decoded | Mark]:
        window = self._window
        for chunk in self._held:
            yield from self._decoded(window.push(chunk))
        ticked = monotonic()
        rank_at_tick = 0
        arrivals = Prefetcher(feed.arrivals(), feed.chunks_ahead, patient=False)
        with contextlib.closing(arrivals), contextlib.closing(feed):
            while True:
                # Only the wait counts as silence, and not the time that a slow consumer takes.
                waiting_since = monotonic_ns()
                try:
                    chunk, is_live, position = arrivals.take(timeout=TICK_SECONDS)
                except StopIteration:
                    break
                except queue.Empty:
                    if is_live := feed.is_waiting:
                        self._clock.silence += min(monotonic_ns() - waiting_since, LONGEST_WAIT)
                        rank_at_tick = window.latest_rank
                else:
                    yield from self._decoded(window.push(chunk))
                    feed.passed(position)
                if is_live and monotonic() - ticked >= TICK_SECONDS:
                    ticked = monotonic()
                    yield from self._decoded(window.release(rank_at_tick))
                    rank_at_tick = window.latest_rank
                    yield from self._live_tick()
                if self.wants_checkpoint.is_set():
                    self.wants_checkpoint.clear()
                    yield self._checkpoint(feed)
        if not (keeps_state and feed.is_interrupted):
            yield from self._decoded(window.release(window.latest_rank))
            if (minute := self._minute(self._clock.time)).frames:
                yield minute
            yield self._tick(is_last=True)
        if keeps_state:
            yield self._checkpoint(feed)

    def _checkpoint(self, feed: Feed) -> Checkpoint:
        held = self._window.copy_held()
        snapshot = Snapshot.of(self._decoder.tables)
        state = (snapshot, held, dataclasses.replace(self._clock), self._tallies.copy())
        return Checkpoint(feed.progress(), {"pacer": state})

    def _decoded(self, chunks: Iterable[Chunk]) -> Iterator[Decoded | Mark]:
        clock = self._clock
        for data, frames in chunks:
            times = clock.credible(frames["time"])
            starts = [0, *(np.flatnonzero(np.diff(times // MINUTE)) + 1).tolist()]
            for start, end in zip(starts, [*starts[1:], len(frames)]):
                # A stamp that is in doubt is no sign of life.
                is_in_doubt = times[start] != frames["time"][start]
                passed = abs(int(times[start]) - clock.time)
                clock.silence = max(clock.silence - passed, 0) if is_in_doubt else 0
                yield from self._turn_minute(int(times[start]) + clock.silence)
                yield from self._decoder.decode_all([Chunk(data, frames[start:end])])
                clock.time = int(times[end - 1])
                clock.last_stamp = int(frames["time"][end - 1])
                clock.frames_since_tick += end - start
                clock.silence *= clock.time != clock.last_stamp

    def _live_tick(self) -> Iterator[Mark]:
        if self._clock.minute is not None:
            yield from self._turn_minute(self._clock.time + self._clock.silence)
        yield self._tick(is_live=True)

    def _tick(self, **kind: bool) -> Tick:
        self._clock.frames_since_tick = 0
        return Tick(self._clock.time, self._clock.last_stamp, self._clock.silence, **kind)

    def _turn_minute(self, time: int) -> Iterator[Mark]:
        clock = self._clock
        start = time // MINUTE * MINUTE
        if clock.minute is not None and clock.minute != start:
            yield self._minute(time)
            ends_hour = start // HOUR != clock.minute // HOUR
            if ends_hour or clock.frames_since_tick >= BACKLOG_TICK_FRAMES:
                yield self._tick(ends_hour=ends_hour)
        clock.minute = start

    def _minute(self, now: int) -> Minute:
        clock = self._clock
        counts = self._tallies["frames"].sum(axis=0)
        frames = frames_by_outcome(counts - clock.counted)
        minute = Minute(clock.minute or 0, now, int(np.sum(clock.counted)), frames)
        clock.counted = counts
        return minute


@dataclasses.dataclass
class _Clock:
    time: int = 0
    last_stamp: int = 0  # of the frames that have been decoded
    silence: int = 0
    minute: int | None = None  # the start of the one that is being counted
    counted: Any = 0  # the frames of earlier minutes, by outcome
    frames_since_tick: int = 0
    witnesses: tuple[int, ...] = ()  # the last two stamps that `credible` was given

    def credible(self, stamps: Array) -> Array:
        """Return the time at each frame. A stray stamp does not move it, and a step of the
        recorder's clock does at the second frame."""
        stamps = np.concatenate([self.witnesses or stamps[[0, 0]], stamps])
        self.witnesses = tuple(stamps[-2:].tolist())
        earlier, last, own = stamps[:-2], stamps[1:-1], stamps[2:]
        is_credible = np.abs(own - last) <= CREDIBLE_STEP
        if is_credible.all():
            return own
        median = np.clip(own, np.minimum(earlier, last), np.maximum(earlier, last))
        return np.where(is_credible, own, median)
