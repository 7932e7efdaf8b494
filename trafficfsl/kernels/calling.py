"""The two decorators that mark kernels, and the call from Python into machine code."""

import ctypes
import functools
import logging
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

from trafficfsl.kernels import cache
from trafficfsl.threads import usable_cores

log = logging.getLogger(__name__)
Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: list[Callable[..., Any]] = []
ENTRIES: list[Callable[..., Any]] = []
_compiled: dict[Callable[..., Any], bytes] = {}  # kept, in case the cache cannot be written
_loaded: dict[Callable[..., Any], Callable[..., int]] = {}
# By the array's id, for as long as it lives: most are passed again with every chunk.
_layouts: dict[int, tuple[tuple[int, ...], object]] = {}
_loading = threading.Lock()


def kernel(function: Function) -> Function:
    """Mark a function that only other kernels call."""
    KERNELS.append(function)
    return function


def entry(function: Function) -> Function:
    """Mark a kernel that Python calls. It releases the GIL, and returns an integer.

    Its parameters are integers, contiguous 1-D arrays, or named tuples of those.
    """
    ENTRIES.append(function)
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
    elif known := _layouts.get(id(value)):
        words += known[0]
    elif value.dtype == kind.__metadata__[0] and value.ndim == 1 and value.flags.c_contiguous:
        count, width, key = value.size, value.itemsize, id(value)
        # Owner, parent, item count, item size, data, shape, stride.
        words += (layout := (0, 0, count, width, value.ctypes.data, count, width))
        _layouts[key] = layout, weakref.ref(value, lambda _, known=_layouts: known.pop(key, None))  # type: ignore[misc]
    else:
        raise TypeError(f"expected a flat array of {kind.__metadata__[0]}, not {value.dtype}")


def _load(function: Callable[..., Any], word_count: int) -> Callable[..., int]:
    with _loading:
        if function not in _loaded:
            if function not in _compiled and cache.read(function) is None:
                _compile_missing()
            code = _compiled.get(function) or cache.read(function)
            assert code is not None
            prototype = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * word_count)
            _loaded[function] = prototype(cache.link(code))
        return _loaded[function]


def _compile_missing() -> None:
    """Compile every known entry now, so that no later input causes a second wait."""
    log.info("Compiling for this machine. This happens once, and takes up to half a minute.")
    missing = [
        function for function in ENTRIES if not (function in _compiled or cache.read(function))
    ]
    modules = list(dict.fromkeys(function.__module__ for function in missing))
    workers = min(usable_cores(), len(modules))
    shares = [[f for f in missing if f.__module__ in modules[n::workers]] for n in range(workers)]
    with ThreadPoolExecutor() as pool:
        for share, codes in zip(shares, pool.map(_compile_elsewhere, shares)):
            for function, code in zip(share, codes, strict=True):
                cache.write(function, code)
                _compiled[function] = code


def _compile_elsewhere(functions: list[Callable[..., Any]]) -> list[bytes]:
    """Use a process of its own: they run side by side, and Numba's memory goes with them."""
    names = [f"{function.__module__}:{function.__name__}" for function in functions]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_DISABLE_JIT": "0"}
    command = [sys.executable, "-P", "-m", "trafficfsl.kernels.compiling", *names]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"Compiling failed:\n{done.stderr.decode(errors='replace')}")
    return [bytes.fromhex(line) for line in done.stdout.decode().split()]
