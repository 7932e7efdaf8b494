"""One task: a run of captures through the whole line of stages. It is the same on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from trafficfsl.extract.batches import BatchBuilder
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.layers.decode import TALLY, decode_frames
from trafficfsl.extract.layers.packet import PACKET, Step
from trafficfsl.extract.live import LiveMeter, Promptness
from trafficfsl.extract.meter import Decoded, Meter, Rows
from trafficfsl.extract.reading.chunks import CHUNK_BYTES, ChunkReader
from trafficfsl.extract.reading.sources import Capture, Source
from trafficfsl.extract.report import Report
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings
from trafficfsl.threads import Ahead

CHUNKS_AHEAD, BATCHES_AHEAD = 4, 3
SPARE_PACKETS = 4096  # for Wi-Fi aggregates, which hold several packets a frame
OUTCOMES = [step.name.lower() for step in Step]


class Reading(NamedTuple):
    """What came of one source."""

    head: bytes
    frames: dict[str, int]
    failed: bool


@dataclass
class Task:
    captures: list[Capture]
    settings: Settings
    labelling: Labelling
    threaded: bool = True
    chunk_bytes: int = CHUNK_BYTES
    live: Promptness | bool | None = None
    early: int | None = None  # see LiveMeter
    report: Report = field(default_factory=Report)  # whole once `batches` is exhausted
    readings: dict[str | int, Reading] = field(
        default_factory=dict
    )  # likewise, if `keeps_readings`
    keeps_readings: bool = False
    # Sees each chunk's bytes and frames in file order, and returns the frames to use.
    watch: Callable[[Array, Array], Array] | None = None

    @property
    def sources(self) -> list[Source]:
        return [source for capture in self.captures for source in capture.sources]

    def batches(
        self, on_read: Callable[[int], None] = lambda count: None
    ) -> Iterator[pa.RecordBatch]:
        self.report = Report()
        buffers = CHUNKS_AHEAD + 2 if self.threaded or self.live else 1
        reader = ChunkReader(self.sources, buffers, self.chunk_bytes, bool(self.live), on_read)
        tallies = np.zeros(len(self.sources), TALLY)
        pieces = [len(capture.sources) for capture in self.captures]
        tallies["capture"] = np.repeat(np.arange(len(pieces)), pieces)
        builder = BatchBuilder(self.captures, self.settings, self.labelling)
        for rows in self._meter(self._decode(reader, tallies, buffers)):
            yield builder.build(rows, self.report)
        self._account(reader, tallies)

    def ahead(self, on_read: Callable[[int], None]) -> Iterable[pa.RecordBatch]:
        """Like `batches`, but works on while the caller writes."""
        batches = self.batches(on_read)
        return Ahead(batches, BATCHES_AHEAD) if self.threaded else batches

    def _decode(self, reader: ChunkReader, tallies: Array, buffers: int) -> Iterator[Decoded]:
        rooms = [np.empty(0, PACKET)] * buffers
        open_tunnels = self.settings.tunnels == "inner"
        for number, (data, frames) in enumerate(reader):
            if self.watch:
                frames = self.watch(data, frames)
            if len(rooms[number % buffers]) < len(frames) + SPARE_PACKETS:
                rooms[number % buffers] = np.empty(2 * len(frames) + SPARE_PACKETS, PACKET)
            packets = rooms[number % buffers]
            count = decode_frames(data, frames, open_tunnels, packets, tallies)
            yield Decoded(data, packets[:count])

    def _meter(self, chunks: Iterator[Decoded]) -> Iterator[Rows]:
        patient = not any(source.is_pipe for source in self.sources)
        if self.live:
            promptness = self.live
            if promptness is True:
                promptness = Promptness(self.early is not None, self.early)
            yield from LiveMeter(self.settings, promptness).run(
                Ahead(chunks, CHUNKS_AHEAD, patient)
            )
            return
        meter = Meter(self.settings)
        for chunk in Ahead(chunks, CHUNKS_AHEAD, patient) if self.threaded else chunks:
            yield from meter.feed(chunk)
        yield from meter.finish()

    def _account(self, reader: ChunkReader, tallies: Array) -> None:
        report, sources, frames = self.report, self.sources, tallies["frames"]
        for outcome, count in enumerate(frames.sum(axis=0).tolist()):
            report.frames[OUTCOMES[outcome]] += count
        for number in np.flatnonzero(unread := frames[:, Step.UNSUPPORTED_LINK_TYPE]).tolist():
            kind = f"link type {tallies['link_type'][number]}, which is not supported"
            if unread[number] == frames[number].sum():
                reader.failures.setdefault(number, f"has {kind}")
            else:
                report.warnings.append(
                    f"{sources[number]} has {unread[number]:,} frames of {kind}."
                )
        report.warnings += [f"{sources[n]} {text}." for n, text in reader.warnings.items()]
        for number, text in sorted(reader.failures.items()):
            report.failures[sources[number].name] = f"{sources[number]} {text}."
        for number, counts in enumerate(
            frames.tolist() if self.keeps_readings or self.watch else ()
        ):
            failed = number in reader.failures
            if number not in reader.ignored and (any(counts) or not failed):
                named = {OUTCOMES[outcome]: n for outcome, n in enumerate(counts) if n}
                key = number if self.watch else str(sources[number])
                self.readings[key] = Reading(reader.heads[number], named, failed)
        report.files_ignored = len(reader.ignored)
        report.files_done = len(sources) - len(reader.ignored) - len(reader.failures)
