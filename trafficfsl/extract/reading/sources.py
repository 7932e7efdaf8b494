"""Turns the inputs that a user names into an ordered list of files."""

import collections
import dataclasses
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from pyarrow import fs

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.storage import Location, PathLike, locate

STDIN = "-"
COMPRESSION_SUFFIX = r"(\.(gz|zst|zstd|lz4|bz2|xz))?"
CAPTURE_SUFFIX = re.compile(rf"\.(pcapng|pcap|cap|ntar)\d*{COMPRESSION_SUFFIX}$", re.IGNORECASE)


Labels: TypeAlias = tuple[str | None, ...]


@dataclass(frozen=True)
class CaptureFile:
    """One file, object or pipe that may hold a capture."""

    name: str  # its `capture` value
    below: str  # its path below the input folder, or its bare name
    location: Location | None = None  # None for standard input and for `content`
    size: int = 0
    modified: int = 0  # nanoseconds
    required: bool = True  # whether it is an error for this to be no capture
    is_pipe: bool = False
    content: bytes | None = None
    unreadable: str | None = None  # why it could not even be listed
    changed: int = 0  # a local file's ctime, which unlike `modified` no copy can set back
    links_to: str | None = None  # its real path, if the way to it is through a link
    first_time: int | None = None  # of its first frame; known only for pieces that are joined
    # For a local file that may still grow: is given it at its end, waits, and says if to read on.
    awaits_more: Callable[[Any], bool] | None = None

    def __str__(self) -> str:
        return str(self.location or self.name)


@dataclass(frozen=True)
class Capture:
    """Files whose packets share one flow table, and the columns that label its flows."""

    name: str
    sources: tuple[CaptureFile, ...]
    labels: Labels
    # If it may follow the capture before it in a rotation: a pause that is known to be usual there.
    pause: int | None = None

    @property
    def size(self) -> int:
        return sum(source.size for source in self.sources)

    @property
    def is_pipe(self) -> bool:
        return self.sources[0].is_pipe  # which is never joined


def find_sources(inputs: Sequence[PathLike]) -> tuple[list[CaptureFile], int]:
    """Return the files in `inputs`, each once, and the number passed over.

    Those are the hidden ones, and links such as latest.pcap to files that are there anyway.
    """
    if not inputs:
        raise UsageError("Name at least one capture or folder.")
    by_input: list[list[CaptureFile]] = []
    paths: set[str] = set()
    passed_over = 0
    for given in inputs:
        found, hidden = _sources_in(given)
        passed_over += hidden
        by_input.append([source for source in found if _path_of(source) not in paths])
        paths.update(map(_path_of, found))
    listed = sum(map(len, by_input))
    by_input = _without_second_links(by_input)
    passed_over += listed - sum(map(len, by_input))
    return _with_names_apart(by_input), passed_over


def _path_of(source: CaptureFile) -> str:
    return source.location.path if source.location else STDIN


def _without_second_links(by_input: list[list[CaptureFile]]) -> list[list[CaptureFile]]:
    sources = [source for found in by_input for source in found]
    targets = {os.path.basename(source.links_to) for source in sources if source.links_to}
    direct = {
        os.path.realpath(_path_of(source))
        for source in sources
        if not source.links_to and os.path.basename(source.below) in targets
    }
    return [[source for source in found if source.links_to not in direct] for found in by_input]


def _with_names_apart(by_input: list[list[CaptureFile]]) -> list[CaptureFile]:
    """Where two inputs have a name in common, the files of both get their whole paths."""
    uses = collections.Counter(source.name for found in by_input for source in found)
    sources = []
    for found in by_input:
        if any(uses[source.name] > 1 for source in found):
            found = [dataclasses.replace(s, name=str(s).removeprefix("./")) for s in found]
        sources += found
    return sources


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))


def _sources_in(given: PathLike) -> tuple[list[CaptureFile], int]:
    """Return an input's files, and the number of hidden ones."""
    if os.fspath(given) == STDIN:
        return [CaptureFile("stdin", "stdin", is_pipe=True)], 0
    location = locate(given)
    info = location.info()
    if info.type == fs.FileType.NotFound:
        raise TrafficError(f"{location} does not exist.")
    if info.type != fs.FileType.Directory:
        return [_named_file(location, info)], 0
    found = list(_walk(location, "", ()) if location.is_local else _objects(location))
    visible = [source for source in found if not _is_hidden(source.below)]
    return visible, len(found) - len(visible)


def _named_file(location: Location, info: Any) -> CaptureFile:
    name = os.path.basename(location.path)
    is_local_file = location.is_local and info.is_file
    is_link = is_local_file and os.path.islink(location.path)
    return CaptureFile(
        name,
        name,
        location,
        size=info.size or 0,
        modified=info.mtime_ns or 0,
        is_pipe=not info.is_file,
        changed=os.stat(location.path).st_ctime_ns if is_local_file else 0,
        links_to=os.path.realpath(location.path) if is_link else None,
    )


def _in_folder(folder: Location, below: str, **facts: Any) -> CaptureFile:
    required = bool(CAPTURE_SUFFIX.search(below))
    return CaptureFile(below, below, folder.child(below), required=required, **facts)


def _objects(folder: Location) -> Iterator[CaptureFile]:
    start = len(folder.path.rstrip("/")) + 1
    for info in sorted(folder.listing(recursive=True), key=lambda info: info.path.split("/")):
        yield _in_folder(folder, info.path[start:], size=info.size, modified=info.mtime_ns or 0)


def _walk(root: Location, below: str, ancestors: tuple[str, ...]) -> Iterator[CaptureFile]:
    """List a local folder by name, following links but not in circles."""
    folder = os.path.realpath(os.path.join(root.path, below))
    if folder in ancestors:
        return
    is_linked = bool(ancestors) and folder != os.path.normpath(os.path.join(ancestors[0], below))
    try:
        items = sorted(os.scandir(folder), key=lambda item: item.name)
    except OSError as error:
        yield _in_folder(root, below.rstrip("/"), unreadable=error.strerror)
        return
    for item in items:
        try:
            status = item.stat()
        except OSError as error:
            yield _in_folder(root, below + item.name, unreadable=error.strerror)
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(root, f"{below}{item.name}/", (*ancestors, folder))
        elif stat.S_ISREG(status.st_mode):
            yield _in_folder(
                root,
                below + item.name,
                size=status.st_size,
                modified=status.st_mtime_ns,
                changed=status.st_ctime_ns,
                links_to=os.path.realpath(item.path) if is_linked or item.is_symlink() else None,
            )
