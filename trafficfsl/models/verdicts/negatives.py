"""The kinds of held-out flow that were of none of a head's classes, and how far each is trusted."""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.held_out import HeldOutScores, Role
from trafficfsl.models.verdicts.tails import USUAL_SHARE, Logistic

LEAST_NEGATIVES = 10  # fewer show nothing
HALF_TRUSTED_CLASSES = 9
TAIL_SHARE = 0.04
HALF_TRUSTED_FLOWS = 10
# No background holds all that a network will carry, and base classes were not even meant to.
MOST_TRUST = {Role.OTHER_CLASS: 1.0, Role.BACKGROUND: 0.8, Role.BASE_CLASS: 0.55}
UNAIDED = {Role.BACKGROUND: Role.BACKGROUND_UNAIDED, Role.BASE_CLASS: Role.BASE_UNAIDED}
# How like the enrolled traffic a background is, by the prior's widths that it falls short of it.
# Base classes fall further short, since the weights have learned what those have in common.
LIKENESS_BY_SHORTFALL = {
    Role.BACKGROUND: Logistic(centre=1.6, width=0.3),
    Role.BASE_CLASS: Logistic(centre=2.6, width=0.3),
}


class Negatives(NamedTuple):
    role: Role
    evidence: Array
    sources: Array
    trust: float  # from 0 to 1: how far they stand for unknown traffic

    @property
    def reach(self) -> float:
        return float(np.quantile(self.evidence, 1 - USUAL_SHARE))

    @property
    def width(self) -> float:
        """That of a logistic tail like theirs: how far the highest of them lie past the next."""
        start = np.quantile(self.evidence, 1 - TAIL_SHARE)
        return float(np.mean(self.evidence[self.evidence >= start] - start))


def negatives_of(held: HeldOutScores, built_in: Logistic | None) -> list[Negatives]:
    found = []
    for role, most_trust in MOST_TRUST.items():
        scores = held.of(role)
        source_count = len(np.unique(scores.sources))
        if len(scores) < LEAST_NEGATIVES or source_count < 2:
            continue
        if role == Role.OTHER_CLASS:
            fairness = 1 / (1 + (HALF_TRUSTED_CLASSES / source_count) ** 2)
        else:
            fairness = _likeness(held, role, built_in)
        trust = most_trust * fairness * len(scores) / (len(scores) + HALF_TRUSTED_FLOWS)
        found.append(Negatives(role, scores.evidence, scores.sources, trust))
    return found


def _likeness(held: HeldOutScores, role: Role, built_in: Logistic | None) -> float:
    """Return 1 for a background of the enrolled traffic's kind, and 0 for one of another kind.

    Devices' flows resemble no phone app, whether the head has learned from them or not. So they
    cannot show that it has learned to turn other apps away. Without a prior, there is no telling.
    """
    if built_in is None:
        return 0.0
    unaided = held.of(UNAIDED[role]).evidence
    shortfall = (built_in.reach - np.quantile(unaided, 1 - USUAL_SHARE)) / built_in.width
    return float(LIKENESS_BY_SHORTFALL[role].above(shortfall))
