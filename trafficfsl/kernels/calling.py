"""The two decorators that mark kernels, and the call from Python into machine code."""

import ctypes
import functools
import logging
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

from trafficfsl.kernels import cache

log = logging.getLogger(__name__)
Function = TypeVar("Function", bound=Callable[..., Any])

_kernels: list[Callable[..., Any]] = []
_entries: list[Callable[..., Any]] = []
_loaded: dict[Callable[..., Any], Callable[..., int]] = {}
_loading = threading.Lock()


def kernel(function: Function) -> Function:
    """Mark a function that only other kernels call."""
    _kernels.append(function)
    return function


def entry(function: Function) -> Function:
    """Mark a kernel that Python calls. It releases the GIL, and returns an integer.

    Its parameters are integers, contiguous 1-D arrays, or named tuples of those.
    """
    _entries.append(function)
    kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        result, error = ctypes.c_int64(), ctypes.c_int64()
        words = [ctypes.addressof(result), ctypes.addressof(error)]
        for kind, argument in zip(kinds, arguments, strict=True):
            _flatten(kind, argument, words)
        if (_loaded.get(function) or _load(function, len(words)))(*words):
            raise IndexError(f"{function.__name__} reached outside an array")
        return result.value

    return cast(Function, call)


def _flatten(kind: Any, value: Any, words: list[int]) -> None:
    """Lay out a value as Numba's calling convention wants it."""
    if kind is int:
        words.append(int(value))
    elif isinstance(value, tuple):
        for field_kind, field in zip(kind.__annotations__.values(), value, strict=True):
            _flatten(field_kind, field, words)
    elif value.dtype == kind.__metadata__[0] and value.ndim == 1 and value.flags.c_contiguous:
        count, width = value.size, value.itemsize
        # Owner, parent, item count, item size, data, shape, stride.
        words += (0, 0, count, width, value.ctypes.data, count, width)
    else:
        raise TypeError(f"expected a flat array of {kind.__metadata__[0]}, not {value.dtype}")


def _load(function: Callable[..., Any], word_count: int) -> Callable[..., int]:
    with _loading:
        if function not in _loaded:
            code = cache.read(function) or _compile_missing()[function]
            prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * word_count)
            _loaded[function] = prototype(cache.link(code))
        return _loaded[function]


def _compile_missing() -> dict[Callable[..., Any], bytes]:
    """Compile every known entry now, so that no later input causes a second wait."""
    from trafficfsl.kernels.compiling import compile_entry

    log.info("Compiling for this machine. This happens once, and takes up to half a minute.")
    return {
        function: cache.read(function) or cache.write(function, compile_entry(function, _kernels))
        for function in _entries
    }
