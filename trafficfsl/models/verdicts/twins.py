"""Finds base classes that a user has enrolled again under another name."""

import numpy as np

from trafficfsl.models.verdicts.held_out import HeldOutScores, Role

OTHERS_QUANTILE = 0.98
LEAST_PASSING = 0.4  # of a twin's flows


def base_twins(held: HeldOutScores) -> dict[int, int]:
    """Return the enrolled class of each such base class, by its label in the background.

    Left out, a twin stands far above the other base classes. Kept as a negative, it holds the
    enrolled class's own flows below it.
    """
    base = held.of(Role.BASE_CLASS)
    known = held.of(Role.KNOWN)
    known_rows = dict(known.rows_by_label())
    twins = {}
    for label, rows in base.rows_by_label():
        enrolled = int(np.bincount(base.nearest[rows]).argmax())
        if len(rows) == len(base) or enrolled not in known_rows:
            continue
        others = np.quantile(np.delete(base.evidence, rows), OTHERS_QUANTILE)
        own = np.quantile(known.evidence[known_rows[enrolled]], 1 - LEAST_PASSING)
        passes = (base.evidence[rows] > max(others, own)) & (base.nearest[rows] == enrolled)
        if passes.mean() >= LEAST_PASSING:
            twins[label] = enrolled
    return twins
