"""All that turns a method's scores into verdicts, as a pure function of held-out scores."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role
from trafficfsl.models.verdicts.sharpness import fit_sharpness
from trafficfsl.models.verdicts.thresholds import (
    LEVELS,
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
HIGHEST_OWN_THRESHOLD = 0.85
BETTER_BY = 0.1  # in known flows named, for a later measure of evidence to be taken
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
        return chances_on(self.curve, measures[:, self.measure[0]] - self.class_extras[nearest])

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
    sharpness = fit_sharpness(known.gaps, known.nearest == known.labels, expected)
    candidates = [
        _calibration_on(held, measure, prior, class_count, sharpness)
        for measure in range(held.evidence.shape[1])
    ]
    best = candidates[0]
    for candidate in candidates[1:]:
        if len(best.known_named) and (
            candidate.known_named[USUAL] > best.known_named[USUAL] + BETTER_BY
        ):
            best = candidate
    return best


def _calibration_on(
    held: HeldOutScores, measure: int, prior: Prior | None, class_count: int, sharpness: float
) -> Calibration:
    prior_curve = None if prior is None else prior.curves[measure]
    curve = threshold_curve(_negatives(held, measure, prior_curve), prior_curve)
    by_role = [held.of(role) for role in Role]
    calibration = Calibration(
        sharpness=np.array([sharpness]),
        measure=np.array([measure]),
        curve=np.empty(0) if curve is None else curve,
        class_extras=np.zeros(class_count),
        known_named=np.empty(0),
        flow_counts=np.array([len(part) for part in by_role]),
        source_counts=np.array([len(np.unique(_sources(held, role))) for role in Role]),
    )
    known = by_role[Role.KNOWN]
    if curve is None or len(known) == 0:
        return calibration
    source_count = class_count + calibration.source_counts[Role.BACKGROUND]
    own = _own_thresholds(known, measure, class_count, source_count)
    if prior is not None:
        own = own.clip(max=HIGHEST_OWN_THRESHOLD)
    allowance = 1.0 if source_count == 1 else OWN_ALLOWANCE
    calibration = replace(calibration, class_extras=allowance * (own - curve[USUAL]).clip(min=0))
    return replace(calibration, known_named=_known_named(calibration, known))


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


def _own_thresholds(
    known: HeldOutScores, measure: int, class_count: int, source_count: int
) -> Array:
    """Return the evidence that most of each class's own flows show.

    Where they all run through one tunnel or one handshake, so may what is unknown.
    """
    thresholds = np.full(class_count, -np.inf)
    order = np.argsort(known.labels, kind="stable")
    labels, starts = np.unique(known.labels[order], return_index=True)
    for label, own in zip(labels, np.split(known.evidence[order, measure], starts[1:])):
        if len(own) >= LEAST_OWN_FLOWS:
            thresholds[label] = np.quantile(own, OWN_TURNED_AWAY / source_count)
    return thresholds


def _known_named(calibration: Calibration, known: HeldOutScores) -> Array:
    """Return the share of a class's flows named right at each level, as a mean over classes."""
    chances = calibration.chance(known.evidence, known.nearest)
    is_named_right = (chances <= LEVELS[:, None]) & (known.nearest == known.labels)
    weights = 1 / np.bincount(known.labels)[known.labels]
    return np.asarray(is_named_right @ weights / weights.sum())
