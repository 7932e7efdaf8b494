"""Scores enrolled flows with heads that have not seen them, for the calibration to rest on."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.verdicts.calibration import (
    Calibration,
    HeldOutScores,
    calibration_from,
    from_prior,
)
from trafficfsl.models.verdicts.score_scale import scale_of

MANY_FLOWS = 5000
ENOUGH_HELD_OUT = 500
MOST_HELD_OUT = 10_000
MOST_FITTED = 150_000


def calibrate(learner: Learner, examples: Examples) -> Calibration:
    folds = assign_folds(examples, learner.options.seed)
    return calibration_from(cross_validate(learner, examples, folds), scale_of(learner), examples)


def extended(calibration: Calibration, learner: Learner, examples: Examples) -> Calibration:
    """Keep what was measured, and give the classes that were added the prior."""
    fresh = from_prior(scale_of(learner), examples)
    for values, measured in zip(fresh, calibration):
        values[: len(measured)] = measured
    return fresh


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


def cross_validate(learner: Learner, examples: Examples, folds: Array) -> HeldOutScores:
    random = np.random.default_rng(0)
    logits = [np.empty((0, examples.class_count), np.float32)]
    evidence = list(logits)
    held = np.empty(0, np.intp)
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
        scores = learner.score(head, examples.flows.take(rows), examples.class_count)
        logits.append(scores.logits)
        evidence.append(scores.logits if scores.evidence is None else scores.evidence)
        held = np.concatenate([held, rows])
    return HeldOutScores(
        np.concatenate(logits),
        np.concatenate(evidence),
        examples.labels[held],
        examples.captures[held],
    )
