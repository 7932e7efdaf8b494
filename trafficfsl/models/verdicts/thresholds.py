"""The rule: how much evidence each share of unknown traffic passes.

A curve holds one threshold for each of `LEVELS`. A method's prior curve stands unless the
negatives, which are held-out flows of none of a head's classes, show that it is too low or too
high. Few negatives, or many from few sources, show little.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.negatives import LEAST_NEGATIVES, Negatives

LEVELS = np.array([1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 1e-3, 1e-4, 1e-6])
# Places in LEVELS.
MEDIAN = 1
COMMON = 3
USUAL = 5
HALF_USUAL = 6
RARE = 9

# With k classes as negatives, the curve rises only for what more than the level and SLACK / k² of
# them show, and keeps DOUBT / k² of the prior when it falls.
SLACK = 2.0
DOUBT = 3.0
FOLD_SHARE = 0.8  # a fold's head has fewer classes for a left-out one to resemble
DEVIATIONS_IN_DOUBT = 3.0  # what takes the prior's place for a method that has none
# However low one set of negatives puts the curve, no other set passes this many times a level.
MOST_EXCESS = 4.0
EXCESS_WHEN_AMPLE = 8.0
AMPLE_BACKGROUND = 600  # see `Negatives.worth`
# Unknown flows of a kind reach about this many times the median evidence of that kind.
TYPICAL_TO_THRESHOLD = 2.2
TYPICAL_QUANTILE = 0.25  # of the sources' medians: low, so that twins do not set it
LEAST_THRESHOLD = 1e-4
TIE_BREAK = 1e-6


def threshold_curve(samples: Sequence[Negatives], prior: Array | None) -> Array | None:
    """Return the curve, or None if there is neither a prior nor anything to measure on."""
    if prior is not None:
        prior = _raised_to_kind(prior, samples)
        samples = [_without_twins(sample, prior[USUAL]) for sample in samples]
    samples = [sample for sample in samples if len(sample.evidence) >= LEAST_NEGATIVES]
    enough = [_enough(sample, prior) for sample in samples if sample.likeness > 0]
    if not enough:
        return prior
    background_worth = sum(sample.worth for sample in samples if sample.is_background)
    excess = EXCESS_WHEN_AMPLE if background_worth > AMPLE_BACKGROUND else MOST_EXCESS
    tolerated = [sample.passed_by(excess * LEVELS) for sample in samples]
    curve = np.max([np.min(enough, axis=0), *tolerated], axis=0)
    if prior is not None:
        curve = np.minimum(curve, prior)
    needed = [_needed(sample, prior, background_worth) for sample in samples]
    return np.maximum.accumulate(np.max([curve, *needed], axis=0))


def _enough(sample: Negatives, prior: Array | None) -> Array:
    """Return a curve that these negatives show to be high enough."""
    # Near the level itself where the negatives are worth many flows, and far lower where not.
    curve = sample.passed_by(LEVELS**2 / (LEVELS + (1 - LEVELS) / sample.worth))
    doubt = 0.0 if sample.are_chosen else min(DOUBT / sample.source_count**2, 1.0)
    if prior is None:
        return np.asarray(curve + DEVIATIONS_IN_DOUBT * doubt * sample.evidence.std())
    lowered = curve.clip(min=LEAST_THRESHOLD) ** (1 - doubt) * prior**doubt
    return np.asarray(sample.likeness * lowered + (1 - sample.likeness) * prior)


def _needed(sample: Negatives, prior: Array | None, background_worth: float) -> Array:
    """Return a curve that these negatives show to be needed."""
    slack = SLACK / sample.source_count**2
    curve = sample.passed_by(LEVELS if sample.are_chosen else FOLD_SHARE * LEVELS + slack)
    highest = np.inf if prior is None else prior
    if sample.is_background:
        # A background that passes the prior, though the head has learned from it, holds a class.
        return np.asarray(np.minimum(curve, highest))
    if background_worth > (AMPLE_BACKGROUND if sample.are_chosen else 0):
        # Below the prior, a background stands for the unknown better than other classes do, and an
        # ample one better than made-up flows.
        return np.where(curve > highest, curve, -np.inf)
    return curve


def _raised_to_kind(prior: Array, samples: Sequence[Negatives]) -> Array:
    """Raise the prior where nearly all sources resemble each other, as pages of one site do."""
    lows = [
        np.quantile(sample.medians(), TYPICAL_QUANTILE)
        for sample in samples
        if len(sample.evidence)
    ]
    shortfall = TYPICAL_TO_THRESHOLD * max(lows, default=0) - prior[USUAL]
    return prior + max(shortfall, 0)


def _without_twins(sample: Negatives, threshold: float) -> Negatives:
    """Leave out sources most of whose flows pass: they are an enrolled class under another name.

    No threshold would tell them apart, and one that tried would silence every other class.
    """
    is_stranger = sample.medians() <= threshold
    return replace(
        sample, evidence=sample.evidence[is_stranger], sources=sample.sources[is_stranger]
    )


def chances_on(curve: Array, evidence: Array) -> Array:
    """Return the share of unknown traffic that shows this much evidence."""
    # Evidence that only equals a level's threshold has not passed it.
    steps = np.arange(len(curve)) * TIE_BREAK * np.abs(curve).clip(min=LEAST_THRESHOLD)
    return np.asarray(np.exp(np.interp(evidence, curve + steps, np.log(LEVELS))))
