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
AXES_A_GRID = 3
BOX_WIDTH = 2.0  # in standard deviations
FLOWS_A_WIDE_BOX = 5
FINEST_BOX = 1 / 64
LEAST_VARIANCE = 1e-3
LEAST_F_RATIO = 0.05
FARTHEST_BOX = 1000.0  # keeps a box's number in an integer, whatever a feature holds
BOX_BITS = 16


class Grids(NamedTuple):
    """Each has an item for each axis of each grid. A box there is value * scale + offset."""

    features: Int32s
    scales: Floats
    offsets: Floats


def no_grids() -> Grids:
    return Grids(np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, np.float32))


def f_ratios_of(features: Array, labels: Array) -> Array:
    """Return each feature's variance between classes over that within them."""
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), features.shape[1]))
    np.add.at(sums, labels, features)
    deviations = features - (sums / counts.clip(min=1)[:, None])[labels]
    total = features.var(axis=0, dtype=np.float64) * len(labels) / max(len(labels) - 1, 1)
    # One more flow that varies as all do, since a few may agree by chance.
    freedom = len(labels) - np.count_nonzero(counts) + 1
    within = (np.square(deviations).sum(axis=0) + total) / freedom
    return np.asarray((total / within.clip(min=1e-12) - 1).clip(min=0) + LEAST_F_RATIO)


def finest_box(flows_a_class: float) -> float:
    """Return the narrowest box beside the widest. More flows can fill finer ones."""
    return float(np.clip((FLOWS_A_WIDE_BOX / max(flows_a_class, 1)) ** 1.5, FINEST_BOX, 1))


def draw_grids(features: Array, f_ratios: Array, count: int, finest: float, seed: int) -> Grids:
    """Lay grids over (flows, 128), giving each feature that varies axes by its F-ratio."""
    variance = features.var(axis=0, dtype=np.float64)
    cumulative = np.cumsum(f_ratios * (variance > 1e-6))
    if count == 0 or cumulative[-1] == 0:
        return no_grids()
    random = np.random.default_rng(seed)
    axes = count * AXES_A_GRID
    evenly = (random.permutation(axes) + 0.5) / axes
    chosen = np.searchsorted(cumulative, evenly * cumulative[-1])
    widths = BOX_WIDTH * finest ** np.linspace(0, 1, count).repeat(AXES_A_GRID)
    scales = 1 / (widths * np.sqrt(variance[chosen] + LEAST_VARIANCE))
    offsets = random.random(axes) - features.mean(axis=0, dtype=np.float64)[chosen] * scales
    return Grids(chosen.astype(np.int32), scales.astype(np.float32), offsets.astype(np.float32))


def boxes_of(features: Array, grids: Grids) -> Vectors:
    count = len(grids.features) // AXES_A_GRID
    keys = np.empty(len(features) * count, np.uint32)
    _find_boxes(np.ascontiguousarray(features).reshape(-1), features.shape[1], grids, keys)
    values = np.full(len(keys), max(count, 1) ** -0.5, np.float32)
    return Vectors(np.arange(len(features) + 1) * count, keys, values)


@entry
def _find_boxes(features: Floats, width: int, grids: Grids, keys: Keys) -> int:
    count = len(grids.features) // AXES_A_GRID
    for flow in range(len(features) // width):
        own = features[flow * width : (flow + 1) * width]
        for grid in range(count):
            box = 0
            for axis in range(AXES_A_GRID):
                at = unsigned(grid * AXES_A_GRID + axis)
                place = own[unsigned(grids.features[at])] * grids.scales[at] + grids.offsets[at]
                clipped = max(min(place, FARTHEST_BOX), -FARTHEST_BOX)
                box = (box << BOX_BITS) + int(clipped + FARTHEST_BOX)
            keys[unsigned(flow * count + grid)] = key_of(KIND, grid, box)
    return 0
