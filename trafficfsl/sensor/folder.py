"""Follows the files that a recorder writes one after another, as one stream of frames.

A file is known by its first frame, so it may be renamed, compressed or deleted at any moment.
"""

import bisect
import dataclasses
import hashlib
import io
import itertools
import logging
import os
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from trafficfsl.extract.buffers import BufferPool
from trafficfsl.extract.ordering.rotation import LONGEST_PAUSE, first_chunk
from trafficfsl.extract.ordering.window import WINDOW
from trafficfsl.extract.pacing import Arrival, Feed
from trafficfsl.extract.reading.chunks import ChunkReader
from trafficfsl.extract.reading.frames import FRAME, Chunk
from trafficfsl.extract.reading.sources import CaptureFile, find_sources
from trafficfsl.extract.reading.streams import stop_reading_pipes
from trafficfsl.extract.report import Report
from trafficfsl.storage import PathLike, locate

log = logging.getLogger(__name__)
POLL_SECONDS = 0.05
REMOTE_POLL_SECONDS = 5.0
LISTING_SHARE = 0.1  # of the time, at most, in a folder of very many files
GONE_FILES_KEPT = 10_000  # in case they come back, as when a disk was unmounted
UNFINISHED = -1
NO_FRAMES = Chunk(np.empty(0, np.uint8), np.empty(0, FRAME))


class Reading(NamedTuple):
    """How much of a file has been read."""

    frames: int = 0
    size: int = UNFINISHED  # in bytes, once its end was reached and a later file was there
    last_time: int = 0


class Listed(NamedTuple):
    first_time: int
    identity: str
    source: CaptureFile


class FolderFeed(Feed):
    chunks_ahead = 4

    def __init__(self, folder: PathLike, once: bool, progress: Any, report: Report) -> None:
        """`report` gets the files that could not be read to their ends."""
        self.is_waiting = False
        self._folder = folder
        self._once = once
        self._report = report
        # By identity, the latest last. Reading runs ahead of what has been `passed`.
        self._passed = {identity: Reading(*each) for identity, each in (progress or {}).items()}
        self._read = dict(self._passed)
        self._listed: dict[tuple[Any, ...], Listed | None] = {}  # by `_state_of` the file
        self._tried: set[tuple[Any, ...]] = set()
        self._pending: list[Listed] = []
        self._next_listing = 0.0
        self._poll_seconds = POLL_SECONDS if locate(folder).is_local else REMOTE_POLL_SECONDS
        self._closed = threading.Event()
        self._pool = BufferPool()
        self._list()

    def arrivals(self) -> Iterator[Arrival]:
        while not self._has_stopped():
            if self._pending:
                yield from self._follow(self._next_file())
            elif self._once:
                return
            else:
                self._wait()

    def passed(self, position: tuple[str, Reading]) -> None:
        self._passed.pop(position[0], None)
        self._passed[position[0]] = position[1]

    def progress(self) -> dict[str, Reading]:
        present = {each.identity for each in self._listed.values() if each}
        gone = [identity for identity in self._passed if identity not in present]
        for identity in gone[:-GONE_FILES_KEPT]:
            del self._passed[identity]
        return dict(self._passed)

    def close(self) -> None:
        self._closed.set()

    def _has_stopped(self) -> bool:
        self.is_interrupted = self._closed.is_set() or stop_reading_pipes.is_set()
        return self.is_interrupted

    def _wait(self, reading: str | None = None) -> None:
        self.is_waiting = True
        self._closed.wait(self._poll_seconds)
        if time.monotonic() >= self._next_listing:
            self._list(reading)

    def _list(self, reading: str | None = None) -> None:
        """Find the files that hold unread frames, but for the one with the identity `reading`."""
        started = time.monotonic()
        sources = {_state_of(source): source for source in find_sources([self._folder])[0]}
        known = self._listed
        self._listed = {s: known[s] if s in known else self._looked_at(sources[s]) for s in sources}
        self._tried &= sources.keys()
        largest: dict[str, Listed] = {}  # so a plain file goes before the copy that gzip is writing
        for file in sorted(filter(None, self._listed.values()), key=lambda file: file.source.size):
            largest[file.identity] = file
        for identity in [each for each in self._read if each not in largest][:-GONE_FILES_KEPT]:
            del self._read[identity]
        self._pending = sorted(
            file
            for identity, file in largest.items()
            if file.source.size > self._read.get(identity, Reading()).size
            and _state_of(file.source) not in self._tried
            and identity != reading
        )
        self._next_listing = started + (time.monotonic() - started) / LISTING_SHARE

    def _looked_at(self, source: CaptureFile) -> Listed | None:
        chunk, failure = first_chunk(source)
        if chunk is None:
            if failure and source.required and _is_there(source):
                self._fail(source, failure)
            return None
        first_time = np.sort(chunk.frames["time"][:3])[min(1, len(chunk.frames) - 1)]  # no stray
        return Listed(int(first_time), _identity_of(chunk), source)

    def _next_file(self) -> Listed:
        """Go on with the last file, or where it ended, even if the clock was set back."""
        identity, reading = next(reversed(self._read.items()), ("", Reading()))
        end = reading.last_time
        if reading.size == UNFINISHED:
            for at, file in enumerate(self._pending):
                if file.identity == identity:
                    return self._pending.pop(at)
        at = bisect.bisect_left(self._pending, (end - WINDOW,))
        goes_on = at < len(self._pending) and self._pending[at].first_time <= end + LONGEST_PAUSE
        return self._pending.pop(at if goes_on else 0)

    def _follow(self, file: Listed) -> Iterator[Arrival]:
        self.is_waiting = False
        self._tried.add(_state_of(file.source))
        size = 0
        is_replaced = False

        def on_read(count: int) -> None:
            nonlocal size
            size += count

        def awaits_more(opened: io.FileIO) -> bool:
            nonlocal is_replaced
            if self._once or self._pending or self._has_stopped():
                return False
            is_replaced = os.fstat(opened.fileno()).st_nlink == 0
            self._wait(None if is_replaced else file.identity)
            return True

        source = dataclasses.replace(file.source, awaits_more=awaits_more)
        reader = ChunkReader([source], is_live=True, on_read=on_read, pool=self._pool)
        chunks = iter(reader)
        first = next(chunks, None)
        if first is None or _identity_of(first) != file.identity:
            self._list()  # it has been compressed, deleted or overwritten since it was listed
            if all(each.identity != file.identity for each in self._pending):
                self._fail(source, "was gone before it could be read")
            return
        reading = self._read.pop(file.identity, Reading())._replace(size=UNFINISHED)
        count = 0
        for data, frames in itertools.chain([first], chunks):
            unread = frames[max(reading.frames - count, 0) :]
            count += len(frames)
            reading = Reading(max(reading.frames, count), UNFINISHED, int(frames["time"][-1]))
            yield Arrival(Chunk(data, unread), self.is_waiting, (file.identity, reading))
            if self._has_stopped():
                return
        for failure in reader.problems.failures.values():
            self._fail(source, failure)
            size = np.iinfo(np.int64).max  # whatever is added cannot be reached
        if (self._pending and not is_replaced) or reader.problems.failures:
            reading = reading._replace(size=size)
        self._read[file.identity] = reading
        yield Arrival(NO_FRAMES, self.is_waiting, (file.identity, reading))

    def _fail(self, source: CaptureFile, cause: str) -> None:
        if source.name not in self._report.failures:
            self._report.failures[source.name] = f"{source} {cause}."
            log.error(f"Error: {source} {cause}.")


def _state_of(source: CaptureFile) -> tuple[Any, ...]:
    return source.below, source.size, source.modified, source.changed


def _is_there(source: CaptureFile) -> bool:
    return bool(source.location and source.location.exists())


def _identity_of(chunk: Chunk) -> str:
    stamp, at, length = chunk.frames[["time", "at", "captured_bytes"]][0].tolist()
    return f"{stamp}-{hashlib.sha256(chunk.data[at : at + length].data).hexdigest()[:16]}"
