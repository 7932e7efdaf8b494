"""A number for each flow's content: an order that owes nothing to how the flows came."""

import numpy as np

from trafficfsl.kernels import Array, Int32s, Int64s, entry, kernel, unsigned, widen
from trafficfsl.models.data.flows import Flows

MIXER = np.uint64(0x9E3779B97F4A7C15)
LOW_HALF = 2**32 - 1


def digests_of(flows: Flows, with_gaps: bool = True) -> Array:
    """Only flows with the same sizes and gaps, in the same order, get the same number."""
    digests = np.empty(len(flows), np.int64)
    gaps = flows.gaps if with_gaps else np.zeros_like(flows.gaps)
    _digest(flows.offsets, flows.sizes, gaps.view(np.int32), digests)
    return digests.view(np.uint64)


@entry
def _digest(offsets: Int64s, sizes: Int32s, gap_bits: Int32s, digests: Int64s) -> int:
    for flow in range(len(digests)):
        total = unsigned(0)
        for at in range(offsets[flow], offsets[flow + 1]):
            placed_size = (at - offsets[flow]) << 32 | widen(sizes[at]) & LOW_HALF
            total += mixed(unsigned(placed_size), unsigned(widen(gap_bits[at]) & LOW_HALF))
        digests[flow] = widen(total)
    return 0


@kernel
def mixed(first: Array, second: Array) -> Array:
    """Hash two unsigned numbers into one. Python may call this too, with arrays of them."""
    return _scrambled(_scrambled(first) ^ second)


@kernel
def _scrambled(value: Array) -> Array:
    value = value * MIXER
    scrambled: Array = (value ^ value >> np.uint64(29)) * MIXER
    return scrambled
