"""Local paths and object-store URIs behind one interface, and outputs that appear whole."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from pyarrow import fs

from trafficfsl.errors import TrafficError, UsageError

PathLike: TypeAlias = str | os.PathLike[str]
TEMPORARY_SUFFIX = ".unfinished"
CAPTURE, PARQUET, MODEL = "a capture", "a Parquet file", "a model"
_STARTS = {
    CAPTURE: rb"\xa1\xb2|(?s:..)\xb2\xa1|\n\r\r\n",
    PARQUET: rb"PAR1",
    MODEL: rb"(?s:....)\0\0\0\0\{",  # a safetensors header's length, and its first byte
}
_URI = re.compile(r"[a-z][a-z0-9+]*://")
_USER = re.compile(r"(?<=://)[^/@]*(:[^@]*)?@")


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
        path, shown = (f"{text.rstrip('/')}/{name}" for text in (self.path, self.shown))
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


def shown(place: PathLike) -> str:
    """Return a path as typed, or a URI without its user, password and query."""
    text = os.fspath(place)
    return _USER.sub("", text, count=1).partition("?")[0] if _URI.match(text) else text


def locate(place: PathLike | Location) -> Location:
    """Resolve a local path or any URI that PyArrow knows."""
    if isinstance(place, Location):
        return place
    text = os.fspath(place)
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
    with location.open() as file:
        start = file.read(min(16, file.size()))
    return next((kind for kind, pattern in _STARTS.items() if re.match(pattern, start)), None)


def spare_other_kinds(target: Location, kind: str | None, suffix: str) -> None:
    """Refuse to replace a file unless it is an earlier output of the same kind."""
    found, is_named_so = kind_of(target), target.path.lower().endswith(suffix)
    if found != kind and (found or (target.info().size and not is_named_so)):
        raise TrafficError(f"{target} is {found or 'another kind of file'}. Choose another name.")


@contextlib.contextmanager
def whole_or_nothing(place: PathLike | Location) -> Iterator[Any]:
    """Yield a binary file that takes the place's name only if the block succeeds."""
    target = locate(place)
    if target.is_folder():
        raise UsageError(f"{target} is a folder. Name a file.")
    path = os.path.realpath(target.path) if target.is_local else target.path
    folder, name = os.path.split(path)
    temporary = f"{folder}/.{name[:100]}.{os.urandom(6).hex()}{TEMPORARY_SUFFIX}"
    if target.is_local:
        os.makedirs(folder, exist_ok=True)
    try:
        with target.filesystem.open_output_stream(os.fsencode(temporary), compression=None) as file:
            yield file
        if target.is_local and os.path.exists(path):
            os.chmod(temporary, os.stat(path).st_mode)  # a private file stays private
        target.filesystem.move(os.fsencode(temporary), os.fsencode(path))
    except BaseException:
        with contextlib.suppress(OSError):
            target.filesystem.delete_file(os.fsencode(temporary))
        raise
