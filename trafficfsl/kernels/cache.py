"""Keeps compiled kernels in the user's cache folder.

The key is a digest of all the Python that goes into an entry's machine code, so none is ever stale.
It follows the names that the entry uses, so a change elsewhere in the package recompiles nothing.
"""

import contextlib
import enum
import functools
import hashlib
import os
import sys
import tempfile
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from trafficfsl.kernels.language import KERNELS, OUTLINED, Kernel, parameter_types
from trafficfsl.storage import whole_or_nothing

CHECKSUM_BYTES = 32

PACKAGE_NAME = __name__.partition(".")[0]
PLAIN_VALUES = (int, float, str, bytes, types.NoneType, np.generic, frozenset)
CODE_GENERATORS = ("compiler.py", "intrinsics.py", "stock.py")


def read(function: Kernel) -> bytes | None:
    """Return the cached code of an entry, unless it is absent or damaged."""
    try:
        content = _path(function).read_bytes()
    except OSError:
        return None
    code = content[CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == content[:CHECKSUM_BYTES] else None


def write(function: Kernel, code: bytes) -> None:
    """Cache `code` if there is room for it."""
    with contextlib.suppress(OSError), whole_or_nothing(str(_path(function))) as file:
        file.write(hashlib.sha256(code).digest() + code)


@functools.cache
def processor() -> tuple[str, str]:
    """Return the processor's name and features. Machines that share a home may differ in both."""
    return str(llvm.get_host_cpu_name()), str(llvm.get_host_cpu_features().flatten())


def cache_key(function: Kernel) -> str:
    """Name an entry's code for this machine."""
    checks_bounds = os.environ.get("NUMBA_BOUNDSCHECK", "")
    setting = repr((llvmlite.__version__, sys.platform, processor(), checks_bounds))
    digest = hashlib.sha256(setting.encode() + digest_of(function))
    return f"{function.__name__}_{digest.hexdigest()[:20]}"


def _path(function: Kernel) -> Path:
    return _folder() / f"{cache_key(function)}.o"


@functools.cache
def _folder() -> Path:
    """Return the first usable cache folder. It holds code, so nobody else may own it."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    with contextlib.suppress(OSError):
        return _own_folder(Path(os.environ.get("NUMBA_CACHE_DIR") or home, "trafficfsl"))
    temporary = Path(tempfile.gettempdir())
    return _own_folder(temporary / f"trafficfsl-{_owner_of_new_files(temporary)}")


def _own_folder(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != _owner_of_new_files(folder):
        raise PermissionError(f"{folder} belongs to someone else")
    return folder


def _owner_of_new_files(folder: Path) -> int:
    """Learn our user's number in a way that every system has, and that the folder is writable."""
    with tempfile.TemporaryFile(dir=folder) as probe:
        return os.fstat(probe.fileno()).st_uid


@functools.cache
def digest_of(entry: Kernel) -> bytes:
    digest = hashlib.sha256(_generators_digest())
    for kind in parameter_types(entry):
        digest.update(_describe_type(kind))
    digest.update(_describe_function(entry))
    return digest.digest()


@functools.cache
def _generators_digest() -> bytes:
    sources = (Path(__file__).with_name(name).read_bytes() for name in CODE_GENERATORS)
    return hashlib.sha256(b"".join(sources)).digest()


@functools.cache
def _describe_type(kind: Any) -> bytes:
    if kind is int:
        return b"int"
    if hasattr(kind, "__metadata__"):
        return repr(_layout(kind.__metadata__[0])).encode()
    fields = kind.__annotations__.items()
    return b"(%b)" % b",".join(name.encode() + _describe_type(field) for name, field in fields)


def _layout(dtype: np.dtype[Any]) -> Any:
    """Return what `dtype.descr` tells, several times as fast."""
    if dtype.fields is None:
        return (_layout(dtype.base), dtype.shape) if dtype.shape else dtype.str
    fields = [(name, _layout(field[0]), field[1]) for name, field in dtype.fields.items()]
    return fields, dtype.itemsize


@functools.cache
def _describe_function(function: Any) -> bytes:
    code = function.__code__
    constants = code.co_consts[1:] if function.__doc__ else code.co_consts
    if types.CodeType in map(type, constants):  # whose own text holds its address
        constants = tuple(map(_describe_value, constants))
    facts = (code.co_names, constants, function.__defaults__, function in OUTLINED)
    digest = hashlib.sha256(code.co_code + repr(facts).encode())
    for value in _values_named(code.co_names, function.__globals__):
        digest.update(_describe_value(value))
    return digest.digest()


def _values_named(names: tuple[str, ...], namespace: dict[str, Any]) -> Iterator[Any]:
    for name in names:
        if name not in namespace:
            continue
        value = namespace[name]
        if not isinstance(value, types.ModuleType):
            yield value
        elif value.__name__.startswith(PACKAGE_NAME):
            yield from (vars(value)[attribute] for attribute in names if attribute in vars(value))


def _describe_value(value: Any) -> bytes:
    """A field may share its name with any global, so this meets values that no kernel could use."""
    if isinstance(value, PLAIN_VALUES):
        return repr(value).encode()
    if isinstance(value, types.FunctionType) and value in KERNELS:
        return _describe_function(value)
    if isinstance(value, types.CodeType):
        return _describe_value((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, np.ndarray):
        return repr((_layout(value.dtype), value.shape)).encode() + value.tobytes()
    if isinstance(value, enum.EnumType):
        return _describe_enumeration(value)
    if isinstance(value, tuple):
        return b"(%b)" % b",".join(map(_describe_value, value))
    return str(getattr(value, "__name__", "")).encode()


@functools.cache
def _describe_enumeration(kind: Any) -> bytes:
    return repr([(name, member.value) for name, member in kind.__members__.items()]).encode()
