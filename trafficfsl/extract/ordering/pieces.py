"""Interleaves the pieces of one capture that overlap in time, such as a tap's two legs."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trafficfsl.extract.ordering.merging import Ranked, in_order, parts_between
from trafficfsl.extract.reading.frames import Chunk
from trafficfsl.kernels import Array

MERGED_BYTES = 2 << 20  # read between two merges


class Piece(NamedTuple):
    first_time: int
    chunks: Iterable[Chunk]  # which are not asked for before that time comes


def interleaved(pieces: Sequence[Piece]) -> Iterator[Chunk]:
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
