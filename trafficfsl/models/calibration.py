"""Turns scores into confidences, and sets the score below which traffic is called unknown.

Both are measured on enrolled flows that a head has not seen. Where those are few, a method's
prior, from episodes on its training classes, makes up the rest.
"""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.flows import Examples
from trafficfsl.models.learner import Learner

REJECTED_SHARE = 0.05  # of known traffic
MANY_FLOWS, ENOUGH_HELD_OUT, MOST_HELD_OUT = 5000, 500, 10_000
MOST_FITTED = 150_000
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


class Trial(NamedTuple):
    """Scores of flows that the head had not seen."""

    scores: Array
    labels: Array
    captures: Array


def softmax(logits: Array) -> Array:
    raised = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=-1, keepdims=True))


def assign_folds(examples: Examples, seed: int) -> Array:
    """Deal each class out by capture, or in runs if it has one. A lone flow gets fold -1."""
    count, random = 10 if len(examples) >= MANY_FLOWS else 5, np.random.default_rng(seed)
    folds = np.full(len(examples), -1)
    for rows in examples.rows_by_class():
        _, captures, sizes = np.unique(examples.captures[rows], False, True, True)
        if len(sizes) > 1 and sizes.max() <= 0.8 * len(rows):
            folds[rows] = random.permutation(len(sizes))[captures] % count
        elif len(rows) > 1:
            folds[rows] = np.arange(len(rows)) * min(count, len(rows)) // len(rows)
    return folds


def cross_validate(learner: Learner, examples: Examples, folds: Array) -> Trial:
    random = np.random.default_rng(0)
    scores, held = [np.empty((0, examples.class_count), np.float32)], np.empty(0, np.intp)
    for fold in range(folds.max() + 1):
        if len(held) >= ENOUGH_HELD_OUT:
            break
        rows = random.permutation(np.flatnonzero(folds == fold))[:MOST_HELD_OUT]
        others = examples.take(np.flatnonzero(folds != fold))
        if (
            len(others) > MOST_FITTED
        ):  # a second full fit is dear, and a sample errs on the lenient side
            others = others.take(others.sample_rows(MOST_FITTED // others.class_count + 1, random))
        head = learner.fit_head(others)
        scores.append(learner.scores(head, examples.flows.take(rows), examples.class_count))
        held = np.concatenate([held, rows])
    return Trial(np.concatenate(scores), examples.labels[held], examples.captures[held])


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


def from_prior(learner: Learner, examples: Examples) -> Calibration:
    counts = examples.counts
    if (prior := learner.prior()) is None:
        return Calibration(np.ones(1), np.full(len(counts), np.nan), np.full(len(counts), np.nan))

    def at(shots: Array, column: int) -> Array:
        return np.asarray(np.interp(np.log(shots), np.log(prior[:, SHOTS]), prior[:, column]))

    worth = np.where(has_several_captures(examples), counts, counts * ONE_CAPTURE_WORTH)
    thresholds = (at(worth, c) * learner.scales(counts) for c in (THRESHOLD, POOLED_THRESHOLD))
    return Calibration(at(np.median(counts, keepdims=True), SHARPNESS), *thresholds)


def calibrate(learner: Learner, examples: Examples, folds: Array) -> Calibration:
    trial, counts = cross_validate(learner, examples, folds), examples.counts
    expected, thresholds, pooled = from_prior(learner, examples)
    has_prior, is_apart = learner.prior() is not None, has_several_captures(examples)
    logits = learner.logits(trial.scores)
    sharpness = fit_sharpness(logits, trial.labels, expected[0] if has_prior else None)
    # A class of five flows scores lower than one of thousands, so like sizes go together.
    sizes = np.log(counts) // np.log(20)
    for size in np.unique(sizes[trial.labels]):
        classes = sizes == size
        part = Trial(*(values[classes[trial.labels]] for values in trial))
        top, credit = part.scores.max(axis=1), 0.5 + is_apart[part.labels].mean() / 2
        thresholds[classes] = _blend(thresholds[classes], top, PRIOR_FLOWS / credit**2)
        if len(top) >= LEAST_POOLED:
            # Classes that are evidently tight need no allowance for the prior's looser ones.
            evident = min(top.mean() - 3 * top.std(ddof=1), top.min())
            thresholds[classes] += (evident - thresholds[classes]).clip(min=0) * credit**0.5
        means = _capture_means(Trial(*(values[is_apart[part.labels]] for values in part)))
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


def _capture_means(trial: Trial) -> Array:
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
