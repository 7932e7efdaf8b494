"""Reads a task's captures as one stream of chunks."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from trafficfsl.extract.buffers import BufferPool
from trafficfsl.extract.layers.tallies import TALLY
from trafficfsl.extract.ordering.pieces import Piece, interleaved
from trafficfsl.extract.reading.chunks import ChunkReader, Findings
from trafficfsl.extract.reading.containers import Chunk
from trafficfsl.extract.reading.sources import Capture
from trafficfsl.kernels import Array

PIECE_CHUNK_BYTES = 1 << 20  # less than usual, since many pieces may be open at once

# Is shown each chunk's bytes and frames, in each file's order, and returns the frames to use.
# It may drop only the first frames of a file.
Watch: TypeAlias = Callable[[Array, Array], Array]


@dataclass
class Supply:
    """Sources are numbered through all the captures."""

    captures: Sequence[Capture]
    chunk_bytes: int
    is_live: bool
    on_read: Callable[[int], None]
    watch: Watch | None
    findings: Findings = field(default_factory=Findings)

    def __post_init__(self) -> None:
        self.sources = [source for capture in self.captures for source in capture.sources]
        self._piece_counts = [len(capture.sources) for capture in self.captures]
        self._first_numbers = [0, *itertools.accumulate(self._piece_counts)]
        self._pool = BufferPool()
        self._dropped = np.zeros(len(self.sources), np.int64)  # frames, by `watch`

    def new_tallies(self) -> Array:
        tallies = np.zeros(len(self.sources), TALLY)
        tallies["capture"] = np.repeat(np.arange(len(self.captures)), self._piece_counts)
        return tallies

    def numbers_of(self, capture: int) -> slice:
        return slice(self._first_numbers[capture], self._first_numbers[capture + 1])

    def chunks(self) -> Iterator[Chunk]:
        first = 0
        for piece_count, run in itertools.groupby(self._piece_counts):
            for source_count in [len(list(run))] if piece_count == 1 else run:
                numbers = range(first, first + source_count)
                first += source_count
                if piece_count == 1:
                    yield from self._read(numbers, self.chunk_bytes)
                else:
                    yield from interleaved([self._piece(number) for number in numbers])

    def chunks_again(self, capture: int, tallies: Array) -> Iterator[Chunk]:
        """Yield the frames that `chunks` gave of a capture, even if its files have grown since."""
        numbers = range(len(self.sources))[self.numbers_of(capture)]
        pieces = [
            Piece(
                self._first_time(number), self._read_again(number, tallies[number]["frames"].sum())
            )
            for number in numbers
        ]
        return interleaved(pieces)

    def _first_time(self, number: int) -> int:
        return self.sources[number].first_time or 0

    def _piece(self, number: int) -> Piece:
        chunk_bytes = min(self.chunk_bytes, PIECE_CHUNK_BYTES)
        chunks = self._read(range(number, number + 1), chunk_bytes)
        return Piece(self._first_time(number), chunks)

    def _read(self, numbers: range, chunk_bytes: int) -> Iterator[Chunk]:
        sources = self.sources[numbers.start : numbers.stop]
        reader = ChunkReader(
            sources,
            chunk_bytes,
            self.is_live,
            self.on_read,
            numbers.start,
            self.findings,
            self._pool,
        )
        for data, frames in reader:
            used = self.watch(data, frames) if self.watch else frames
            if len(used) < len(frames):
                np.add.at(self._dropped, frames["source"], 1)
                np.subtract.at(self._dropped, used["source"], 1)
            yield Chunk(data, used)

    def _read_again(self, number: int, frame_count: int) -> Iterator[Chunk]:
        start = int(self._dropped[number])
        end = start + frame_count
        for data, frames in ChunkReader([self.sources[number]], first_number=number):
            yield Chunk(data, frames[max(start, 0) : max(end, 0)])
            start -= len(frames)
            end -= len(frames)
