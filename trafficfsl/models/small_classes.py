"""Gives classes of a few flows a threshold of their own, beside classes of very many.

Unknown traffic finds a close match among thousands of flows far more often than among twenty, so
a threshold that suits the large classes would turn away most flows of the small ones.
"""

import dataclasses

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.holding_out import held_out_scores
from trafficfsl.models.verdicts.calibration import Calibration, Prior
from trafficfsl.models.verdicts.held_out import HeldOutScores
from trafficfsl.models.verdicts.rule import calibration_from
from trafficfsl.models.verdicts.thresholds import HALF_USUAL, USUAL

LEAST_LARGE = 256  # flows
SMALLER_BY = 8
LARGE_FLOWS_KEPT = 1500  # in all, as negatives


def with_small_classes(
    calibration: Calibration,
    learner: Learner,
    examples: Examples,
    head: Tensors,
    prior: Prior | None,
) -> Calibration:
    """Measure the small classes as a model of their own, to which the others are base classes."""
    counts = examples.counts
    usual_count = np.median(counts[examples.labels])
    is_small = counts * SMALLER_BY <= usual_count
    measure = int(calibration.measure[0])
    if prior is None or measure not in prior.uneven:
        return calibration
    if usual_count < LEAST_LARGE or not is_small.any():
        return calibration
    small = _small_against_large(examples, is_small)
    parts = held_out_scores(learner, small, head, np.ones(small.class_count, bool))
    held = HeldOutScores.join(parts, len(prior.curves))
    own = calibration_from(held, prior._replace(measures=(measure,)), small.class_count)
    # The large classes have used most of the false alarms already.
    thresholds = own.curve[HALF_USUAL] + own.class_extras
    gains = np.ones(len(counts))
    gains[is_small] = (calibration.curve[USUAL] / thresholds).clip(min=1)
    return dataclasses.replace(
        calibration,
        class_gains=gains,
        class_extras=np.where(is_small, 0, calibration.class_extras),
        small_named=own.known_named,
    )


def _small_against_large(examples: Examples, is_small: Array) -> Examples:
    most = LARGE_FLOWS_KEPT // int(np.count_nonzero(~is_small)) + 1
    rows = examples.sample_rows(most, np.random.default_rng(0))
    large = examples.take(rows[~is_small[examples.labels[rows]]])
    earlier = examples.background or large.take(np.empty(0, np.intp))
    first_label = max(earlier.class_count, 1)
    background = Examples(
        flows=Flows.join([earlier.flows, large.flows]),
        labels=np.concatenate([earlier.labels, first_label + large.labels]),
        captures=np.concatenate([earlier.captures, large.captures]),
        class_count=first_label + large.class_count,
        weights=np.concatenate([earlier.weights, large.weights]),
    )
    small = examples.take(np.flatnonzero(is_small[examples.labels]))
    labels = (np.cumsum(is_small) - 1)[small.labels].astype(np.int32)
    class_count = int(np.count_nonzero(is_small))
    return dataclasses.replace(small, labels=labels, class_count=class_count, background=background)
