"""Merges sorted chunks. Only the frames of chunks that overlap in time are copied."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trafficfsl.extract.reading.frames import Chunk
from trafficfsl.kernels import Array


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
    data, frames = joined([Chunk(part.data, part.frames) for part in mingled])
    order = np.argsort(np.concatenate([part.ranks for part in mingled]), kind="stable")
    yield Chunk(data, frames.take(order))
    yield from (Chunk(part.data, part.frames) for part in parts_between(chunks, last, None))


def joined(chunks: Sequence[Chunk]) -> Chunk:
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
