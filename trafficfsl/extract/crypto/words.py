"""Arithmetic on 32-bit words."""

from typing import Any

import numpy as np

from trafficfsl.kernels import kernel, widen


@kernel
def word(value: Any) -> Any:
    """Keep the low 32 bits."""
    return np.uint32(widen(value))


@kernel
def rotate_right(value: Any, bits: int) -> Any:
    return word(word(value) >> word(bits) | word(value) << word(32 - bits))


@kernel
def rotate_left(value: Any, bits: int) -> Any:
    return rotate_right(value, 32 - bits)
