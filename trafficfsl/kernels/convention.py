"""Numba's private calling convention, which `compiling` checks against each entry that it makes.

A function takes where to put its result, where to put an exception, and then its arguments,
flattened into words. It returns 0 if all went well.
"""

import weakref
from collections.abc import Iterator, Sequence
from typing import Any

POINTER = "ptr"
INTEGER = "i64"
STATUS = "i32"
LEADING_WORDS = (POINTER, POINTER)
# Owner, parent, item count, item size, data, shape and stride.
ARRAY_WORDS = (POINTER, POINTER, INTEGER, INTEGER, POINTER, INTEGER, INTEGER)

# By the array's id, for as long as it lives: most are passed again with every chunk.
_known_arrays: dict[int, tuple[tuple[int, ...], object]] = {}


class ConventionError(Exception):
    """This Numba does not call functions in the way that `words_of` assumes."""


def word_types(kinds: Sequence[Any]) -> Iterator[str]:
    """Yield the LLVM type of each word of these parameters."""
    for kind in kinds:
        if kind is int:
            yield INTEGER
        elif hasattr(kind, "__metadata__"):
            yield from ARRAY_WORDS
        else:
            yield from word_types(list(kind.__annotations__.values()))


def words_of(kinds: Any, values: Any) -> list[int]:
    """Flatten arguments into words. Raises `TypeError` if an array is not of its stated type."""
    words: list[int] = []
    for kind, value in zip(kinds, values, strict=True):
        if kind is int:
            words.append(int(value))
        elif isinstance(value, tuple):
            words += words_of(kind.__annotations__.values(), value)
        elif known := _known_arrays.get(id(value)):
            words += known[0]
        else:
            words += _array_words(kind.__metadata__[0], value)
    return words


def _array_words(dtype: Any, array: Any) -> tuple[int, ...]:
    if array.dtype != dtype or array.ndim != 1 or not array.flags.c_contiguous:
        raise TypeError(f"expected a flat array of {dtype}, not {array.dtype}")
    words = (0, 0, array.size, array.itemsize, array.ctypes.data, array.size, array.itemsize)
    key = id(array)
    forget = _known_arrays.pop  # bound now: at exit, a module's names may go before its arrays
    _known_arrays[key] = (words, weakref.ref(array, lambda _: forget(key, None)))
    return words
