"""Verdicts for groups of flows, from sums that can be added up a batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.calibration import Calibration
from trafficfsl.models.verdicts.flows import Judgement

PIECES_AT_ONCE = 32


@dataclass(frozen=True)
class Pool(ABC):
    key: ClassVar[str]
    classes: list[str]
    calibration: Calibration
    false_alarms: float

    def _keys(self, frame: pl.DataFrame) -> pl.Series:
        if self.key not in frame.columns or 0 < frame[self.key].null_count() == len(frame):
            raise TrafficError(f"These flows have no {self.key}, so they cannot be pooled by it.")
        return frame[self.key]

    @abstractmethod
    def evidence(self, frame: pl.DataFrame, present: Array, judgement: Judgement) -> pl.DataFrame:
        """Sum up a frame, given the judgement of its flows that have a payload."""

    @abstractmethod
    def added(self, evidence: pl.DataFrame) -> pl.DataFrame:
        pass

    @abstractmethod
    def concluded(self, evidence: pl.DataFrame) -> pl.DataFrame:
        pass

    def verdicts(self, pieces: Iterable[pl.DataFrame]) -> pl.DataFrame:
        held: list[pl.DataFrame] = []
        for piece in pieces:
            held.append(piece)
            if len(held) > PIECES_AT_ONCE and sum(map(len, held)) > 2 * len(held[0]):
                held = [self.added(pl.concat(held))]
        return self.concluded(self.added(pl.concat(held)))
