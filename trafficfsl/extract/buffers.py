"""Large arrays that start at a cache line, so that each record lies in as few as it can."""

import weakref
from typing import Any

import numpy as np

from trafficfsl.kernels import Array

CACHE_LINE_BYTES = 64
HUGE_PAGE_BYTES = 2 << 20  # a table in one such page is found without a walk of the page table
HEADROOM = 1.25  # so that a slightly larger need does not take a new buffer


def aligned_zeros(count: int, dtype: Any) -> Array:
    size = count * np.dtype(dtype).itemsize
    alignment = HUGE_PAGE_BYTES if size >= HUGE_PAGE_BYTES else CACHE_LINE_BYTES
    room = np.zeros(size + alignment, np.uint8)
    start = -room.ctypes.data % alignment
    aligned: Array = room[start : start + size].view(dtype)
    return aligned


class BufferPool:
    """Uses an array again once nothing refers to it. Fresh memory is slow to touch."""

    def __init__(self) -> None:
        self._free: list[Array] = []

    def take(self, count: int, dtype: Any) -> Array:
        """Return an array of undefined content. One thread may take, and any may let go."""
        size = count * np.dtype(dtype).itemsize
        buffer = self._free.pop() if self._free else None
        if buffer is None or len(buffer) < size:
            buffer = aligned_zeros(int(size * HEADROOM), np.uint8)
        # Through a memoryview, so that slices keep this array alive, and not just the buffer.
        lent: Array = np.frombuffer(buffer.data, dtype, count)
        weakref.finalize(lent, self._free.append, buffer).atexit = False
        return lent
