"""The four columns of a verdict, for a flow or for a group of flows."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.scores import Scores
from trafficfsl.models.verdicts.calibration import Calibration, support
from trafficfsl.models.verdicts.sharpness import softmax


class Judgement(NamedTuple):
    probabilities: Array  # (flows, classes), given that a flow is of one of them
    nearest: Array
    chance: Array  # the share of unknown flows that show this much evidence
    closest: Array  # see `Scores`
    false_alarms: float

    @property
    def confidence(self) -> Array:
        """Return the probability of `nearest`; NaN if it is the only class."""
        if self.probabilities.shape[1] == 1:
            return np.full(len(self.nearest), np.nan, np.float32)
        return self.probabilities[np.arange(len(self.nearest)), self.nearest]

    @property
    def accepted(self) -> Array:
        return self.chance <= self.false_alarms

    @property
    def novelty(self) -> Array:
        return novelty_of(self.chance, self.false_alarms)

    @property
    def support(self) -> Array:
        return support(self.chance)


def judge_flows(scores: Scores, calibration: Calibration, false_alarms: float) -> Judgement:
    best = scores.best
    closest = np.full(len(best.nearest), -1, np.int32) if scores.closest is None else scores.closest
    return Judgement(
        probabilities=softmax(scores.logits * float(calibration.sharpness[0])),
        nearest=best.nearest,
        chance=calibration.chance(best),
        closest=closest,
        false_alarms=false_alarms,
    )


def novelty_of(chance: Array, false_alarms: float) -> Array:
    """Above 0 means unknown. Each step of 1 is a factor of ten in the chance."""
    return np.asarray(np.log10(chance / false_alarms))


def class_names(classes: list[str], numbers: Array) -> pl.Series:
    return pl.Series(classes, dtype=pl.String).gather(numbers)


def verdict_columns(classes: list[str], judgement: Judgement) -> pl.DataFrame:
    return verdict_frame(classes, judgement.nearest, judgement.confidence, judgement.novelty)


def verdict_frame(
    classes: list[str], nearest: Array, confidence: Array, novelty: Array
) -> pl.DataFrame:
    names = class_names(classes, nearest)
    return pl.DataFrame(
        {
            "prediction": names.set(pl.Series(novelty > 0), None),
            "nearest": names,
            "confidence": pl.Series(confidence.astype(np.float32), nan_to_null=True),
            "novelty": novelty.astype(np.float32),
        }
    )
