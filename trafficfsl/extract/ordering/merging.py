"""Merges sorted chunks, and the pieces of a capture that overlap in time, such as a tap's two legs.

Only the frames of chunks that overlap are copied.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trafficfsl.extract.reading.frames import Chunk
from trafficfsl.kernels import Array

MERGED_BYTES = 2 << 20  # read between two merges


class Ranked(NamedTuple):
    """A chunk whose frames are sorted by `ranks`, which are times or stand for them."""

    data: Array
    frames: Array
    ranks: Array

    def between(self, after: int | None, through: int | None) -> "Ranked":
        start = 0 if after is None else self.ranks.searchsorted(after, "right")
        end = len(self.ranks) if through is None else self.ranks.searchsorted(through, "right")
        return Ranked(self.data, self.frames[start:end], self.ranks[start:end])


def parts_between(chunks: Sequence[Ranked], after: int | None, through: int | None) -> list[Ranked]:
    parts = (chunk.between(after, through) for chunk in chunks)
    return [part for part in parts if len(part.ranks)]


def in_order(chunks: Sequence[Ranked]) -> Iterator[Chunk]:
    """Yield all frames by rank. Of equal ones, an earlier chunk's come first."""
    if len(chunks) == 1:
        yield Chunk(chunks[0].data, chunks[0].frames)
        return
    starts = np.array([chunk.ranks[0] for chunk in chunks[1:]], np.int64)
    ends_before = np.maximum.accumulate([chunk.ranks[-1] for chunk in chunks])[:-1]
    overlaps = starts < ends_before
    if not overlaps.any():
        yield from (Chunk(chunk.data, chunk.frames) for chunk in chunks)
        return
    before = int(starts[overlaps].min()) - 1
    last = int(ends_before[overlaps].max())
    yield from (Chunk(part.data, part.frames) for part in parts_between(chunks, None, before))
    mingled = parts_between(chunks, before, last)
    data, frames = concatenated([Chunk(part.data, part.frames) for part in mingled])
    order = np.argsort(np.concatenate([part.ranks for part in mingled]), kind="stable")
    yield Chunk(data, frames.take(order))
    yield from (Chunk(part.data, part.frames) for part in parts_between(chunks, last, None))


def concatenated(chunks: Sequence[Chunk]) -> Chunk:
    """Copy chunks into one, with their frames in the order given."""
    spans = []
    moved_frames = []
    length = 0
    for data, frames in chunks:
        start = int(frames["at"].min())
        end = int((frames["at"] + frames["captured_bytes"]).max())
        spans.append(data[start:end])
        moved_frames.append(frames.copy())
        moved_frames[-1]["at"] += length - start
        length += end - start
    return Chunk(np.concatenate(spans), np.concatenate(moved_frames))


class PieceChunks(NamedTuple):
    first_time: int
    chunks: Iterable[Chunk]  # which are not asked for before that time comes


def interleaved(pieces: Sequence[PieceChunks]) -> Iterator[Chunk]:
    """Yield the pieces' frames by time, but each piece's in the order that it has them."""
    streams = [iter(piece.chunks) for piece in pieces]
    # How far each unfinished piece has been read. All before the least of those is known.
    reached = [(piece.first_time, number) for number, piece in enumerate(pieces)]
    heapq.heapify(reached)
    waiting: list[Ranked] = []
    new_bytes = 0
    while reached:
        time, number = heapq.heappop(reached)
        chunk = next(streams[number], None)
        if chunk is not None:
            if len(chunk.frames):
                waiting.append(Ranked(*chunk, _never_falling(chunk.frames["time"], time)))
                time = int(waiting[-1].ranks[-1])
                new_bytes += len(chunk.data)
            heapq.heappush(reached, (time, number))
        if reached and new_bytes >= MERGED_BYTES:
            new_bytes = 0
            known_time = reached[0][0]
            if due := parts_between(waiting, None, known_time):
                waiting = parts_between(waiting, known_time, None)
                yield from in_order(due)
    if waiting:
        yield from in_order(waiting)


def _never_falling(times: Array, floor: int) -> Array:
    """One timestamp far in the future must not hold back the rest of its piece."""
    tamed = np.append(np.minimum(times[:-1], times[1:]), times[-1])
    return np.maximum.accumulate(np.maximum(tamed, floor))
