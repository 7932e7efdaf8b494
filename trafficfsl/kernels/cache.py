"""Keeps compiled kernels in the user's cache folder, and links them into the process."""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from trafficfsl.storage import whole_or_nothing

ENTRY_SYMBOL = "trafficfsl_entry"
PACKAGE = Path(__file__).parent.parent
SHARED_PARTS = ("kernels", "features")  # any kernel may call into these
CHECKSUM_BYTES = 32

_engines: list[Any] = []  # machine code lives as long as its engine


def host_machine() -> Any:
    """Return LLVM's description of this processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=_cpu_features(), opt=3, jit=True
    )


def link(code: bytes) -> int:
    """Load an object file, and return the address of its entry."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(ENTRY_SYMBOL))


def read(function: Callable[..., Any]) -> bytes | None:
    """Return the cached code of an entry, unless it is absent or damaged."""
    try:
        content = _path(function).read_bytes()
    except OSError:
        return None
    checksum, code = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    return code if hashlib.sha256(code).digest() == checksum else None


def write(function: Callable[..., Any], code: bytes) -> None:
    """Cache `code` if there is room for it."""
    with contextlib.suppress(OSError), whole_or_nothing(str(_path(function))) as file:
        file.write(hashlib.sha256(code).digest() + code)


def _path(function: Callable[..., Any]) -> Path:
    part = function.__module__.split(".")[1]
    return _folder() / f"{part}-{_source_digest(part)}-{function.__name__}.o"


@functools.cache
def _cpu_features() -> str:
    return str(llvm.get_host_cpu_features().flatten())


@functools.cache
def _source_digest(part: str) -> str:
    """Hash all that a part's machine code depends on, so that stale code is never run."""
    checked = os.environ.get("NUMBA_BOUNDSCHECK", "")
    digest = hashlib.sha256(
        f"{llvmlite.__version__} {sys.platform} {_cpu_features()} {checked}".encode()
    )
    for folder in sorted({part, *SHARED_PARTS}):
        for source in sorted((PACKAGE / folder).rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


@functools.cache
def _folder() -> Path:
    """Return the first usable cache folder. It holds code, so nobody else may own it."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    preferred = Path(os.environ.get("NUMBA_CACHE_DIR") or home, "trafficfsl")
    for folder in (preferred, Path(tempfile.gettempdir(), f"trafficfsl-{os.getuid()}")):
        with contextlib.suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.lstat().st_uid == os.getuid() and os.access(folder, os.W_OK):
                return folder
    raise PermissionError("no cache folder is writable")
