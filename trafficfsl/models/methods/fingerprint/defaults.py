"""How the method starts, and how it stays where there is too little to learn from."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.methods.fingerprint.tokens import CELL_SHAPE, Kind
from trafficfsl.models.methods.fingerprint.vectors import RARITY_BINS, SPREAD_BINS

RIDGE, LEAST_RIDGE = 0.25, 0.05
SCORE_UNIT = 0.15  # scores below this are noise; above it, their ratios count
LEAST_FLOWS_TO_COUNT = 200
LEAST_FLOWS_TO_LEARN, LEAST_CLASSES_TO_LEARN, LEAST_FLOWS_A_CLASS = 1000, 8, 15
# Shots, sharpness, threshold and pooled threshold.
PRIOR = np.array([[1, 4.0, 0.03, 0.03], [5, 4.0, 0.09, 0.12], [50, 3.6, 0.25, 0.40]])
COARSE = (
    *(Kind.PACKET_ROUGH, Kind.PACKET_GAP, Kind.MESSAGE_ROUGH_AT, Kind.BURST_ROUGH_AT),
    *(Kind.BURST_GAP_AT, Kind.TOTALS),
)
COARSE_WEIGHT = 0.6


def by_cell() -> Array:
    weights = np.ones(CELL_SHAPE, np.float32)
    weights[list(COARSE)] = COARSE_WEIGHT
    return weights


def by_commonness() -> Array:
    """The inverse document frequency of text search."""
    rarity = np.arange(1, RARITY_BINS + 1, dtype=np.float32)
    return np.tile(rarity[:, None], (len(Kind), 1, SPREAD_BINS))
