"""Compiled loops: written for Numba, cached as machine code, and run without importing Numba.

Importing Numba and warming its own cache takes longer than extracting a gigabyte. Kernels
therefore allocate nothing, return no array and touch no Python object, so that their machine
code stands alone.
"""

from trafficfsl.kernels.calling import entry, kernel
from trafficfsl.kernels.types import Array, Bytes, Floats, Int8s, Int32s, Int64s, Record

__all__ = ["Array", "Bytes", "Floats", "Int8s", "Int32s", "Int64s", "Record", "entry", "kernel"]
