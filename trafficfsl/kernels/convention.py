"""Numba's private calling convention, which `compiler` checks against each entry that it makes.

A function takes where to put its result, where to put an exception, and then its arguments,
flattened into words. It returns 0 if all went well.
"""

import ctypes
from collections.abc import Iterable
from typing import Any

POINTER = "ptr"
INTEGER = "i64"
STATUS = "i32"
LEADING_WORDS = (POINTER, POINTER)
# Owner, parent, item count, item size, data, shape and stride.
ARRAY_WORDS = (POINTER, POINTER, INTEGER, INTEGER, POINTER, INTEGER, INTEGER)
# In NumPy's C interface, an array's first field after the object's header points to its data.
DATA_POINTER_OFFSET = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


class ConventionError(Exception):
    """This Numba does not call functions in the way that `words_of` assumes."""


def flat_types(kinds: Iterable[Any]) -> list[Any]:
    """Return the dtype of each array among these parameters and their fields; None for an int."""
    found: list[Any] = []
    for kind in kinds:
        if kind is int:
            found.append(None)
        elif hasattr(kind, "__metadata__"):
            found.append(kind.__metadata__[0])
        else:
            found += flat_types(kind.__annotations__.values())
    return found


def word_types(kinds: Iterable[Any]) -> list[str]:
    """Return the LLVM type of each word of these parameters."""
    groups = ((INTEGER,) if dtype is None else ARRAY_WORDS for dtype in flat_types(kinds))
    return [word for group in groups for word in group]


def words_of(dtypes: list[Any], values: Iterable[Any]) -> list[int]:
    """Flatten arguments into words. Raises `TypeError` if an array is not of its stated type."""
    words: list[int] = []
    for dtype, value in zip(dtypes, _flat(values), strict=True):
        if dtype is None:
            words.append(int(value))
            continue
        has_type = value.dtype is dtype or value.dtype == dtype
        # `strides` is cheaper to ask than `flags`, and settles all but empty arrays.
        width = dtype.itemsize
        is_flat = value.strides == (width,) or (value.ndim == 1 and value.size <= 1)
        if not (has_type and is_flat):
            raise TypeError(f"expected a flat array of {dtype}, not {value.dtype}")
        count = len(value)
        # `value.ctypes.data` takes several times as long, and there are many small calls.
        address = _word_at(id(value) + DATA_POINTER_OFFSET).value
        words += (0, 0, count, width, address, count, width)
    return words


def _flat(values: Iterable[Any]) -> list[Any]:
    found: list[Any] = []
    for value in values:
        if isinstance(value, tuple):
            found += _flat(value)
        else:
            found.append(value)
    return found
