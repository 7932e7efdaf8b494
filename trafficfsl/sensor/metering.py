"""From a feed of frames to flows as they stand, in threads beside the one that judges them."""

import contextlib
import hashlib
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import polars as pl

from trafficfsl import __version__
from trafficfsl.extract.batches import BatchBuilder
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.layers.decode import DECODER
from trafficfsl.extract.layers.tallies import TALLY
from trafficfsl.extract.live import OpenFlows, RevisingMeter, Revisions
from trafficfsl.extract.pacing import Arrival, Checkpoint, Feed, Minute, Pacer
from trafficfsl.extract.reading.chunks import ChunkReader
from trafficfsl.extract.reading.sources import Capture, CaptureFile
from trafficfsl.extract.reading.streams import stop_reading_pipes
from trafficfsl.extract.report import Report, account
from trafficfsl.table.reading import to_frame
from trafficfsl.table.settings import Settings
from trafficfsl.threads import Prefetcher

STEPS_AHEAD = 4
BATCHES_AHEAD = 16


class PipeFeed(Feed):
    def __init__(self, pipe: CaptureFile) -> None:
        self.reader = ChunkReader([pipe], is_live=True)

    def arrivals(self) -> Iterator[Arrival]:
        yield from map(Arrival, self.reader)
        self.is_interrupted = stop_reading_pipes.is_set()


class Metering:
    def __init__(self, settings: Settings, capture: Capture) -> None:
        self.tallies = np.zeros(1, TALLY)
        self._pacer = Pacer(settings, self.tallies)
        self._meter = RevisingMeter(settings)
        self._builder = BatchBuilder([capture], settings, Labelling())
        self.wants_checkpoint = self._pacer.wants_checkpoint
        shapes = [(table.dtype.descr, len(table)) for table in self._meter.tracker]
        facts = (
            __version__,
            pl.__version__,
            settings.to_json(),
            shapes,
            DECODER.descr,
            TALLY.descr,
        )
        self.layout = hashlib.sha256(
            repr(facts).encode()
        ).hexdigest()  # that a checkpoint must have

    def restore(self, stages: dict[str, Any]) -> None:
        self._pacer.restore(stages["pacer"])
        if "meter" in stages:
            self._meter.restore(stages["meter"])

    def run(
        self, feed: Feed, keeps_state: bool
    ) -> Generator[pl.DataFrame | OpenFlows | Minute | Checkpoint, None, None]:
        """The frames have the columns of a flow table and of a `REVISION`."""
        steps = Prefetcher(self._pacer.run(feed, keeps_state), STEPS_AHEAD)
        with contextlib.closing(feed):
            yield from Prefetcher(self._built(self._meter.run(steps)), BATCHES_AHEAD)

    def report_on(self, pipe: PipeFeed, report: Report) -> None:
        account(pipe.reader.sources, self.tallies, pipe.reader.problems, report)

    def _built(self, items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            if isinstance(item, Revisions):
                flows = to_frame(self._builder.build(item.rows))
                item = flows.hstack(pl.DataFrame(item.facts))
            yield item
