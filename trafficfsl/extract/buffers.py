"""Large arrays that are used again once nothing refers to them. Fresh memory is slow to touch."""

import weakref
from typing import Any

import numpy as np

from trafficfsl.kernels import Array

HEADROOM = 1.25  # so that a slightly larger need does not take a new buffer


class BufferPool:
    def __init__(self) -> None:
        self._free: list[Array] = []

    def take(self, count: int, dtype: Any) -> Array:
        """Return an array of undefined content. One thread may take, and any may let go."""
        size = count * np.dtype(dtype).itemsize
        buffer = self._free.pop() if self._free else None
        if buffer is None or len(buffer) < size:
            buffer = np.empty(int(size * HEADROOM), np.uint8)
        # Through a memoryview, so that slices keep this array alive, and not just the buffer.
        lent: Array = np.frombuffer(buffer.data, dtype, count)
        weakref.finalize(lent, self._free.append, buffer).atexit = False
        return lent
