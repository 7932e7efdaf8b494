"""All that a report shows, gathered on the side while any prediction is made."""

from collections.abc import Iterator

import polars as pl

from trafficfsl.models.predicting.answers import Answers, placed
from trafficfsl.models.predicting.batches import JudgedBatch, drift
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.state import ModelState
from trafficfsl.models.verdicts.activities import activity_rows
from trafficfsl.models.verdicts.traffic import Traffic


class Findings:
    def __init__(self, state: ModelState, request: Request) -> None:
        answers = Answers(state, request)
        self.naming = answers.naming
        self.traffic = Traffic()
        self._drift_watch = drift().DriftWatch(state)
        self._timeline = answers.timeline()
        self._inventory = answers.inventory()

    def add(self, batch: JudgedBatch) -> None:
        self.traffic.add(batch.traffic)
        self._timeline.add(placed(batch.notes).drop("probabilities", strict=False))
        self._inventory.add(batch.host_flows)
        self._drift_watch.add(batch.drift_sample)

    def activities(self) -> Iterator[pl.DataFrame]:
        return (activity_rows(found, self.naming) for found in self._timeline.activities())

    def drift(self) -> pl.DataFrame:
        result: pl.DataFrame = self._drift_watch.result()
        return result

    def hosts(self) -> pl.DataFrame:
        return self._inventory.rows().drop("machine")
