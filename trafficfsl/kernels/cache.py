"""Keeps compiled kernels in the user's cache folder."""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from pathlib import Path

import llvmlite
import llvmlite.binding as llvm

from trafficfsl.kernels.identity import digest_of
from trafficfsl.kernels.marking import Kernel
from trafficfsl.storage import whole_or_nothing

CHECKSUM_BYTES = 32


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


def key_of(function: Kernel) -> str:
    """Name an entry's code for this machine."""
    checks_bounds = os.environ.get("NUMBA_BOUNDSCHECK", "")
    setting = repr((llvmlite.__version__, sys.platform, processor(), checks_bounds))
    digest = hashlib.sha256(setting.encode() + digest_of(function))
    return f"{function.__name__}_{digest.hexdigest()[:20]}"


def _path(function: Kernel) -> Path:
    return _folder() / f"{key_of(function)}.o"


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
