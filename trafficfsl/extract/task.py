"""One task: a run of captures through the whole line of stages. It is the same on a cluster."""

import dataclasses
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from trafficfsl.errors import TrafficError
from trafficfsl.extract.batches import BatchBuilder
from trafficfsl.extract.buffers import BufferPool
from trafficfsl.extract.flows.state import EndReason
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.layers.decode import Decoded, Decoder
from trafficfsl.extract.layers.tallies import TALLY
from trafficfsl.extract.meter import FlowRows, Meter, Promptness
from trafficfsl.extract.ordering.merging import PieceChunks, interleaved
from trafficfsl.extract.ordering.rotation import with_seams_closed
from trafficfsl.extract.ordering.sorting import Unsorted, by_time
from trafficfsl.extract.ordering.steps_back import RightOrder, right_order
from trafficfsl.extract.ordering.window import Window
from trafficfsl.extract.reading.chunks import CHUNK_BYTES, ChunkReader, SourceProblems
from trafficfsl.extract.reading.frames import Chunk
from trafficfsl.extract.reading.sources import Capture, CaptureFile
from trafficfsl.extract.report import Report, account, frames_by_outcome
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings
from trafficfsl.threads import Prefetcher

PIECE_CHUNK_BYTES = 1 << 20  # less than usual, since many pieces may be open at once

# Is shown each chunk's bytes and frames, in each file's order, and returns the frames to use.
# It may drop only the first frames of a file.
Watch: TypeAlias = Callable[[Array, Array], Array]

CHUNKS_AHEAD = 4
BATCHES_AHEAD = 3


@dataclass
class CaptureReader:
    """Reads a task's captures as one stream of chunks. Sources are numbered through them all."""

    captures: Sequence[Capture]
    chunk_bytes: int
    is_live: bool
    on_read: Callable[[int], None]
    watch: Watch | None
    to_sort: Container[str] = ()  # captures, by name
    problems: SourceProblems = field(default_factory=SourceProblems)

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
            pieces.append(PieceChunks(self._first_time(number), chunks))
        return interleaved(pieces)

    def _is_plain(self, capture: int) -> bool:
        return self._piece_counts[capture] == 1 and not self._is_to_sort(capture)

    def _is_to_sort(self, capture: int) -> bool:
        return self.captures[capture].name in self.to_sort

    def _first_time(self, number: int) -> int:
        return self.sources[number].first_time or 0

    def _piece(self, number: int) -> PieceChunks:
        chunk_bytes = min(self.chunk_bytes, PIECE_CHUNK_BYTES)
        chunks = self._read(range(number, number + 1), chunk_bytes)
        return PieceChunks(self._first_time(number), chunks)

    def _read(self, numbers: range, chunk_bytes: int) -> Iterator[Chunk]:
        sources = self.sources[numbers.start : numbers.stop]
        chunks = ChunkReader(
            sources,
            chunk_bytes,
            self.is_live,
            self.on_read,
            numbers.start,
            self.problems,
            self._pool,
        )
        for data, frames in chunks:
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


@dataclass
class Task:
    captures: list[Capture]
    settings: Settings
    labelling: Labelling
    threaded: bool = True
    to_sort: frozenset[str] = frozenset()  # captures that an earlier run has found `Unsorted`
    chunk_bytes: int = CHUNK_BYTES
    promptness: Promptness | None = None
    watch: Watch | None = None
    report: Report = field(default_factory=Report)  # whole once `batches` is exhausted
    # Likewise: the number of the capture whose name each source's flows have.
    owners: list[int] = field(default_factory=list)
    # And if there is a `watch`: the frames of each source that is a capture, by outcome.
    outcomes: dict[int, dict[str, int]] = field(default_factory=dict)

    @property
    def sources(self) -> list[CaptureFile]:
        return [source for capture in self.captures for source in capture.sources]

    def batches(
        self, on_read: Callable[[int], None] = lambda count: None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the flows. Raise `Unsorted` after the last, if some were wrong."""
        self.report = Report()
        is_live = self.promptness is not None
        reader = CaptureReader(
            self.captures, self.chunk_bytes, is_live, on_read, self.watch, self.to_sort
        )
        tallies = reader.new_tallies()
        builder = BatchBuilder(self.captures, self.settings, self.labelling)
        for rows in self._rows(reader, tallies):
            is_evicted = rows.scalars["end_reason"] == EndReason.EVICTED.value
            self.report.evicted += int(np.count_nonzero(is_evicted))
            self.report.flows += len(rows.scalars)
            batch = builder.build(rows)
            rules = self.labelling.rules
            yield rules.label_batch(batch, self.report.rule_matches) if rules else batch
        self.report.warnings += _check_order(reader, tallies, self.settings)
        self.owners = tallies["capture"].tolist()
        account(reader.sources, tallies, reader.problems, self.report)
        if self.watch:
            self._keep_outcomes(tallies, reader.problems)

    def ahead(
        self, on_read: Callable[[int], None] = lambda count: None
    ) -> Iterable[pa.RecordBatch]:
        """Like `batches`, but works on while the caller writes."""
        batches = self.batches(on_read)
        return Prefetcher(batches, BATCHES_AHEAD) if self.threaded else batches

    def _rows(self, reader: CaptureReader, tallies: Array) -> Iterator[FlowRows]:
        if self.promptness is not None:
            # Only pipes need these, and their import takes a fiftieth of a small run.
            from trafficfsl.extract.live import PromptMeter
            from trafficfsl.extract.pacing import Feed, Pacer

            steps = Pacer(self.settings, tallies).run(Feed(reader.chunks()))
            return PromptMeter(self.settings, self.promptness).run(steps)
        window = Window(tallies)
        decoder = Decoder(self.settings, tallies)
        chunks = with_seams_closed(reader.chunks(), self.captures, tallies)
        decoded: Iterable[Decoded] = decoder.decode_all(window.sort(chunks))
        if self.threaded:
            has_pipe = any(capture.is_pipe for capture in self.captures)
            decoded = Prefetcher(decoded, CHUNKS_AHEAD, patient=not has_pipe)
        return Meter(self.settings).measure(decoded)

    def _keep_outcomes(self, tallies: Array, problems: SourceProblems) -> None:
        for number, counts in enumerate(tallies["frames"]):
            frames = frames_by_outcome(counts)
            if number not in problems.ignored and (frames or number not in problems.failures):
                self.outcomes[number] = frames


def _check_order(reader: CaptureReader, tallies: Array, settings: Settings) -> list[str]:
    """Once all is read, raise `Unsorted`, or return the warnings of unclear steps back."""
    warnings = []
    unsorted = []
    planned = reader.new_tallies()["capture"]
    stepping = np.flatnonzero(tallies["step_back"]).tolist()
    for capture, numbers in itertools.groupby(stepping, planned.item):
        order = _order_of(capture, reader, tallies, settings)
        if order.allows_sorting:
            unsorted.append(reader.captures[capture].name)
        elif order == RightOrder.UNCLEAR:
            warnings += [
                f"{reader.sources[number]} steps back in time by "
                f"{tallies['step_back'][number] / NANOSECONDS:,.6g} s, so its packets are out of "
                "order. They were taken as stored, which is right if a clock was set back. If "
                "captures were put end to end, sort the file with Wireshark's reordercap, or "
                "give the original files with --join."
                for number in numbers
            ]
    if unsorted:
        raise Unsorted(*unsorted)
    return warnings


def _order_of(
    capture: int, reader: CaptureReader, tallies: Array, settings: Settings
) -> RightOrder:
    if reader.captures[capture].is_pipe or reader.captures[capture].name in reader.to_sort:
        return RightOrder.UNCLEAR
    scratch = reader.new_tallies()
    chunks = Window(scratch).sort(reader.chunks_again(capture, tallies))
    decoder = Decoder(dataclasses.replace(settings, duplicates="keep"), scratch)
    return right_order(each.packets for each in decoder.decode_all(chunks))
