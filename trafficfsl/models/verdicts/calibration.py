"""Turns scores into confidences, and sets the score below which traffic is called unknown.

Both are measured on enrolled flows that a head has not seen. Where those are few, a method's
prior, from episodes on its training classes, makes up the rest.
"""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.verdicts.score_scale import ScoreScale

REJECTED_SHARE = 0.05  # of known traffic
PRIOR_FLOWS, PRIOR_CAPTURES = 100, 10  # what a prior is worth
PRIOR_STIFFNESS = 10.0
ONE_CAPTURE_WORTH = 0.7  # of a flow, beside flows of many captures
LEAST_POOLED = 4  # flows
SHARPNESS_GRID = np.linspace(-5, 5, 41)
SHOTS, SHARPNESS, THRESHOLD, POOLED_THRESHOLD = range(4)  # the columns of a prior


class Calibration(NamedTuple):
    sharpness: Array  # one value
    thresholds: Array  # for each class; NaN where nothing could be measured
    pooled_thresholds: Array  # likewise, for the mean score of many flows


class HeldOutScores(NamedTuple):
    """Scores of flows that the head had not seen."""

    logits: Array
    scores: Array
    labels: Array
    captures: Array


def softmax(logits: Array) -> Array:
    raised = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=-1, keepdims=True))


def fit_sharpness(logits: Array, labels: Array, expected: float | None = None) -> float:
    """Return the factor under which the top probability best predicts being right."""
    if len(labels) == 0 or logits.shape[1] == 1:
        return expected or 1.0
    # Platt's targets: a few flows that are all right do not prove certainty.
    right = ((logits.argmax(axis=1) == labels) * len(labels) + 1) / (len(labels) + 2)
    gaps = np.sort(logits - logits.max(axis=1, keepdims=True), axis=1)[:, -64:]
    centre = -np.log(max(-np.median(gaps[:, -2]), 1e-6)) if expected is None else np.log(expected)

    def cost(log_sharpness: float) -> float:
        top = (1 / np.exp(np.exp(log_sharpness) * gaps).sum(axis=1)).clip(1e-6, 1 - 1e-6)
        pull = 0 if expected is None else PRIOR_STIFFNESS * (log_sharpness - centre) ** 2
        return float(pull - (right * np.log(top) + (1 - right) * np.log1p(-top)).sum())

    coarse = min(centre + SHARPNESS_GRID, key=cost)
    return float(np.exp(min(coarse + SHARPNESS_GRID[::4] / 25, key=cost)))


def has_several_captures(examples: Examples) -> Array:
    """Tell it for each class. Flows of one capture are more alike than they will be in the next."""
    one = np.zeros(examples.class_count, examples.captures.dtype)
    one[examples.labels] = examples.captures
    return np.bincount(examples.labels, examples.captures != one[examples.labels], len(one)) > 0


def from_prior(scale: ScoreScale, examples: Examples) -> Calibration:
    counts = examples.counts
    if (prior := scale.prior()) is None:
        return Calibration(np.ones(1), np.full(len(counts), np.nan), np.full(len(counts), np.nan))

    def at(shots: Array, column: int) -> Array:
        return np.asarray(np.interp(np.log(shots), np.log(prior[:, SHOTS]), prior[:, column]))

    worth = np.where(has_several_captures(examples), counts, counts * ONE_CAPTURE_WORTH)
    thresholds = (at(worth, c) * scale.class_factors(counts) for c in (THRESHOLD, POOLED_THRESHOLD))
    return Calibration(at(np.median(counts, keepdims=True), SHARPNESS), *thresholds)


def calibration_from(trial: HeldOutScores, scale: ScoreScale, examples: Examples) -> Calibration:
    counts = examples.counts
    expected, thresholds, pooled = from_prior(scale, examples)
    has_prior, is_apart = scale.prior() is not None, has_several_captures(examples)
    sharpness = fit_sharpness(trial.logits, trial.labels, expected[0] if has_prior else None)
    # A class of five flows scores lower than one of thousands, so like sizes go together.
    sizes = np.log(counts) // np.log(20)
    for size in np.unique(sizes[trial.labels]):
        classes = sizes == size
        part = HeldOutScores(*(values[classes[trial.labels]] for values in trial))
        top, credit = part.scores.max(axis=1), 0.5 + is_apart[part.labels].mean() / 2
        thresholds[classes] = _blend(thresholds[classes], top, PRIOR_FLOWS / credit**2)
        if len(top) >= LEAST_POOLED:
            # Classes that are evidently tight need no allowance for the prior's looser ones.
            evident = min(top.mean() - 3 * top.std(ddof=1), top.min())
            thresholds[classes] += (evident - thresholds[classes]).clip(min=0) * credit**0.5
        means = _capture_means(HeldOutScores(*(values[is_apart[part.labels]] for values in part)))
        if len(means) >= (1 if has_prior else PRIOR_CAPTURES):
            pooled[classes] = _blend(pooled[classes], means, PRIOR_CAPTURES)
        else:
            own = part.scores[np.arange(len(top)), part.labels]
            floor = np.minimum(thresholds[classes], own.mean() - own.std())
            pooled[classes] = np.fmax(pooled[classes], floor)
    # Where classes share much of their traffic, as sister devices do, a capture scores low even
    # for its own class. No later capture need do better than the enrolled one did.
    flows = np.bincount(trial.labels, minlength=len(counts))
    own_totals = np.bincount(
        trial.labels, trial.scores[np.arange(len(trial.labels)), trial.labels], len(counts)
    )
    alone = ~is_apart & (flows >= LEAST_POOLED)
    pooled[alone] = np.minimum(pooled[alone], own_totals[alone] / flows[alone])
    if not has_prior and len(trial.labels):  # classes of one flow take the most lenient
        thresholds, pooled = (np.nan_to_num(t, nan=np.nanmin(t)) for t in (thresholds, pooled))
    return Calibration(np.array([sharpness]), thresholds, pooled)


def _capture_means(trial: HeldOutScores) -> Array:
    """Return the mean score for their own class of the flows of each capture that has several."""
    keys = trial.captures * trial.scores.shape[1] + trial.labels
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    own = trial.scores[np.arange(len(groups)), trial.labels]
    return np.asarray((np.bincount(groups, own) / sizes)[sizes >= LEAST_POOLED])


def _blend(prior: Array, scores: Array, prior_worth: float) -> Array:
    """Return the score that few known flows, or captures, fall below."""
    measured = np.quantile(scores, REJECTED_SHARE, method="weibull")
    trust = len(scores) / (len(scores) + prior_worth)
    return np.asarray(np.where(np.isnan(prior), measured, trust * measured + (1 - trust) * prior))
