"""Reads sources into chunks of whole frames. Small files share a chunk."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trafficfsl.extract.reading import containers
from trafficfsl.extract.reading.codecs import ReadInto
from trafficfsl.extract.reading.containers import Format, Problem
from trafficfsl.extract.reading.sources import Source
from trafficfsl.extract.reading.streams import open_plain
from trafficfsl.kernels import Array

CHUNK_BYTES = 4 << 20
HEAD_BYTES = 4096


class Chunk(NamedTuple):
    data: Array
    frames: Array


class ChunkReader:
    """An iterable of chunks. Each is overwritten `buffers` chunks later.

    What went wrong is kept by the source's position, in `ignored`, `warnings` and `failures`.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        buffers: int = 1,
        chunk_bytes: int = CHUNK_BYTES,
        live: bool = False,
        on_read: Callable[[int], None] = lambda count: None,
    ) -> None:
        """A `live` reader passes on each frame as it arrives, without waiting to fill a chunk."""
        self.heads: dict[int, bytes] = {}  # the first bytes, by which to know a capture again
        self.ignored: set[int] = set()
        self.warnings: dict[int, str] = {}
        self.failures: dict[int, str] = {}
        self._sources, self._chunk_bytes, self._live = sources, chunk_bytes, live
        self._on_read = on_read
        self._rooms = itertools.cycle(
            Chunk(
                np.empty(chunk_bytes + containers.MAX_RECORD_BYTES + 4, np.uint8),
                np.empty(chunk_bytes // containers.SMALLEST_RECORD_BYTES + 2, containers.FRAME),
            )
            for _ in range(buffers)
        )
        self._room, self._filled = next(self._rooms), 0
        self._container = containers.new_container()
        self._cursor = self._container.cursor[0]

    def __iter__(self) -> Iterator[Chunk]:
        cursor = self._cursor
        for number, source in enumerate(self._sources):
            cursor["source"], cursor["at"] = number, self._filled
            cursor["format"] = cursor["last_time"] = 0
            try:
                with open_plain(source, self._on_read) as read_into:
                    yield from self._read(number, read_into)
            except OSError as error:
                self.failures[number] = f"cannot be read: {error.strerror or error}"
            self._filled = int(cursor["at"])
        yield from self._pass_on()

    def _read(self, number: int, read_into: ReadInto) -> Iterator[Chunk]:
        cursor, ended, head = self._cursor, False, b""
        error: Exception | None = None
        while not ended:
            wanted = self._chunk_bytes + (self._filled if self._filled >= self._chunk_bytes else 0)
            view = self._room.data.data
            try:
                while self._filled < wanted and not ended:
                    count = read_into(view[self._filled : wanted])
                    if len(head) < HEAD_BYTES:
                        head += view[
                            self._filled : self._filled + min(count, HEAD_BYTES - len(head))
                        ]
                        self.heads[number] = head
                    self._filled, ended = self._filled + count, count == 0
                    if self._live:
                        break
            except Exception as raised:  # each codec has errors of its own
                error, ended = raised, True
            data = self._room.data[: self._filled]
            if problem := containers.find_frames(data, self._container, self._room.frames):
                self._note_problem(number, Problem(problem))
                return
            if not ended:
                yield from self._pass_on()
        is_unknown = int(cursor["format"]) == Format.UNKNOWN
        if error and not isinstance(error, EOFError):
            self.failures[number] = f"cannot be read to its end: {error}"
        elif is_unknown and not self._sources[number].required:
            self.ignored.add(number)
        elif error or cursor["at"] < self._filled:
            if is_unknown and not error and self._filled - cursor["at"] < 4:
                self._note_problem(number, Problem.NOT_A_CAPTURE)
            else:
                self.warnings[number] = "is cut short; its whole packets are kept"
        elif is_unknown:
            self.warnings[number] = "is empty"

    def _note_problem(self, number: int, problem: Problem) -> None:
        cause = containers.PROBLEM_TEXT[problem]
        if problem != Problem.NOT_A_CAPTURE:
            self.failures[number] = f"is corrupt: {cause}. The packets before that are kept"
        elif self._sources[number].required:
            self.failures[number] = f"is not a capture: {cause}"
        else:
            self.ignored.add(number)

    def _pass_on(self) -> Iterator[Chunk]:
        """Yield the frames found so far, and move the record that they end in to the front."""
        cursor, room = self._cursor, self._room
        at, frames = int(cursor["at"]), int(cursor["frames"])
        if frames:
            yield Chunk(room.data[:at], room.frames[:frames])
            self._room = next(self._rooms)
        if at:
            self._room.data[: self._filled - at] = room.data[at : self._filled]
        self._filled -= at
        cursor["at"] = cursor["frames"] = 0


def read_head(source: Source) -> bytes:
    """Return what `ChunkReader.heads` would hold for the source, as far as it can be read."""
    head, have = memoryview(bytearray(HEAD_BYTES)), 0
    with contextlib.suppress(Exception), open_plain(source, lambda count: None) as read_into:
        while have < HEAD_BYTES and (count := read_into(head[have:])):
            have += count
    return bytes(head[:have])
