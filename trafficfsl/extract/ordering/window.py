"""Sorts frames that are stored a little out of order, as cards with several queues leave them."""

from collections.abc import Iterable, Iterator
from typing import Annotated

import numpy as np

from trafficfsl.extract.layers.tallies import Tallies
from trafficfsl.extract.ordering.merging import Ranked, concatenated, in_order, parts_between
from trafficfsl.extract.reading.frames import Chunk, FrameRecords
from trafficfsl.kernels import Array, Int64s, entry

WINDOW = 10**9  # nanoseconds; a frame that is later than this is a step back
HELD_BYTES = 32 << 20  # a fast link fills this sooner
APART = 2 * WINDOW

CLOCK = np.dtype(
    [
        ("capture", "i8"),  # plus 1
        ("latest_time", "i8"),
        ("latest_rank", "i8"),
        ("crowded_out_rank", "i8"),  # frames up to it left early, for want of room
    ]
)


class Window:
    """Holds frames until no later one may overtake them, and notes steps back in `tallies`."""

    def __init__(self, tallies: Array) -> None:
        self._tallies = tallies
        self._clock = np.zeros(1, CLOCK)
        self._held: list[Ranked] = []

    @property
    def latest_rank(self) -> int:
        return int(self._clock[0]["latest_rank"])

    def copy_held(self) -> list[Chunk]:
        """Return the frames that are held, in order, for another window to be given."""
        return [concatenated(list(in_order(self._held)))] if self._held else []

    def sort(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            yield from self.push(chunk)
        yield from self.release(self.latest_rank)

    def push(self, chunk: Chunk) -> Iterator[Chunk]:
        """Take a chunk, and yield what is due. Chunks leave whole where they can."""
        data, frames = chunk
        if not len(frames):
            return
        ranks = np.empty(len(frames), np.int64)
        if _rank_frames(frames, self._clock, ranks, self._tallies):
            order = np.argsort(ranks, kind="stable")
            frames = frames.take(order)
            ranks = ranks[order]
        self._held.append(Ranked(data, frames, ranks))
        held_bytes = sum(len(held.data) for held in self._held)
        due_rank = 0
        for held in self._held[:-1]:
            held_bytes -= len(held.data)
            last_rank = int(held.ranks[-1])
            if last_rank > self.latest_rank - WINDOW:
                if held_bytes < HELD_BYTES:
                    break
                self._clock[0]["crowded_out_rank"] = max(last_rank, due_rank)
            due_rank = max(last_rank, due_rank)
        yield from self.release(due_rank)

    def release(self, through_rank: int) -> Iterator[Chunk]:
        due = parts_between(self._held, None, through_rank)
        if due:
            self._held = parts_between(self._held, through_rank, None)
            yield from in_order(due)


@entry
def _rank_frames(
    frames: FrameRecords, clocks: Annotated[Array, CLOCK], ranks: Int64s, tallies: Tallies
) -> int:
    """Give each frame its time on a clock that skips ahead for a new capture or a step back.

    Return how many frames are out of order.
    """
    clock = clocks[0]
    late_count = 0
    for index in range(len(frames)):
        frame = frames[index]
        tally = tallies[frame.source]
        advance = frame.time - clock.latest_time
        if tally.capture + 1 != clock.capture:
            clock.capture = tally.capture + 1
            advance = APART
        elif advance < -WINDOW or clock.latest_rank + advance < clock.crowded_out_rank:
            tally.step_back = max(tally.step_back, -advance)
            advance = APART
        ranks[index] = clock.latest_rank + min(advance, APART)
        if advance >= 0:
            clock.latest_time = frame.time
            clock.latest_rank = ranks[index]
        else:
            late_count += 1
    return late_count
