"""The four columns of a verdict, for a flow or for a group of flows."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.scores import Scores
from trafficfsl.models.verdicts.calibration import Calibration, softmax


class Judgement(NamedTuple):
    scores: Array
    probabilities: Array
    nearest: Array
    novelty: Array
    accepted: Array

    @property
    def confidence(self) -> Array:
        return self.probabilities[np.arange(len(self.nearest)), self.nearest]


def judge(scores: Array, logits: Array, thresholds: Array) -> Judgement:
    """`thresholds` is by class, or by row and class. Novelty above 0 means unknown."""
    rows, nearest = np.arange(len(scores)), logits.argmax(axis=1)
    threshold = np.broadcast_to(thresholds, scores.shape)[rows, nearest]
    novelty = np.nan_to_num(threshold) - scores[rows, nearest]
    return Judgement(
        scores, softmax(logits), nearest, novelty, np.isnan(threshold) | (novelty <= 0)
    )


def judge_flows(scores: Scores, calibration: Calibration) -> Judgement:
    evidence = scores.logits if scores.evidence is None else scores.evidence
    logits = scores.logits * float(calibration.sharpness[0])
    return judge(evidence, logits, calibration.thresholds)


def class_names(classes: list[str], numbers: Array) -> pl.Series:
    return pl.Series(classes, dtype=pl.String).gather(numbers)


def verdict_columns(classes: list[str], judgement: Judgement) -> pl.DataFrame:
    nearest = class_names(classes, judgement.nearest)
    return pl.DataFrame(
        {
            "prediction": nearest.set(pl.Series(~judgement.accepted), None),
            "nearest": nearest,
            "confidence": judgement.confidence.astype(np.float32),
            "novelty": judgement.novelty.astype(np.float32),
        }
    )
