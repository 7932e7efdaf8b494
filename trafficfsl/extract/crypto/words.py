"""Arithmetic on 32-bit words."""

from typing import Any

import numpy as np

from trafficfsl.extract.wire import write_byte
from trafficfsl.kernels import Bytes, kernel, widen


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


@kernel
def write_word(value: Any, data: Bytes, at: int) -> None:
    for index in range(4):
        write_byte(widen(value) >> 24 - 8 * index, data, at + index)
