"""The default mode: object files from the cache, linked into the process and called by ctypes."""

import ctypes
import functools
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias

import llvmlite.binding as llvm

from trafficfsl.errors import TrafficError
from trafficfsl.kernels import cache
from trafficfsl.kernels.convention import LEADING_WORDS, ConventionError, word_types
from trafficfsl.kernels.language import ENTRIES, Kernel, parameter_types
from trafficfsl.threads import usable_cores

log = logging.getLogger(__name__)
Runner: TypeAlias = Callable[[Sequence[Any], list[int]], int]  # takes arguments, and their words

ENTRY_SYMBOL = "trafficfsl_entry"
CONVENTION_STATUS = 3  # how the compiling process says that it met a `ConventionError`

_compiled: dict[Kernel, bytes] = {}  # kept, in case the cache cannot be written
_engines: list[Any] = []  # machine code lives as long as its engine


def _native_target() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple()


def host_machine() -> Any:
    """Return LLVM's description of this processor."""
    name, features = cache.processor()
    return _native_target().create_target_machine(cpu=name, features=features, opt=3, jit=True)


def runner_of(function: Kernel) -> Runner:
    code = _compiled.get(function) or cache.read(function)
    if code is None:
        _compile_missing()
        code = _compiled.get(function) or cache.read(function)  # another process may have won
        assert code is not None
    word_count = len([*LEADING_WORDS, *word_types(parameter_types(function))])
    linked = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * word_count)(_link(code))

    def run(arguments: Sequence[Any], words: list[int]) -> int:
        result = ctypes.c_int64()
        exception = ctypes.c_int64()
        if linked(ctypes.addressof(result), ctypes.addressof(exception), *words):
            raise IndexError(f"{function.__name__} reached outside an array")
        return result.value

    return run


def _link(code: bytes) -> int:
    """Load an object file, and return the address of its entry."""
    empty = llvm.parse_assembly("")
    engine = llvm.create_mcjit_compiler(empty, _native_target().create_target_machine(jit=True))
    engine.remove_module(empty)  # compiling it would take five times as long as the rest
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(ENTRY_SYMBOL))


@functools.cache
def announce_compiling() -> None:
    log.info("Compiling for this machine. This happens once, and takes up to a minute.")


def _compile_missing() -> None:
    """Compile every known entry now, so that no later input causes a second wait."""
    announce_compiling()
    missing = [entry for entry in ENTRIES if not (entry in _compiled or cache.read(entry))]
    # The entries of one module stay together, since they call the same kernels.
    modules = list(dict.fromkeys(entry.__module__ for entry in missing))
    workers = min(usable_cores(), len(modules))
    shares = [
        [entry for entry in missing if entry.__module__ in modules[worker::workers]]
        for worker in range(workers)
    ]
    with ThreadPoolExecutor() as pool:
        for share, codes in zip(shares, pool.map(_compile_elsewhere, shares)):
            for function, code in zip(share, codes, strict=True):
                cache.write(function, code)
                _compiled[function] = code


def _compile_elsewhere(functions: list[Kernel]) -> list[bytes]:
    """Use a process of its own: they run side by side, and Numba's memory goes with them."""
    names = [f"{function.__module__}:{function.__name__}" for function in functions]
    # Numba would optimise each kernel again in each of its callers. `compiler` does it once.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_OPT": "0"}
    command = [sys.executable, "-P", "-m", "trafficfsl.kernels.compiler", *names]
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    complaint = done.stderr.decode(errors="replace").strip()
    if done.returncode == CONVENTION_STATUS:
        raise ConventionError(complaint)
    if done.returncode:
        raise TrafficError(f"Compiling ended with status {done.returncode}.\n{complaint}".strip())
    return [bytes.fromhex(line) for line in done.stdout.decode().split()]
