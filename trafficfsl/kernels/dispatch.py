"""The call from Python into a kernel, in the mode that suits this machine."""

import enum
import functools
import logging
import os
import platform
import sys
import threading
from typing import Any, cast

import llvmlite

from trafficfsl.errors import UsageError, suggest
from trafficfsl.kernels import machine_code
from trafficfsl.kernels.convention import ConventionError, flat_types, words_of
from trafficfsl.kernels.language import ENTRIES, Function, Kernel, parameter_types

VARIABLE = "TRAFFICFSL_KERNELS"
TESTED_SYSTEM = ("linux", "x86_64")
FIRST_UNTESTED_LLVMLITE = (0, 51)  # each release of Numba has an llvmlite of its own

log = logging.getLogger(__name__)
_preparing = threading.Lock()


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


def entry(function: Function) -> Function:
    """Mark a kernel that Python calls. It releases the GIL, and returns an integer.

    Its parameters are integers, contiguous 1-D arrays, or named tuples of those.
    """
    ENTRIES.append(function)
    dtypes = flat_types(parameter_types(function))
    runner: machine_code.Runner | None = None

    @functools.wraps(function)
    def call(*arguments: Any) -> int:
        nonlocal runner
        words = words_of(dtypes, arguments)  # in every mode, since it checks the types
        if runner is None:
            with _preparing:
                runner = runner or _prepare(function)
        return runner(arguments, words)

    return cast(Function, call)


def _prepare(function: Kernel) -> machine_code.Runner:
    mode = chosen_mode()
    if mode == Mode.CACHED:
        try:
            return machine_code.runner_of(function)
        except ConventionError as error:
            log.info("%s Stock Numba is used instead, which starts more slowly.", error)
    # Imported here because the default mode needs neither, and Numba takes 0.3 s to import.
    if mode == Mode.PYTHON:
        from trafficfsl.kernels.interpreter import interpreted

        run = interpreted(function)
    else:
        from trafficfsl.kernels.stock import jitted

        run = jitted(function)
    return lambda arguments, words: int(run(*arguments))
