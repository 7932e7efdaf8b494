"""From open-set scores to p-values, and from those to the four columns of a verdict."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.openset.classifier import Measures
from trafficfsl.models.openset.score import OpenSetScores

# Negatives that share much with a class show what unknown traffic scores, and those of another kind
# do not. So between these values of the class's distinctness, the shipped null's weight rises to 1.
DISTINCTNESS_RANGE = (0.77, 0.95)
LEAST_NULL_WEIGHT = 0.04  # no background holds all that a network will carry
LEAST_P_VALUE = 1e-30


def flow_p_values(found: OpenSetScores, background: Array, distinctness: Array) -> Array:
    """Return the share of unknown flows that score as high, given the sorted `background`.

    It is conformal, but for the usual 1 that is added to the count: past the background's highest
    score, the shipped null takes its place. With no background, that is all there is.
    """
    count = len(background)
    null_weight = LEAST_NULL_WEIGHT ** np.interp(distinctness, DISTINCTNESS_RANGE, (1, 0))
    null = found.null_p_values * (null_weight if count else 1)
    as_high = count - np.searchsorted(background, found.scores)
    conformal = as_high / max(count, 1) + np.minimum(1 / (count + 1), null)
    return np.asarray(np.maximum(conformal, null).clip(max=1))


class Judgement(NamedTuple):
    """What a model makes of each of some flows."""

    probabilities: Array  # (flows, classes), given that a flow is of one of them
    measures: Measures
    open_set: OpenSetScores
    p_values: Array

    @property
    def nearest(self) -> Array:
        return self.measures.nearest

    @property
    def confidence(self) -> Array:
        return np.asarray(self.probabilities[np.arange(len(self.nearest)), self.nearest])

    def frame(self) -> pl.DataFrame:
        """Return the columns that `Naming` reads."""
        columns = {"nearest": self.nearest, "confidence": self.confidence, "p_value": self.p_values}
        return pl.DataFrame(columns).cast({"confidence": pl.Float64})


@dataclass(frozen=True)
class Naming:
    """For rows that have a `nearest` class number, a `confidence` and a `p_value`."""

    classes: list[str]
    false_alarms: float

    @property
    def is_named(self) -> pl.Expr:
        return pl.col("p_value") <= self.false_alarms

    @property
    def nearest(self) -> pl.Expr:
        return pl.lit(pl.Series(self.classes, dtype=pl.String)).gather(pl.col("nearest"))

    @property
    def columns(self) -> list[pl.Expr]:
        has_rivals = pl.lit(len(self.classes) > 1)
        novelty = (pl.col("p_value").clip(LEAST_P_VALUE) / self.false_alarms).log10()
        return [
            pl.when(self.is_named).then(self.nearest).alias("prediction"),
            self.nearest.alias("nearest"),
            pl.when(has_rivals).then("confidence").cast(pl.Float32).alias("confidence"),
            novelty.cast(pl.Float32).alias("novelty"),
        ]
