"""A number for each flow's content: an order that owes nothing to how the flows came."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows

FLOWS_AT_ONCE = 4096
MIXER = np.uint64(0x9E3779B97F4A7C15)


def digests_of(flows: Flows) -> Array:
    """Only flows with the same sizes and gaps, in the same order, get the same number."""
    digests = np.empty(len(flows), np.uint64)
    for start in range(0, len(flows), FLOWS_AT_ONCE):
        offsets = flows.offsets[start : start + FLOWS_AT_ONCE + 1]
        packets = slice(offsets[0], offsets[-1])
        positions = np.arange(offsets[0], offsets[-1]) - offsets[:-1].repeat(np.diff(offsets))
        placed = positions.astype(np.uint64) << np.uint64(32) | flows.sizes[packets].view(np.uint32)
        mixed = _mixed(_mixed(placed) ^ flows.gaps[packets].view(np.uint32))
        totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mixed)])
        digests[start : start + FLOWS_AT_ONCE] = np.diff(totals[offsets - offsets[0]])
    return digests


def _mixed(values: Array) -> Array:
    values = values * MIXER
    return np.asarray((values ^ values >> np.uint64(29)) * MIXER)
