"""One task: a run of captures through the whole line of stages. It is the same on a cluster."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from trafficfsl.extract.accounting import account, frames_by_outcome
from trafficfsl.extract.batches import Batch, BatchBuilder
from trafficfsl.extract.flows.state import EndReason
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.layers.decode import Decoded, Decoder
from trafficfsl.extract.live import PromptMeter, Promptness
from trafficfsl.extract.meter import Meter, Rows
from trafficfsl.extract.ordering.rotation import with_seams_closed
from trafficfsl.extract.ordering.window import Window
from trafficfsl.extract.pacing import Feed, Pacer
from trafficfsl.extract.reading.chunks import CHUNK_BYTES, Findings
from trafficfsl.extract.reading.sources import Capture, CaptureFile
from trafficfsl.extract.report import Report
from trafficfsl.extract.resorting import check_order
from trafficfsl.extract.supply import Supply, Watch
from trafficfsl.kernels import Array
from trafficfsl.table.settings import Settings
from trafficfsl.threads import Prefetcher

CHUNKS_AHEAD = 4
BATCHES_AHEAD = 3


@dataclass
class Task:
    captures: list[Capture]
    settings: Settings
    labelling: Labelling
    threaded: bool = True
    to_sort: frozenset[str] = frozenset()  # captures that an earlier run has found `Unsorted`
    chunk_bytes: int = CHUNK_BYTES
    live: Promptness | None = None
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
        is_live = self.live is not None
        supply = Supply(self.captures, self.chunk_bytes, is_live, on_read, self.watch, self.to_sort)
        tallies = supply.new_tallies()
        builder = BatchBuilder(self.captures, self.settings, self.labelling)
        yield from map(self._finished, map(builder.build, self._rows(supply, tallies)))
        self.report.warnings += check_order(supply, tallies, self.settings)
        self.owners = tallies["capture"].tolist()
        account(supply.sources, tallies, supply.findings, self.report)
        if self.watch:
            self._keep_outcomes(tallies, supply.findings)

    def ahead(
        self, on_read: Callable[[int], None] = lambda count: None
    ) -> Iterable[pa.RecordBatch]:
        """Like `batches`, but works on while the caller writes."""
        batches = self.batches(on_read)
        return Prefetcher(batches, BATCHES_AHEAD) if self.threaded else batches

    def _rows(self, supply: Supply, tallies: Array) -> Iterator[Rows]:
        if self.live is not None:
            steps = Pacer(self.settings, tallies).run(Feed(supply.chunks()))
            return PromptMeter(self.settings, self.live).run(steps)
        window = Window(tallies)
        decoder = Decoder(self.settings, tallies)
        chunks = with_seams_closed(supply.chunks(), self.captures, tallies)
        decoded: Iterable[Decoded] = decoder.decode_all(window.sort(chunks))
        if self.threaded:
            decoded = Prefetcher(decoded, CHUNKS_AHEAD, self._is_patient)
        return Meter(self.settings).measure(decoded)

    @property
    def _is_patient(self) -> bool:
        return not any(capture.is_pipe for capture in self.captures)

    def _finished(self, batch: Batch) -> pa.RecordBatch:
        is_evicted = batch.scalars["end_reason"] == EndReason.EVICTED.value
        self.report.evicted += int(np.count_nonzero(is_evicted))
        self.report.flows += len(batch.scalars)
        if rules := self.labelling.rules:
            return rules.label_batch(batch.flows, self.report.rule_matches)
        return batch.flows

    def _keep_outcomes(self, tallies: Array, findings: Findings) -> None:
        for number, counts in enumerate(tallies["frames"]):
            frames = frames_by_outcome(counts)
            if number not in findings.ignored and (frames or number not in findings.failures):
                self.outcomes[number] = frames
