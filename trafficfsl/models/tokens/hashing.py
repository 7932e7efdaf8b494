"""What all tokenisers share: a token's hash, and the scales on which sizes are rounded.

Saved models hold counts and weights by key, so no key may ever change.
"""

import math

import numpy as np

from trafficfsl.features.summary import UDP
from trafficfsl.kernels import Array, Int32s, kernel, unsigned, widen

MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)
SEEN_SLOTS = 16384  # more than twice the tokens that a flow can have
FULL_SEGMENT = 1200
SMALLEST_FULL_SEGMENT = 500
NEVER_FULL = 1 << 32
LARGEST_SIZE = 2**31 - 1
LONGEST_GAP = 1e6  # seconds

# A logarithm costs as much as the rest of a token, so those of common sizes are looked up.
FINEST_STEPS = 24  # in a doubling; every scale's steps divide it
FINEST_STEP_OF = (np.log2(np.arange(8192) + 1) * FINEST_STEPS).astype(np.int16)


@kernel
def key_of(kind: int, first: int, second: int) -> int:
    mixed = unsigned(kind + 1) * MIXERS[0]
    mixed = (mixed ^ unsigned(first)) * MIXERS[1]
    mixed = (mixed ^ mixed >> np.uint64(29) ^ unsigned(second)) * MIXERS[2]
    mixed = (mixed ^ mixed >> np.uint64(29)) * MIXERS[1]
    return widen(mixed >> np.uint64(32))


@kernel
def index_of(key: int, items: Array, first: int, end: int, seen: Int32s) -> int:
    """Find the key among the flow's tokens, from `first` to `end`, or claim `end` for it.

    `seen` holds an index plus 1 by key. Those of earlier flows count as free, so none is cleared.
    """
    slot = key & (SEEN_SLOTS - 1)
    while seen[unsigned(slot)] > first:
        index = widen(seen[unsigned(slot)]) - 1
        if items[unsigned(index)].key == key:
            return index
        slot = (slot + 1) & (SEEN_SLOTS - 1)
    seen[unsigned(slot)] = end + 1
    return end


@kernel
def clipped_size(size: int) -> int:
    return max(min(size, LARGEST_SIZE), -LARGEST_SIZE)


@kernel
def log_steps(size: int, steps: int) -> int:
    """Count `steps` for each doubling of a size, keeping its sign."""
    if abs(size) < len(FINEST_STEP_OF):
        finest = widen(FINEST_STEP_OF[unsigned(abs(size))])
    else:
        finest = int(math.log2(abs(size) + 1) * FINEST_STEPS)
    count = finest * steps // FINEST_STEPS
    return count if size > 0 else -count - 1


@kernel
def rough(size: int, steps: int) -> int:
    """Round to half as many steps as `log_steps`."""
    return log_steps(size, steps) // 2


@kernel
def log_gap(seconds: float) -> float:
    """Count the doublings of a gap in milliseconds."""
    return math.log2(min(np.float64(seconds), LONGEST_GAP) * 1000 + 1) if seconds > 0 else 0.0


@kernel
def has_times(gaps: Array) -> bool:
    for gap in gaps:  # noqa: SIM110
        if gap > 0:
            return True
    return False


@kernel
def full_segment(sizes: Int32s, protocol: int) -> int:
    """Return the size from which a packet is taken to be continued by the next."""
    if protocol == UDP:
        return NEVER_FULL
    largest = 0
    repeated = 0
    previous = 0
    for stored in sizes:
        size = widen(stored)
        largest = max(largest, abs(size))
        repeated = max(repeated, abs(size) * (size == previous))
        previous = size
    if repeated == largest and largest >= SMALLEST_FULL_SEGMENT:
        return min(largest, FULL_SEGMENT)
    return FULL_SEGMENT


@kernel
def continues_message(size: int, previous: int, full: int) -> bool:
    return size * previous > 0 and abs(previous) >= full
