"""Sixteen numbers, one for each class of a block: a cache line, and one vector operation."""

from typing import Annotated

import numpy as np

from trafficfsl.kernels import Array

LANE_COUNT = 16
LANES = np.dtype([("lane", "f4", LANE_COUNT)])
Lanes = Annotated[Array, LANES]


def zero_lanes(count: int) -> Array:
    """Return records that each lie within one cache line."""
    memory = np.zeros((count + 1) * LANES.itemsize, np.uint8)
    start = -memory.ctypes.data % LANES.itemsize
    return memory[start : start + count * LANES.itemsize].view(LANES)
