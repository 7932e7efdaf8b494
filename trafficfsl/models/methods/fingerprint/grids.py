"""Tokens of a flow's statistics: the boxes in which it falls, on random grids over a few each.

The share of boxes that two flows have in common falls with their distance, as a Laplacian kernel
does (Rahimi and Recht, NIPS 2007). Unlike that kernel, its cost is the same for any enrolment.
"""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, entry, unsigned
from trafficfsl.models.methods.fingerprint.vectors import Keys, Vectors
from trafficfsl.models.tokens.hashing import key_of

KIND = 200  # of the keys
MOST_GRIDS = 256
AXES = 3  # of a grid
BOX_WIDTH = 2.0  # in standard deviations
FLOWS_A_WIDE_BOX = 5
FINEST_BOX = 1 / 64
LEAST_VARIANCE = 1e-3
LEAST_MERIT = 0.05
FARTHEST_BOX = 1000.0  # keeps a box's number in an integer, whatever a feature holds
BOX_BITS = 16


class Grids(NamedTuple):
    """Each has AXES items for each grid. A value's box on an axis is value * scale + offset."""

    features: Int32s
    scales: Floats
    offsets: Floats


def no_grids() -> Grids:
    return Grids(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, np.float32))


def merit_of(features: Array, labels: Array) -> Array:
    """Return each feature's variance between classes over that within them."""
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), features.shape[1]))
    np.add.at(sums, labels, features)
    deviations = features - (sums / counts.clip(min=1)[:, None])[labels]
    total = features.var(axis=0, dtype=np.float64) * len(labels) / max(len(labels) - 1, 1)
    # One more flow that varies as all do, since a few may agree by chance.
    freedom = len(labels) - np.count_nonzero(counts) + 1
    within = (np.square(deviations).sum(axis=0) + total) / freedom
    return np.asarray((total / within.clip(min=1e-12) - 1).clip(min=0) + LEAST_MERIT)


def finest_box(flows_a_class: float) -> float:
    """Return the narrowest box beside the widest. More flows can fill finer ones."""
    return float(np.clip((FLOWS_A_WIDE_BOX / max(flows_a_class, 1)) ** 1.5, FINEST_BOX, 1))


def draw_grids(features: Array, merit: Array, count: int, finest: float, seed: int) -> Grids:
    """Lay grids over (flows, 128), giving each feature that varies axes in proportion to merit."""
    variance = features.var(axis=0, dtype=np.float64)
    chances = np.cumsum(merit * (variance > 1e-6))
    if count == 0 or chances[-1] == 0:
        return no_grids()
    random = np.random.default_rng(seed)
    axes = count * AXES
    evenly = (random.permutation(axes) + 0.5) / axes
    chosen = np.searchsorted(chances, evenly * chances[-1])
    widths = BOX_WIDTH * finest ** np.linspace(0, 1, count).repeat(AXES)
    scales = 1 / (widths * np.sqrt(variance[chosen] + LEAST_VARIANCE))
    offsets = random.random(axes) - features.mean(axis=0, dtype=np.float64)[chosen] * scales
    return Grids(chosen.astype(np.int32), scales.astype(np.float32), offsets.astype(np.float32))


def boxes_of(features: Array, grids: Grids) -> Vectors:
    count = len(grids.features) // AXES
    keys = np.empty(len(features) * count, np.uint32)
    _find_boxes(np.ascontiguousarray(features).reshape(-1), features.shape[1], grids, keys)
    values = np.full(len(keys), max(count, 1) ** -0.5, np.float32)
    return Vectors(np.arange(len(features) + 1) * count, keys, values)


@entry
def _find_boxes(features: Floats, width: int, grids: Grids, keys: Keys) -> int:
    count = len(grids.features) // AXES
    for flow in range(len(features) // width):
        own = features[flow * width : (flow + 1) * width]
        for grid in range(count):
            box = 0
            for axis in range(AXES):
                at = unsigned(grid * AXES + axis)
                place = own[unsigned(grids.features[at])] * grids.scales[at] + grids.offsets[at]
                within_reach = max(min(place, FARTHEST_BOX), -FARTHEST_BOX)
                box = (box << BOX_BITS) + int(within_reach + FARTHEST_BOX)
            keys[unsigned(flow * count + grid)] = key_of(KIND, grid, box)
    return 0
