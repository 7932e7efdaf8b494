"""Kernels under stock `numba.njit`, with Numba's own cache."""

import types
from typing import Any

import numba
from numba.core import event
from numba.extending import register_jitable

from trafficfsl.kernels import cache, intrinsics
from trafficfsl.kernels.language import KERNELS, Kernel, parameter_types
from trafficfsl.kernels.machine_code import announce_compiling

_registered: set[Kernel] = set()


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        announce_compiling()

    def on_end(self, _: Any) -> None:
        pass


def register_kernels(**options: Any) -> None:
    """Let compiled code call every kernel that has been imported."""
    intrinsics.define_all()
    for callee in KERNELS:
        if callee not in _registered:
            register_jitable(**options)(callee)
            _registered.add(callee)


def jitted(function: Kernel) -> Kernel:
    register_kernels(error_model="numpy")
    # Numba's cache notices a change only in the entry's own file, so the name tells the rest.
    renamed = types.FunctionType(function.__code__, function.__globals__)
    renamed.__qualname__ = f"{cache.cache_key(function)}_{int(numba.config.OPT)}"
    try:
        compiled = numba.njit(renamed, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # no folder is writable
        compiled = numba.njit(renamed, nogil=True, error_model="numpy")
    kinds = parameter_types(function)

    def run(*arguments: Any) -> Any:
        given = [int(value) if kind is int else value for kind, value in zip(kinds, arguments)]
        if compiled.signatures:
            return compiled(*given)
        with event.install_listener("numba:compile", _Announcer()):
            return compiled(*given)

    return run
