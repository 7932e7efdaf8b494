"""The default mode: object files from the cache, linked into the process and called by ctypes."""

import ctypes
import functools
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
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
        _compile_missing(function)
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


def _compile_missing(wanted: Kernel) -> None:
    """Compile the known entries now, so that no later input causes a second wait.

    Those that read packets take four fifths of the time, and a run on tables never needs them.
    """
    announce_compiling()
    # The entries of one module stay together, since they call the same kernels.
    modules: dict[str, list[Kernel]] = {}
    for entry in ENTRIES:
        is_needed = _reads_packets(wanted) or not _reads_packets(entry)
        if is_needed and not (entry in _compiled or cache.read(entry)):
            modules.setdefault(entry.__module__, []).append(entry)
    waiting = iter(modules.values())
    with ThreadPoolExecutor() as pool:
        list(pool.map(_compile_elsewhere, [waiting] * min(usable_cores(), len(modules))))


def _reads_packets(entry: Kernel) -> bool:
    return entry.__module__.startswith("trafficfsl.extract.")


def _compile_elsewhere(waiting: Iterator[list[Kernel]]) -> None:
    """Use a process of its own: they run side by side, and Numba's memory goes with them."""
    # Numba would optimise each kernel again in each of its callers. `compiler` does it once.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "NUMBA_OPT": "0"}
    command = [sys.executable, "-P", "-m", "trafficfsl.kernels.compiler"]
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, env=environment, stderr=errors, **pipes) as compiler:
            assert compiler.stdin and compiler.stdout
            for function in (function for module in waiting for function in module):
                name = f"{function.__module__}:{function.__name__}\n"
                os.write(compiler.stdin.fileno(), name.encode())
                line = compiler.stdout.readline()
                if not line.endswith(b"\n"):
                    break
                _compiled[function] = bytes.fromhex(line.decode())
                cache.write(function, _compiled[function])
        errors.seek(0)
        complaint = errors.read().decode(errors="replace").strip()
    if compiler.returncode == CONVENTION_STATUS:
        raise ConventionError(complaint)
    if status := compiler.returncode:
        raise TrafficError(f"Compiling ended with status {status}.\n{complaint}".strip())
