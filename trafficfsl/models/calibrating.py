"""Calibrates a model on its own flows."""

import numpy as np

from trafficfsl.models.contents import Contents
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.holding_out import held_out_scores
from trafficfsl.models.state import Base
from trafficfsl.models.verdicts.calibration import Calibration, Prior, calibration_from
from trafficfsl.models.verdicts.held_out import HeldOutScores


def prior_of(learner: Learner) -> Prior | None:
    return getattr(learner, "prior", None)


def _measure_count(learner: Learner) -> int:
    prior = prior_of(learner)
    return 1 if prior is None else len(prior.curves)


def restored(arrays: Tensors, learner: Learner, class_count: int) -> Calibration:
    """Raise `ValueError` if arrays from a file are no calibration of such a model."""
    return Calibration.from_arrays(arrays, class_count, _measure_count(learner))


def calibrate(base: Base, contents: Contents) -> Calibration:
    prior = prior_of(base.learner)
    # An encoder has learned to keep its base classes apart, so one of them, left out of the head,
    # looks less like the others than unknown traffic does. A prior is a guard against that.
    is_stranger = [prior is not None or name not in base.trained_on for name in contents.classes]
    parts = held_out_scores(base.learner, contents.examples, np.array(is_stranger))
    held = HeldOutScores.join(parts, _measure_count(base.learner))
    return calibration_from(held, prior, len(contents.classes))
