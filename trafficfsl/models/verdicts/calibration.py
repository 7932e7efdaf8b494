"""All that turns a method's scores into verdicts, as a pure function of held-out scores."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role
from trafficfsl.models.verdicts.sharpness import fit_sharpness
from trafficfsl.models.verdicts.thresholds import (
    COMMON,
    LEVELS,
    MEDIAN,
    RARE,
    USUAL,
    Negatives,
    chances_on,
    threshold_curve,
)

FLOWS_A_CLASS = 3.0  # see `Negatives.flows_a_source`
FLOWS_A_CAPTURE = 25.0
FLOWS_A_BASE_CLASS = 25.0
# Base classes are of the enrolled traffic's kind if, unaided, they reach this share of the prior.
LIKE_KIND = 0.5
# A class turns away flows that are less close than nearly all of its own. Alone it spares 60% of
# its own, and more with every other source that the threshold was measured on.
OWN_TURNED_AWAY = 0.4
OWN_ALLOWANCE = 0.85
LEAST_OWN_FLOWS = 3
STEEPENING = 20.0
LEAST_WIDTH = 1e-6
CLEARLY_MORE = 0.1  # of the known flows
NEARLY_ALL = 0.95
FAIR_QUANTILE = 0.9
# A flow with this chance supports its class by a half.
HALF_SUPPORT = 0.005
GROUP_GAIN = 1.4  # unknown flows of one source are alike, but seldom point to one class


class Prior(NamedTuple):
    """What a method knows of any traffic. A learner that has one has it as `prior`."""

    sharpness: float
    curves: Array  # (measures, levels), of evidence that runs from 0 to about 1


@dataclass(frozen=True)
class Calibration:
    sharpness: Array  # one factor, on the logits
    measure: Array  # one number: which of the method's measures of evidence is used
    curve: Array  # a threshold for each of LEVELS; empty where nothing could be measured
    class_extras: Array  # the evidence that each class asks for beyond the curve
    known_named: Array  # the share named right at each level; empty without held-out flows
    flow_counts: Array  # of each role, as they were held out
    source_counts: Array  # likewise: classes, but captures for known flows and the background

    def chance(self, measures: Array, nearest: Array) -> Array:
        """Return the share of unknown flows that show as much evidence as each of these."""
        if len(self.curve) == 0:
            return np.ones(len(nearest))
        extras = self.class_extras[nearest]
        evidence = measures[:, self.measure[0]] - extras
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
        mean = (summed_support / counts).clip(1e-9, 1)
        gain = GROUP_GAIN - (GROUP_GAIN - 1) / np.sqrt(counts)
        return np.asarray((HALF_SUPPORT * (1 / mean - 1) / gain).clip(LEVELS[-1], 1))

    def for_classes(self, class_count: int) -> "Calibration":
        """Return this calibration for a model to which a few classes were added."""
        added = np.zeros(class_count - len(self.class_extras))
        return replace(self, class_extras=np.concatenate([self.class_extras, added]))

    def to_arrays(self) -> Tensors:
        return dict(vars(self))

    @staticmethod
    def from_arrays(arrays: Tensors, class_count: int, measure_count: int) -> "Calibration":
        """Raise `ValueError` if arrays from a file are no calibration of such a model."""
        lengths = {
            "sharpness": {1},
            "measure": {1},
            "curve": {0, len(LEVELS)},
            "class_extras": {class_count},
            "known_named": {0, len(LEVELS)},
            "flow_counts": {len(Role)},
            "source_counts": {len(Role)},
        }
        for name, allowed in lengths.items():
            values = arrays[name]
            is_list = values.ndim == 1 and values.dtype.kind in "if"
            if not is_list or len(values) not in allowed or not np.isfinite(values).all():
                raise ValueError(f"the calibration's {name} has the wrong shape or values")
        found = Calibration(**arrays)
        is_sound = (
            found.sharpness[0] > 0
            and found.measure.dtype.kind == "i"
            and 0 <= found.measure[0] < measure_count
            and (np.diff(found.curve) >= 0).all()
            and (found.class_extras >= 0).all()
        )
        if not is_sound:
            raise ValueError("its calibration is out of range")
        return found


def support(chance: Array) -> Array:
    """Return what flows add to their nearest class in a group: from 0 to 1, and mostly near 0."""
    return HALF_SUPPORT / (HALF_SUPPORT + chance)


def calibration_from(held: HeldOutScores, prior: Prior | None, class_count: int) -> Calibration:
    known = held.of(Role.KNOWN)
    expected = None if prior is None else prior.sharpness
    naming_nothing = Calibration(
        sharpness=np.array([fit_sharpness(known.gaps, known.nearest == known.labels, expected)]),
        measure=np.array([0]),
        curve=np.empty(0),
        class_extras=np.zeros(class_count),
        known_named=np.empty(0),
        flow_counts=np.bincount(held.roles, minlength=len(Role)),
        source_counts=np.array([len(np.unique(_sources(held, role))) for role in Role]),
    )
    candidates = []
    for measure in range(held.evidence.shape[1]):
        prior_curve = None if prior is None else prior.curves[measure]
        curve = threshold_curve(_negatives(held, measure, prior_curve), prior_curve)
        if curve is not None:
            candidates.append(replace(naming_nothing, measure=np.array([measure]), curve=curve))
    if not candidates or len(known) == 0:
        return candidates[0] if candidates else naming_nothing
    best = _naming_most(candidates, held, prior)
    # Copies of one flow must not make a class ask for a copy.
    highest = np.inf if prior is None else prior.curves[best.measure[0], RARE]
    best = replace(best, class_extras=_class_extras(best, known, highest))
    is_named = best.chance(known.evidence, known.nearest) <= LEVELS[:, None]
    return replace(best, known_named=_mean_over_classes(is_named, known))


def _naming_most(
    candidates: list[Calibration], held: HeldOutScores, prior: Prior | None
) -> Calibration:
    """Take a later measure only if it names nearly all known flows, or clearly more of them."""
    known = held.of(Role.KNOWN)
    negatives = held.evidence[np.isin(held.roles, (Role.OTHER_CLASS, Role.BACKGROUND))]

    def named(candidate: Calibration, least_threshold: float = -np.inf) -> float:
        measure = candidate.measure[0]
        threshold = max(candidate.curve[USUAL], least_threshold)
        # A measure must not win by a curve that luck, or leaving out twins, has put too low.
        if len(negatives):
            threshold = max(threshold, np.quantile(negatives[:, measure], FAIR_QUANTILE))
        return float(_mean_over_classes(known.evidence[:, measure] > threshold, known))

    best = candidates[0]
    for candidate in candidates[1:]:
        is_clearly_better = len(negatives) > 0 and named(candidate) >= named(best) + CLEARLY_MORE
        high = -np.inf if prior is None else prior.curves[candidate.measure[0], COMMON]
        if is_clearly_better or named(candidate, high) >= NEARLY_ALL:
            best = candidate
    return best


def _sources(held: HeldOutScores, role: Role) -> Array:
    by_capture = role in (Role.KNOWN, Role.BACKGROUND)
    return np.asarray((held.captures if by_capture else held.labels)[held.roles == role])


def _negatives(held: HeldOutScores, measure: int, prior_curve: Array | None) -> list[Negatives]:
    def of(role: Role, flows_a_source: float) -> Negatives:
        evidence = held.evidence[held.roles == role, measure].astype(np.float64)
        return Negatives(evidence, _sources(held, role), flows_a_source)

    # Base classes of another kind of traffic resemble nothing, and would put the curve near 0.
    likeness = 0.0
    unaided = of(Role.BASE_UNAIDED, FLOWS_A_BASE_CLASS).evidence
    if prior_curve is not None and len(unaided):
        reached = np.quantile(unaided, 1 - LEVELS[USUAL]) / prior_curve[USUAL]
        likeness = min(reached / LIKE_KIND, 1.0) ** 2
    return [
        of(Role.OTHER_CLASS, FLOWS_A_CLASS),
        replace(of(Role.BACKGROUND, FLOWS_A_CAPTURE), are_chosen=True),
        replace(of(Role.BASE_CLASS, FLOWS_A_BASE_CLASS), likeness=likeness),
        replace(of(Role.MADE_UP, 1.0), likeness=0.0),
    ]


def _class_extras(calibration: Calibration, known: HeldOutScores, highest: float) -> Array:
    """Let each class ask for the evidence that most of its own flows show.

    Where they all run through one tunnel or one handshake, so may what is unknown.
    """
    class_count = len(calibration.class_extras)
    source_count = class_count + calibration.source_counts[Role.BACKGROUND]
    own_thresholds = np.full(class_count, -np.inf)
    order = np.argsort(known.labels, kind="stable")
    labels, starts = np.unique(known.labels[order], return_index=True)
    by_class = np.split(known.evidence[order, calibration.measure[0]], starts[1:])
    for label, own in zip(labels, by_class):
        if len(own) >= LEAST_OWN_FLOWS:
            own_thresholds[label] = min(np.quantile(own, OWN_TURNED_AWAY / source_count), highest)
    allowance = 1.0 if source_count == 1 else OWN_ALLOWANCE
    return np.asarray(allowance * (own_thresholds - calibration.curve[USUAL]).clip(min=0))


def _mean_over_classes(is_named: Array, known: HeldOutScores) -> Array:
    """Return the share of a class's flows that are named right. The flows are the last axis."""
    weights = 1 / np.bincount(known.labels)[known.labels]
    return np.asarray((is_named & (known.nearest == known.labels)) @ weights / weights.sum())
