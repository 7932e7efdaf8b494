"""Makes a calibration, as a pure function of held-out scores."""

from dataclasses import replace

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.calibration import Calibration, Prior
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role
from trafficfsl.models.verdicts.negatives import Negatives
from trafficfsl.models.verdicts.sharpness import fit_sharpness
from trafficfsl.models.verdicts.thresholds import (
    COMMON,
    LEVELS,
    RARE,
    USUAL,
    threshold_curve,
)

# See `Negatives.flows_a_source`.
FLOWS_A_CLASS = 3.0
FLOWS_A_CAPTURE = 25.0
FLOWS_A_BASE_CLASS = 1.0  # what passes is mostly the odd sibling of an enrolled class
# Base classes are of the enrolled traffic's kind if, unaided, they reach this share of the prior.
LIKE_KIND = 0.5

# Shares of the known flows, by which a later measure of evidence takes the place of the first.
CLEARLY_MORE = 0.1
NEARLY_ALL = 0.95
MOST = 0.8  # in place of that, where there are negatives to check the measure on
FAIR_QUANTILE = 0.9  # of the negatives; a measure is not judged at a lower threshold

# A class that is alone turns away this share of its own flows, and less with each other source.
OWN_TURNED_AWAY = 0.4
OWN_ALLOWANCE = 0.95
LEAST_OWN_FLOWS = 3


def calibration_from(held: HeldOutScores, prior: Prior | None, class_count: int) -> Calibration:
    known = held.of(Role.KNOWN)
    expected = None if prior is None else prior.sharpness
    naming_nothing = Calibration(
        sharpness=np.array([fit_sharpness(known.gaps, known.nearest == known.labels, expected)]),
        measure=np.zeros(1, np.int64),
        curve=np.empty(0),
        class_gains=np.ones(class_count),
        class_extras=np.zeros(class_count),
        known_named=np.empty(0),
        small_named=np.empty(0),
        flow_counts=np.bincount(held.roles, minlength=len(Role)).astype(np.int64),
        source_counts=np.array([len(np.unique(_sources(held, role))) for role in Role], np.int64),
    )
    candidates = []
    for measure in range(held.evidence.shape[1]) if prior is None else prior.measures:
        prior_curve = None if prior is None else prior.curves[measure]
        curve = threshold_curve(_negatives(held, measure, prior_curve), prior_curve)
        if curve is not None:
            candidates.append(replace(naming_nothing, measure=np.array([measure]), curve=curve))
    if not candidates or len(known) == 0:
        return candidates[0] if candidates else naming_nothing
    best = _naming_most(candidates, held, prior)
    best = replace(best, class_extras=_class_extras(best, known, prior))
    is_named = best.chance(known.evidence, known.nearest) <= LEVELS[:, None]
    return replace(best, known_named=_named_right(is_named, known))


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
        *(
            Negatives(evidence, np.arange(len(evidence)), 1.0, are_chosen=True, likeness=0.0)
            for _, evidence in held.of(Role.MADE_UP).by_label(measure)
        ),
    ]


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
        return float(_named_right(known.evidence[:, measure] > threshold, known))

    best = candidates[0]
    for candidate in candidates[1:]:
        is_clearly_better = len(negatives) > 0 and named(candidate) >= named(best) + CLEARLY_MORE
        high = -np.inf if prior is None else prior.curves[candidate.measure[0], COMMON]
        if is_clearly_better or named(candidate, high) >= (MOST if len(negatives) else NEARLY_ALL):
            best = candidate
    return best


def _class_extras(calibration: Calibration, known: HeldOutScores, prior: Prior | None) -> Array:
    """Let each class ask for the evidence that most of its own flows show.

    Where they all run through one tunnel or one handshake, so may what is unknown.
    """
    measure = calibration.measure[0]
    class_count = len(calibration.class_extras)
    source_count = class_count + calibration.source_counts[Role.BACKGROUND]
    own_thresholds = np.full(class_count, -np.inf)
    for label, own in known.by_label(measure):
        if len(own) >= LEAST_OWN_FLOWS:
            own_thresholds[label] = np.quantile(own, OWN_TURNED_AWAY / source_count)
    if prior is not None:  # near copies of one flow must not make a class ask for a copy
        own_thresholds = own_thresholds.clip(max=prior.curves[measure, RARE])
    allowance = 1.0 if source_count == 1 else OWN_ALLOWANCE
    return np.asarray(allowance * (own_thresholds - calibration.curve[USUAL]).clip(min=0))


def _named_right(is_named: Array, known: HeldOutScores) -> Array:
    """Return the share of a class's flows, as a mean over classes. The flows are the last axis."""
    weights = 1 / np.bincount(known.labels)[known.labels]
    shares = (is_named & (known.nearest == known.labels)) @ weights / weights.sum()
    return np.asarray(shares).clip(max=1)
