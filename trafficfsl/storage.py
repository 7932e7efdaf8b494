"""Local paths and object-store URIs behind one interface, and outputs that appear whole."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias

from pyarrow import fs

from trafficfsl.errors import TrafficError, UsageError, WriteError

PathLike: TypeAlias = str | os.PathLike[str]
TEMPORARY_SUFFIX = ".unfinished"
COPY_BYTES = 64 << 20
CAPTURE = "a capture"
PARQUET = "a Parquet file"
MODEL = "a model"
CAPTURE_START = rb"\xa1\xb2|(?s:..)\xb2\xa1|\n\r\r\n"
_STARTS = {
    CAPTURE: CAPTURE_START,
    PARQUET: rb"PAR1",
    MODEL: rb"(?s:....)\0\0\0\0\{",  # a safetensors header's length, and its first byte
}
_URI = re.compile(r"[a-z][a-z0-9+]*://")
_USER = re.compile(r"(?<=://)([^/@:]*)(:[^@]*)?@")
_AZURE = ("abfs://", "abfss://")  # whose "user" is the container
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Location(NamedTuple):
    """A file or folder on some filesystem. It prints without credentials."""

    filesystem: Any
    path: str
    shown: str

    def __str__(self) -> str:
        return self.shown

    def __repr__(self) -> str:
        return self.shown

    @property
    def is_local(self) -> bool:
        return bool(self.filesystem.type_name == "local")

    def child(self, name: str) -> "Location":
        path = f"{self.path.rstrip('/')}/{name}"
        shown = f"{self.shown.rstrip('/')}/{name}"
        return Location(self.filesystem, path, shown)

    def info(self) -> Any:
        return self.filesystem.get_file_info(os.fsencode(self.path))

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def is_folder(self) -> bool:
        return bool(self.info().type == fs.FileType.Directory)

    def listing(self, recursive: bool = False) -> list[Any]:
        """Return the `FileInfo` of each file inside, in a fixed order."""
        selector = fs.FileSelector(os.fsencode(self.path), True, recursive)
        files = [info for info in self.filesystem.get_file_info(selector) if info.is_file]
        return sorted(files, key=lambda info: info.path)

    def names(self) -> list[str]:
        """Return what is directly inside, folders too, in a fixed order."""
        if self.is_local:  # whose names need not be valid text, as PyArrow's must
            return sorted(os.listdir(self.path))
        selector = fs.FileSelector(self.path, allow_not_found=True)
        return sorted(info.base_name for info in self.filesystem.get_file_info(selector))

    def open(self) -> Any:
        """Open for random access."""
        return self.filesystem.open_input_file(os.fsencode(self.path))

    def read(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def start(self, count: int) -> bytes:
        with self.open() as file:
            return bytes(file.read(min(count, file.size())))

    def create(self) -> Any:
        """Open for writing. Most callers want `whole_or_nothing`."""
        return self.filesystem.open_output_stream(os.fsencode(self.path), compression=None)

    def delete(self) -> None:
        self.filesystem.delete_file(os.fsencode(self.path))


def shown(place: PathLike) -> str:
    """Return a path as typed, or a URI without its user, password and query."""
    text = os.fspath(place)
    if not _URI.match(text):
        return text
    kept = r"\1@" if text.startswith(_AZURE) else ""
    return _USER.sub(kept, text, count=1).replace("://@", "://").partition("?")[0]


def locate(place: PathLike | Location) -> Location:
    """Resolve a local path or any URI that PyArrow knows."""
    if isinstance(place, Location):
        return place
    text = os.fspath(place)
    if not text:  # as an unset variable of the shell gives; it must not mean the current folder
        raise UsageError("A path is empty. Name a file or a folder.")
    if not _URI.match(text):
        return Location(fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(text)), text)
    try:
        filesystem, path = fs.FileSystem.from_uri(text)
    except (ValueError, OSError, ImportError):
        # PyArrow's own message repeats the URI, credentials and all.
        raise UsageError(
            f"Cannot open {shown(text)}. Check its scheme, bucket and options, "
            "and percent-encode special characters."
        ) from None
    return Location(filesystem, path, shown(text))


def kind_of(location: Location) -> str | None:
    """Tell by its first bytes whether a file is a CAPTURE, a PARQUET file or a MODEL."""
    if not location.info().is_file:
        return None
    start = location.start(16)
    return next((kind for kind, pattern in _STARTS.items() if re.match(pattern, start)), None)


def spare_other_kinds(target: Location, kind: str | None, suffix: str) -> None:
    """Refuse to replace a file unless it is an earlier output of the same kind."""
    found = kind_of(target)
    is_named_so = target.path.lower().endswith(suffix)
    if found != kind and (found or (target.info().size and not is_named_so)):
        raise TrafficError(f"{target} is {found or 'another kind of file'}. Choose another name.")


@contextlib.contextmanager
def whole_or_nothing(place: PathLike | Location) -> Iterator[Any]:
    """Yield a binary file that takes the place's name only if the block succeeds."""
    target = locate(place)
    if target.is_folder():
        raise UsageError(f"{target} is a folder. Name a file.")
    if target.is_local:
        target = target._replace(path=os.path.realpath(target.path))  # a link stays a link
    temporary = temporary_beside(target)
    with writing(temporary, target) as file:
        yield file
    publish(temporary, target)


@contextlib.contextmanager
def writing(temporary: Location, target: object) -> Iterator[Any]:
    """Yield a new file, which is discarded if the block fails. A failed write names `target`."""
    is_in_block = False
    try:
        if temporary.is_local:
            os.makedirs(os.path.dirname(temporary.path), exist_ok=True)
        with discarded_on_failure(temporary), temporary.create() as file:
            is_in_block = True
            yield file
            is_in_block = False
    except OSError as error:
        if is_in_block and error.errno not in NO_ROOM:  # the block may be reading, too
            raise
        raise write_error(target, error) from None


def write_error(place: object, error: OSError, remedy: str = "") -> WriteError:
    if error.errno in (errno.EEXIST, errno.ENOTDIR):
        cause = "A part of its path is a file, not a folder"
    else:
        cause = os.strerror(error.errno) if error.errno else str(error)
    return WriteError(f"Cannot write {place}: {cause}. {remedy}".strip())


@contextlib.contextmanager
def putting_aside(what: str) -> Iterator[None]:
    """Name the temporary folder if writing `what` there fails."""
    try:
        yield
    except OSError as error:
        place = f"{what} to {tempfile.gettempdir()}"
        raise write_error(place, error, "Set TMPDIR to a folder with more room.") from None


def temporary_beside(target: Location) -> Location:
    folder, name = os.path.split(target.path)
    hidden = f".{name[:100]}.{os.urandom(6).hex()}{TEMPORARY_SUFFIX}"
    shown_folder = folder if target.is_local else os.path.dirname(target.shown)
    return Location(target.filesystem, folder, shown_folder).child(hidden)


@contextlib.contextmanager
def discarded_on_failure(temporary: Location) -> Iterator[None]:
    try:
        yield
    except BaseException:
        discard(temporary)
        raise


def discard(temporary: Location) -> None:
    """Delete a file or, for a role that may not, empty it. Readers pass over both alike."""
    try:
        temporary.delete()
    except OSError:
        with contextlib.suppress(OSError):
            if temporary.info().size:
                temporary.create().close()


def publish(finished: Location, target: Location) -> None:
    """Give a finished file the target's name. If that cannot be done, it stays where it is."""
    if target.is_local:
        try:
            with discarded_on_failure(finished):
                _sync(finished.path, os.O_RDWR)
        except OSError as error:  # a network disk says only now that it is full
            raise write_error(target, error) from None
        with contextlib.suppress(OSError):
            shutil.copymode(target.path, finished.path)  # a private file stays private
    try:
        target.filesystem.move(os.fsencode(finished.path), os.fsencode(target.path))
    except (OSError, NotImplementedError):
        # In a thread, which Ctrl-C does not reach: a store would keep half a copy as whole.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_copy, finished, target).result()
        discard(finished)
    if target.is_local:
        with contextlib.suppress(OSError):  # Windows cannot open a folder
            _sync(os.path.dirname(target.path), os.O_RDONLY)


def _copy(finished: Location, target: Location) -> None:
    """Copy by way of this machine, which needs no more of a store than to read and write."""
    try:
        with finished.open() as source, target.create() as copy:
            while (block := source.read_buffer(COPY_BYTES)).size:
                copy.write(block)
                copy.flush()  # or blocks would pile up in memory before a slow store
        if target.is_local:
            _sync(target.path, os.O_RDWR)
    except OSError as error:
        raise TrafficError(
            f"The output is whole in {finished}, but could not be moved to {target}: {error}"
        ) from None


def _sync(path: str, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
