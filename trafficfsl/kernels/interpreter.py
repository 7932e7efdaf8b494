"""Kernels as plain Python, which a debugger can step through.

NumPy's own scalars would not do: a byte plus 300 is an error there, and a record has no attributes.
So arrays are wrapped to act as in Numba, where integers widen when read and wrap when stored.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from trafficfsl.kernels.language import Array, Kernel


def interpreted(function: Kernel) -> Kernel:
    def run(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):  # hashes overflow by design
            return function(*map(_wrap, arguments))

    return run


def _wrap(value: Any) -> Any:
    if isinstance(value, tuple):
        return type(value)(*map(_wrap, value))
    return KernelArray(value) if isinstance(value, np.ndarray) else int(value)


class KernelArray:
    def __init__(self, array: Array) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return self._array

    def __repr__(self) -> str:
        return repr(self._array)

    def __getitem__(self, index: Any) -> Any:
        value = self._array[index]
        if isinstance(value, np.ndarray):
            return KernelArray(value)
        if isinstance(value, np.void):
            return KernelRecord(self._array[index:][:1])
        if isinstance(value, np.bool_):
            return bool(value)
        is_narrow = isinstance(value, np.integer) and value.itemsize < 8
        return np.int64(value) if is_narrow else value

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index] = np.asarray(value).astype(self._array.dtype)


class KernelRecord:
    _row: Array  # an array of this one record

    def __init__(self, row: Array) -> None:
        object.__setattr__(self, "_row", row)

    def __repr__(self) -> str:
        return repr({name: self[name] for name in self._row.dtype.names or ()})

    def __getitem__(self, name: str) -> Any:
        return KernelArray(self._row[name])[0]

    def __setitem__(self, name: str, value: Any) -> None:
        KernelArray(self._row[name])[0] = value

    def __getattr__(self, name: str) -> Any:
        if name not in (self._row.dtype.names or ()):
            raise AttributeError(name)
        return self[name]

    __setattr__ = __setitem__

    def as_bytes(self) -> Array:
        return self._row.view(np.uint8)
