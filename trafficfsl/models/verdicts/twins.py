"""Finds base classes that a user has enrolled again under another name."""

import numpy as np

from trafficfsl.models.verdicts.held_out import HeldOutScores, Role

OTHERS_QUANTILE = 0.98
LEAST_PASSING = 0.4  # of a twin's flows


def base_twins(held: HeldOutScores, measure: int) -> dict[int, int]:
    """Return the enrolled class of each such base class, by its label in the background.

    Left out, a twin stands far above the other base classes. Kept as a negative, it holds the
    enrolled class's own flows below it.
    """
    base = held.of(Role.BASE_CLASS)
    own_evidence = dict(held.of(Role.KNOWN).by_label(measure))
    twins = {}
    for label, evidence in base.by_label(measure):
        is_own = base.labels == label
        enrolled = int(np.bincount(base.nearest[is_own]).argmax())
        if is_own.all() or enrolled not in own_evidence:
            continue
        others = np.quantile(base.evidence[~is_own, measure], OTHERS_QUANTILE)
        bar = max(others, np.quantile(own_evidence[enrolled], 1 - LEAST_PASSING))
        if np.mean((evidence > bar) & (base.nearest[is_own] == enrolled)) >= LEAST_PASSING:
            twins[label] = enrolled
    return twins
