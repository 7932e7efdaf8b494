"""Calibrates a model on its own flows."""

from typing import NamedTuple

import numpy as np

from trafficfsl.models.contents import Contents
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.holding_out import held_out_scores
from trafficfsl.models.small_classes import with_small_classes
from trafficfsl.models.state import Base
from trafficfsl.models.verdicts.calibration import Calibration, Prior
from trafficfsl.models.verdicts.held_out import HeldOutScores
from trafficfsl.models.verdicts.rule import calibration_from
from trafficfsl.models.verdicts.twins import base_twins


class Findings(NamedTuple):
    calibration: Calibration
    twins: dict[str, str]  # for a retired base class, the enrolled class that it seems to be


def calibrate(base: Base, contents: Contents, head: Tensors) -> Findings:
    """`head` is that of all the contents."""
    prior = prior_of(base.learner, head)
    # An encoder has learned to keep its base classes apart, so one of them, left out of the head,
    # looks less like the others than unknown traffic does. A prior is a guard against that.
    is_stranger = [prior is not None or name not in base.trained_on for name in contents.classes]
    parts = held_out_scores(base.learner, contents.examples, head, np.array(is_stranger))
    held = HeldOutScores.join(parts, _measure_count(prior))
    calibration = calibration_from(held, prior, len(contents.classes))
    twins = base_twins(held, calibration.measure[0])
    names = {contents.retired[label - 1]: contents.classes[own] for label, own in twins.items()}
    return Findings(
        with_small_classes(calibration, base.learner, contents.examples, head, prior), names
    )


def extended(
    calibration: Calibration, base: Base, contents: Contents, head: Tensors
) -> Calibration:
    """Keep what was measured for a large model, to which a few flows were added."""
    kept = calibration.for_classes(len(contents.classes))
    return with_small_classes(
        kept, base.learner, contents.examples, head, prior_of(base.learner, head)
    )


def restored(arrays: Tensors, learner: Learner, head: Tensors, class_count: int) -> Calibration:
    """Raise `ValueError` if arrays from a file are no calibration of such a model."""
    return Calibration.from_arrays(arrays, class_count, _measure_count(prior_of(learner, head)))


def prior_of(learner: Learner, head: Tensors) -> Prior | None:
    """A learner that knows what unknown traffic shows has a method `prior`, which takes a head."""
    return learner.prior(head) if hasattr(learner, "prior") else None


def _measure_count(prior: Prior | None) -> int:
    return 1 if prior is None else len(prior.curves)
