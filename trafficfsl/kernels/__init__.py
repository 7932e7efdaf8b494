"""Compiled loops, which run in one of three modes from the same source (see `modes`).

Importing Numba and warming its own cache takes longer than extracting a gigabyte. Kernels
therefore allocate nothing, return no array and touch no Python object, so that their machine
code stands alone. They index, slice and iterate over arrays, and call no method of one.
"""

from trafficfsl.kernels.calling import entry
from trafficfsl.kernels.casts import unsigned, widen
from trafficfsl.kernels.marking import kernel, outlined_kernel
from trafficfsl.kernels.types import Array, Bytes, Floats, Int8s, Int32s, Int64s, Record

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
