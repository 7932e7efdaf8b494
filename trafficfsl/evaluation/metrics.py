"""Scores, and how sure they are."""

from collections.abc import Callable

import numpy as np
from scipy import special

from trafficfsl.kernels import Array

CALIBRATION_BINS = 10
JACKKNIFE_BLOCKS = 30


def confusions(truth: Array, predicted: Array, classes: int) -> Array:
    """Count (true class, predicted class)."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def class_scores(hits: Array, actual: Array, predicted: Array) -> tuple[Array, Array]:
    """Return the F1 and the recall of each class; NaN for one that has no flows."""
    actual = np.where(actual > 0, actual, np.nan)
    return 2 * hits / (actual + predicted), hits / actual


def scores_of(confusion: Array) -> tuple[Array, Array]:
    return class_scores(confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0))


def episode_class_scores(truth: Array, predicted: Array, classes: int) -> tuple[Array, Array]:
    """Return `class_scores` for (episodes, queries), with no matrix of all pairs of classes."""
    cells = predicted + np.arange(len(predicted))[:, None] * classes
    size = len(predicted) * classes
    named = np.bincount(cells.ravel(), minlength=size).reshape(-1, classes)
    hits = np.bincount(cells[predicted == truth], minlength=size).reshape(-1, classes)
    return class_scores(hits, np.bincount(truth, minlength=classes), named)


def independent(scores: Array) -> Array:
    """Of (class splits, episodes), return each episode's score or, with several, each split's mean.

    The episodes of one split share their classes, so they say nothing of another split.
    """
    return np.asarray(scores[0] if len(scores) == 1 else scores.mean(axis=1))


def margin(values: Array) -> float:
    """Return half the width of the 95% interval of the mean, by Student's t."""
    quantile = special.stdtrit(len(values) - 1, 0.975)
    return float(quantile * values.std(ddof=1) / np.sqrt(len(values)))


def jackknife(statistics: Callable[[Array], Array], units: Array) -> tuple[Array, Array]:
    """Return the statistics of all rows, and half the width of each one's 95% interval.

    `statistics` takes a mask of rows. Those of one unit, such as an episode, are left out together.
    For a mean over equal units, this is `margin`.
    """
    blocks = np.unique(units, return_inverse=True)[1] % JACKKNIFE_BLOCKS
    count = blocks.max() + 1
    whole = statistics(np.ones(len(units), bool))
    if count == 1:
        return whole, np.full(len(whole), np.nan)
    without = np.array([statistics(blocks != block) for block in range(count)])
    return whole, special.stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * without.var(axis=0))


def reliability(confidence: Array, is_right: Array) -> Array:
    """Return the flows, mean confidence and accuracy of each bin of confidence that has flows."""
    bins = (confidence * CALIBRATION_BINS).astype(int).clip(max=CALIBRATION_BINS - 1)
    counts = np.bincount(bins)
    means = [np.bincount(bins, values) / counts.clip(min=1) for values in (confidence, is_right)]
    return np.stack([counts, *means], axis=1)[counts > 0]


def calibration_error(confidence: Array, is_right: Array) -> float:
    counts, stated, actual = reliability(confidence, is_right).T
    return float(np.average(np.abs(stated - actual), weights=counts))
