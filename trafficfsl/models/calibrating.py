"""Calibrates a model on its own flows."""

from typing import NamedTuple

import numpy as np

from trafficfsl.models.capabilities import HasPrior
from trafficfsl.models.contents import Contents
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.holding_out import held_out_scores
from trafficfsl.models.state import Base
from trafficfsl.models.verdicts.calibration import Calibration
from trafficfsl.models.verdicts.rule import calibration_from
from trafficfsl.models.verdicts.twins import base_twins


class Findings(NamedTuple):
    calibration: Calibration
    twins: dict[str, str]  # for a retired base class, the enrolled class that it seems to be


def calibrate(base: Base, contents: Contents, head: Tensors) -> Findings:
    """`head` is that of all the contents."""
    prior = base.learner.prior(head) if isinstance(base.learner, HasPrior) else None
    # An encoder has learned to keep its base classes apart, so one of them, left out of the head,
    # looks less like the others than unknown traffic does. A prior is a guard against that.
    is_stranger = [prior is not None or name not in base.trained_on for name in contents.classes]
    held = held_out_scores(base.learner, contents.examples, head, np.array(is_stranger))
    twins = {
        contents.retired[label - 1]: contents.classes[enrolled]
        for label, enrolled in base_twins(held).items()
    }
    return Findings(calibration_from(held, prior, len(contents.classes)), twins)
