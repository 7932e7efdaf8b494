"""Reads a task's captures as one stream of chunks."""

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from trafficfsl.errors import TrafficError
from trafficfsl.extract.buffers import BufferPool
from trafficfsl.extract.layers.tallies import TALLY
from trafficfsl.extract.ordering.pieces import Piece, interleaved
from trafficfsl.extract.ordering.sorting import by_time
from trafficfsl.extract.reading.chunks import ChunkReader, Findings
from trafficfsl.extract.reading.frames import Chunk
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
    to_sort: Container[str] = ()  # captures, by name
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

    def numbers_of(self, capture: int) -> range:
        return range(self._first_numbers[capture], self._first_numbers[capture + 1])

    def chunks(self) -> Iterator[Chunk]:
        for are_plain, run in itertools.groupby(range(len(self.captures)), self._is_plain):
            if are_plain:  # so that small files share chunks
                numbers = [number for capture in run for number in self.numbers_of(capture)]
                yield from self._read(range(numbers[0], numbers[-1] + 1), self.chunk_bytes)
                continue
            for capture in run:
                merged = interleaved([self._piece(number) for number in self.numbers_of(capture)])
                yield from by_time(merged) if self._is_to_sort(capture) else merged

    def chunks_again(self, capture: int, tallies: Array) -> Iterator[Chunk]:
        """Yield the frames that `chunks` gave of a capture, even if its files have grown since."""
        pieces = []
        for number in self.numbers_of(capture):
            chunks = self._read_again(number, tallies[number]["frames"].sum())
            pieces.append(Piece(self._first_time(number), chunks))
        return interleaved(pieces)

    def _is_plain(self, capture: int) -> bool:
        return self._piece_counts[capture] == 1 and not self._is_to_sort(capture)

    def _is_to_sort(self, capture: int) -> bool:
        return self.captures[capture].name in self.to_sort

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
        if frame_count and end > 0:
            raise TrafficError(f"{self.sources[number]} changed while it was read. Run again.")
