"""Compiled loops, which run in one of three modes from the same source (see `dispatch`).

Importing Numba and warming its own cache takes longer than extracting a gigabyte. Kernels
therefore allocate nothing, return no array and touch no Python object, so that their machine
code stands alone. They index, slice and iterate over arrays, and call no method of one.
"""

from trafficfsl.kernels.dispatch import entry
from trafficfsl.kernels.language import (
    Array,
    Bytes,
    Floats,
    Int8s,
    Int32s,
    Int64s,
    Record,
    kernel,
    outlined_kernel,
    unsigned,
    widen,
)

__all__ = [
    "Array",
    "Bytes",
    "Floats",
    "Int8s",
    "Int32s",
    "Int64s",
    "Record",
    "entry",
    "kernel",
    "outlined_kernel",
    "unsigned",
    "widen",
]
