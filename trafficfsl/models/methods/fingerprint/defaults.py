"""How the method starts, and how it stays where there is too little to learn from."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.methods.fingerprint.vectors import RARITY_BINS, SPREAD_BINS
from trafficfsl.models.tokens.exchanges import CELL_SHAPE, Kind

RIDGE = 0.1
SCORE_UNIT = 0.15  # scores below this are noise; above it, their ratios count

COARSE = (
    Kind.PACKET_ROUGH,
    Kind.PACKET_GAP,
    Kind.MESSAGE_ROUGH_AT,
    Kind.BURST_ROUGH_AT,
    Kind.BURST_GAP_AT,
    Kind.TOTALS,
)
COARSE_WEIGHT = 0.6
SMALLEST_WEIGHT = 1.5

# The shares of the chosen aspects, before the enrolled flows have a say. A short flow is little
# more than its opening. In a long one, what the client asks for repeats best.
SHORT_FLOW_SHARES = np.array([1, 0.02, 0.005, 0.01, 0.01, 0.03])
LONG_FLOW_SHARES = np.array([0.15, 1, 0.2, 0.3, 0.3, 0.2])
HALFWAY_PACKETS = 40


def by_cell() -> Array:
    weights = np.ones(CELL_SHAPE, np.float32)
    weights[list(COARSE)] = COARSE_WEIGHT
    weights[Kind.SMALLEST] = SMALLEST_WEIGHT
    return weights


def by_rarity() -> Array:
    """The inverse document frequency of text search."""
    return np.arange(1, RARITY_BINS + 1, dtype=np.float32)


def by_commonness() -> Array:
    return np.tile(by_rarity()[:, None], (len(Kind), 1, SPREAD_BINS))


def usual_length(packets: Array) -> float:
    """Return the geometric mean of flows' lengths, which a few downloads do not move."""
    return float(np.exp(np.log(packets.clip(min=1)).mean()))


def shares_for(packets: Array) -> Array:
    """Return the starting shares for flows of these lengths."""
    longness = 1 / (1 + (HALFWAY_PACKETS / usual_length(packets)) ** 2)
    return blended(SHORT_FLOW_SHARES, LONG_FLOW_SHARES, longness)


def blended(first: Array, second: Array, weight: float) -> Array:
    """Return the shares that lie `weight` of the way from the first to the second."""
    shares = first ** (1 - weight) * second**weight
    return np.asarray(shares / shares.sum())
