"""What evidence unknown traffic is taken to show: a prior, moved down to trusted negatives.

The *reach* of some flows is the evidence that the usual share of them pass.
"""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role
from trafficfsl.models.verdicts.negatives import Negatives
from trafficfsl.models.verdicts.tails import Logistic

# Beside a background, unknown flows reach so many of the prior's widths past the weakest known
# flows, or past the usual made-up flow of a kind.
WEAKEST_KNOWN = 0.2
WIDTHS_PAST_KNOWN = 2.3
WIDTHS_PAST_MADE_UP = 5.0
STRONGEST_KNOWN = 0.9
# The margin for what a background lacks is at most so many widths, and this share of known flows.
WIDTHS_LACKING = 2.5
SPARED_KNOWN = 0.25

# For a method with no prior, in standard deviations of its negatives.
WIDTH = 0.4
MARGIN = 1.3  # past their reach, as far as they are not trusted
LEAST_DEVIATION = 1e-6
RELATIVES_GAP = 1.0


class Prior(NamedTuple):
    """What a method knows before any flow is held out."""

    unknown: Logistic  # the tail of unknown flows' evidence
    relatives_gap: Array | float  # for each class, or for all; see `relatives`
    sharpness: float | None = None
    independence: float = 0  # from 0 to 1: how little the evidence rests on the best logit


def lowered(prior: Prior, held: HeldOutScores, negatives: list[Negatives]) -> Prior:
    """Move the prior towards each kind of negative, as far as it is trusted."""
    known = held.of(Role.KNOWN).evidence
    width = float(prior.unknown.width)
    untrusted = prior.unknown.reach
    if any(sample.role == Role.BACKGROUND for sample in negatives):
        untrusted = min(untrusted, _reach_beside_background(held, width))
    reaches = [untrusted]
    widths = [width]
    for sample in negatives:
        start = untrusted
        goal = sample.reach
        if sample.role == Role.OTHER_CLASS and len(known):
            # A class that was not among them may come as near as the known flows themselves.
            start = float(np.quantile(known, STRONGEST_KNOWN))
        elif len(known):
            # What a background lacks reaches further. Allow for that if it costs few known flows.
            goal = np.clip(np.quantile(known, SPARED_KNOWN), goal, goal + WIDTHS_LACKING * width)
        reaches.append(start + sample.trust * (goal - start))
        widths.append(width + sample.trust * (sample.width - width))
    return prior._replace(unknown=Logistic.reaching(min(reaches), min(widths)))


def _reach_beside_background(held: HeldOutScores, width: float) -> float:
    """A background of any kind takes from the evidence all that is common there.

    What unknown flows can still share with a class shows in the class's own odd flows, and in the
    made-up ones.
    """
    known = held.of(Role.KNOWN)
    made_up = held.of(Role.MADE_UP)
    reaches = [
        np.median(made_up.evidence[rows]) + WIDTHS_PAST_MADE_UP * width
        for _, rows in made_up.rows_by_label()
    ]
    if len(known):
        reaches.append(np.quantile(known.evidence, WEAKEST_KNOWN) + WIDTHS_PAST_KNOWN * width)
    return float(max(reaches, default=np.inf))


def from_negatives(negatives: list[Negatives]) -> Prior | None:
    """Return a prior well above the negatives, for a method that has none of its own."""
    # Base classes may be of any kind, and were not chosen to stand for the unknown.
    chosen = [sample for sample in negatives if sample.role != Role.BASE_CLASS]
    if not chosen:
        return None
    evidence = np.concatenate([sample.evidence for sample in chosen], dtype=np.float64)
    deviation = max(evidence.std(), LEAST_DEVIATION)
    reach = max(sample.reach + (1 - sample.trust) * MARGIN * deviation for sample in chosen)
    return Prior(Logistic.reaching(reach, WIDTH * deviation), RELATIVES_GAP)
