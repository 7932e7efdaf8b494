"""Chooses how kernels run."""

import enum
import functools
import os
import platform
import sys

import llvmlite

from trafficfsl.errors import UsageError, suggest

VARIABLE = "TRAFFICFSL_KERNELS"
TESTED_SYSTEM = ("linux", "x86_64")
FIRST_UNTESTED_LLVMLITE = (0, 51)  # each release of Numba has an llvmlite of its own


class Mode(enum.Enum):
    CACHED = "cached"  # our own cache of machine code, which starts without importing Numba
    NUMBA = "numba"  # stock `numba.njit`
    PYTHON = "python"  # for a debugger, and a thousand times slower


@functools.cache
def chosen_mode() -> Mode:
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return Mode.PYTHON
    if name := os.environ.get(VARIABLE):
        names = [mode.value for mode in Mode]
        if name not in names:
            raise UsageError(f"{VARIABLE} cannot be {name!r}. {suggest(name, names)}")
        return Mode(name)
    release = tuple(int(number) for number in llvmlite.__version__.split(".")[:2])
    is_tested = (sys.platform, platform.machine()) == TESTED_SYSTEM
    return Mode.CACHED if is_tested and release < FIRST_UNTESTED_LLVMLITE else Mode.NUMBA
