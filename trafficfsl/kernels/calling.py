"""The call from Python into a kernel."""

import functools
import logging
import threading
from typing import Any, cast

from trafficfsl.kernels import machine_code
from trafficfsl.kernels.convention import ConventionError, flat_types, words_of
from trafficfsl.kernels.marking import ENTRIES, Function, Kernel, parameter_types
from trafficfsl.kernels.modes import Mode, chosen_mode

log = logging.getLogger(__name__)
_preparing = threading.Lock()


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
        from trafficfsl.kernels.interpreting import interpreted

        run = interpreted(function)
    else:
        from trafficfsl.kernels.stock import jitted

        run = jitted(function)
    return lambda arguments, words: int(run(*arguments))
