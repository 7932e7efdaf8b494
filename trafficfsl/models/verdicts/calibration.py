"""All that turns a method's scores into verdicts, for flows and for groups of flows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.checking import checked
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.verdicts.held_out import Role
from trafficfsl.models.verdicts.thresholds import LEVELS, MEDIAN, USUAL, chances_on

STEEPENING = 20.0
LEAST_WIDTH = 1e-6
HALF_SUPPORT = 0.005  # a flow with this chance supports its class by a half
LEAST_SUPPORT = 1e-9
GROUP_GAIN = 1.4  # unknown flows of one source are alike, but seldom all point to one class


class Prior(NamedTuple):
    """What a method knows before any flow is held out. See `calibrating.prior_of`."""

    sharpness: float
    curves: Array  # (measures, levels), for evidence that runs from 0 to about 1
    measures: tuple[int, ...] = (0,)  # those that suit the head, the likeliest first
    uneven: tuple[int, ...] = ()  # those that run higher for a class with more flows


@dataclass(frozen=True)
class Calibration:
    sharpness: Array  # one factor, on the logits
    measure: Array  # one number: which of the method's measures of evidence is used
    curve: Array  # a threshold for each of LEVELS; empty where nothing could be measured
    class_gains: Array  # a factor on the evidence for each class; see `small_classes`
    class_extras: Array  # the evidence that each class asks for beyond the curve
    known_named: Array  # the share named right at each level; empty without held-out flows
    small_named: Array  # the same for small classes, as a model of their own
    flow_counts: Array  # of each role, as they were held out
    source_counts: Array  # likewise: classes, but captures for known flows and the background

    def chance(self, measures: Array, nearest: Array) -> Array:
        """Return the share of unknown flows that show as much evidence as each of these."""
        if len(self.curve) == 0:
            return np.ones(len(nearest))
        extras = self.class_extras[nearest]
        evidence = measures[:, self.measure[0]] * self.class_gains[nearest] - extras
        # Where a class's flows lie close together, so do the unknown flows just short of them.
        width = max(self.curve[USUAL] - self.curve[MEDIAN], LEAST_WIDTH)
        shortfall = (self.curve[USUAL] - evidence).clip(min=0)
        return chances_on(self.curve, evidence - shortfall * STEEPENING * extras / width)

    def group_chance(self, summed_support: Array, flow_count: Array) -> Array:
        """Return the share of unknown groups whose flows give a class this much `support`.

        It rests on the mean, so a long group gathers no more than `GROUP_GAIN`, and a group of one
        flow has that flow's chance.
        """
        counts = np.maximum(flow_count, 1)
        mean = (summed_support / counts).clip(LEAST_SUPPORT, 1)
        gain = GROUP_GAIN - (GROUP_GAIN - 1) / np.sqrt(counts)
        return np.asarray((HALF_SUPPORT * (1 / mean - 1) / gain).clip(LEVELS[-1], 1))

    def for_classes(self, class_count: int) -> "Calibration":
        """Return this calibration for a model to which a few flows were added."""
        added = np.zeros(class_count - len(self.class_extras))
        extras = np.concatenate([self.class_extras, added])
        return replace(
            self, class_gains=np.ones(class_count), class_extras=extras, small_named=np.empty(0)
        )

    def to_arrays(self) -> Tensors:
        return dict(vars(self))

    @staticmethod
    def from_arrays(arrays: Tensors, class_count: int, measure_count: int) -> "Calibration":
        """Raise `ValueError` if arrays from a file are no calibration of such a model."""
        largest = np.finfo(np.float64).max
        curve = checked(arrays, "curve", np.float64, (0, len(LEVELS)), -largest, largest)
        if (np.diff(curve) < 0).any():
            raise ValueError("curve must not fall")
        return Calibration(
            sharpness=checked(arrays, "sharpness", np.float64, (1,)),
            measure=checked(arrays, "measure", np.int64, (1,), most=measure_count - 1),
            curve=curve,
            class_gains=checked(arrays, "class_gains", np.float64, (class_count,), least=1),
            class_extras=checked(arrays, "class_extras", np.float64, (class_count,), most=largest),
            known_named=checked(arrays, "known_named", np.float64, (0, len(LEVELS)), most=1),
            small_named=checked(arrays, "small_named", np.float64, (0, len(LEVELS)), most=1),
            flow_counts=checked(arrays, "flow_counts", np.int64, (len(Role),)),
            source_counts=checked(arrays, "source_counts", np.int64, (len(Role),)),
        )


def support(chance: Array) -> Array:
    """Return what flows add to their nearest class in a group: from 0 to 1, and mostly near 0."""
    return HALF_SUPPORT / (HALF_SUPPORT + chance)
