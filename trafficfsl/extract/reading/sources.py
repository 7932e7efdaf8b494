"""Turns the inputs that a user names into an ordered list of files."""

import collections
import dataclasses
import os
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.storage import Location, PathLike, locate

STDIN = "-"
COMPRESSION_SUFFIX = r"(\.(gz|zst|zstd|lz4|bz2|xz))?"
CAPTURE_SUFFIX = re.compile(rf"\.(pcapng|pcap|cap|ntar)\d*{COMPRESSION_SUFFIX}$", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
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

    def __str__(self) -> str:
        return str(self.location or self.name)


@dataclass(frozen=True)
class Capture:
    """Sources whose packets share one flow table, and the columns that label its flows."""

    name: str
    sources: tuple[Source, ...]
    labels: tuple[str | None, ...]


def find_sources(inputs: Sequence[PathLike]) -> tuple[list[Source], int]:
    """Return the files in `inputs`, each once, and the number of hidden ones passed over."""
    if not inputs:
        raise UsageError("Name at least one capture or folder.")
    by_input: list[list[Source]] = []
    seen: set[str] = set()
    hidden = 0
    for given in inputs:
        by_input.append([])
        for source in _sources_in(given):
            identity = source.location.path if source.location else STDIN
            if source.location and not source.required and _is_hidden(source.below):
                hidden += 1
            elif identity not in seen:
                seen.add(identity)
                by_input[-1].append(source)
    uses = collections.Counter(source.name for sources in by_input for source in sources)
    return [
        dataclasses.replace(source, name=str(source).removeprefix("./")) if clashes else source
        for sources in by_input
        for clashes in [any(uses[source.name] > 1 for source in sources)]
        for source in sources
    ], hidden


def _is_hidden(path: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in path.split("/"))


def _sources_in(given: PathLike) -> Iterator[Source]:
    if os.fspath(given) == STDIN:
        yield Source("stdin", "stdin", is_pipe=True)
        return
    location = locate(given)
    if not location.exists():
        raise TrafficError(f"{location} does not exist.")
    if not location.is_folder():
        name, info = os.path.basename(location.path), location.info()
        size, modified = info.size or 0, info.mtime_ns or 0
        yield Source(name, name, location, size, modified, is_pipe=not info.is_file)
        return
    listing = _walk(location.path, "", ()) if location.is_local else _list_objects(location)
    for below, size, modified, unreadable in listing:
        required = bool(CAPTURE_SUFFIX.search(below)) and not _is_hidden(below)
        place = location.child(below)
        yield Source(below, below, place, size, modified, required, unreadable=unreadable)


Entry = tuple[str, int, int, str | None]


def _list_objects(folder: Location) -> list[Entry]:
    start = len(folder.path.rstrip("/")) + 1
    entries = [(f.path[start:], f.size, f.mtime_ns or 0, None) for f in folder.listing(True)]
    return sorted(entries, key=lambda entry: entry[0].split("/"))


def _walk(root: str, below: str, ancestors: tuple[str, ...]) -> Iterator[Entry]:
    """List a local folder by name, following links but not in circles."""
    folder = os.path.realpath(os.path.join(root, below))
    if folder in ancestors:
        return
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        yield below.rstrip("/"), 0, 0, error.strerror
        return
    for name in names:
        try:
            status = os.stat(f"{folder}/{name}")
        except OSError as error:
            yield below + name, 0, 0, error.strerror
            continue
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(root, f"{below}{name}/", (*ancestors, folder))
        elif stat.S_ISREG(status.st_mode):
            yield below + name, status.st_size, status.st_mtime_ns, None
