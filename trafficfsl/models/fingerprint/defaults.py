"""How the method starts, and how it stays where there is too little to learn from."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.fingerprint.tokens import CELL_SHAPE, POSITION_BINS, Kind
from trafficfsl.models.fingerprint.vectors import RARITY_BINS, SPREAD_BINS

RIDGE, LEAST_RIDGE = 0.25, 0.05
SCORE_UNIT = 0.15  # scores below this are noise; above it, their ratios count
LEAST_FLOWS_TO_COUNT = 200
LEAST_FLOWS_TO_LEARN, LEAST_CLASSES_TO_LEARN, LEAST_FLOWS_A_CLASS = 1000, 8, 15
# Shots, sharpness, threshold and pooled threshold.
PRIOR = np.array([[1, 4.0, 0.03, 0.03], [5, 4.0, 0.09, 0.12], [50, 3.6, 0.25, 0.40]])
# Chosen on validation classes: bursts tell more than messages, and a flow's start than its end.
MESSAGE_WEIGHT, POSITION_DECAY, RARITY_POWER = 0.5, 1.5, 0.7


def by_cell(will_learn: bool = False) -> Array:
    """Only bursts fade with position unless training follows, since some traffic tells late."""
    weights = np.ones(CELL_SHAPE, np.float32)
    weights[[kind for kind in Kind if "MESSAGE" in kind.name]] = MESSAGE_WEIGHT
    fading = [kind for kind in Kind if will_learn or "BURST" in kind.name]
    weights[fading] *= (1 + np.arange(POSITION_BINS) / 4)[:, None, None] ** -POSITION_DECAY
    return weights


def by_commonness() -> Array:
    """Like the inverse document frequency of text search, but flatter."""
    rarity = np.arange(1, RARITY_BINS + 1, dtype=np.float32) ** RARITY_POWER
    return np.tile(rarity[:, None], (len(Kind), 1, SPREAD_BINS))
