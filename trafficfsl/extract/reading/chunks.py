"""Reads sources into chunks of whole frames. Small files share a chunk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from trafficfsl.extract.buffers import BufferPool
from trafficfsl.extract.reading.codecs import ReadInto
from trafficfsl.extract.reading.containers import find_frames
from trafficfsl.extract.reading.frames import (
    DAMAGE_TEXT,
    FRAME,
    SMALLEST_RECORD_BYTES,
    Chunk,
    Damage,
    Format,
    new_container,
)
from trafficfsl.extract.reading.sources import CaptureFile
from trafficfsl.extract.reading.streams import open_plain

CHUNK_BYTES = 3584 << 10  # so that a chunk and its frames mostly fit in two huge pages
# Those of pipes and of small pieces wait in their thousands, so they keep no whole buffer.
SMALL_CHUNK_BYTES = 512 << 10
MAGIC_NUMBER_BYTES = 4


@dataclass
class Findings:
    """What went wrong, by the number of each source. The texts follow the source's name."""

    ignored: set[int] = field(default_factory=set)
    warnings: dict[int, str] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)


@dataclass
class ChunkReader:
    """An iterable of chunks. A chunk's memory is used again once nothing refers to it."""

    sources: Sequence[CaptureFile]
    chunk_bytes: int = CHUNK_BYTES
    is_live: bool = False  # pass on each frame as it arrives, without waiting to fill a chunk
    on_read: Callable[[int], None] = lambda count: None
    first_number: int = 0  # of the sources, in frames and findings
    findings: Findings = field(default_factory=Findings)
    pool: BufferPool = field(default_factory=BufferPool)

    def __iter__(self) -> Iterator[Chunk]:
        self._container = new_container()
        self._cursor = self._container.cursor[0]
        self._take_room(self.chunk_bytes)
        self._filled = 0
        for number, source in enumerate(self.sources, self.first_number):
            self._cursor["source"] = number
            self._cursor["at"] = self._filled
            self._cursor["format"] = Format.UNKNOWN
            self._cursor["last_time"] = 0
            try:
                with open_plain(source, self.on_read) as read_into:
                    yield from self._read(number, source, read_into)
            except OSError as error:
                self.findings.failures[number] = f"cannot be read: {error.strerror or error}"
            self._filled = int(self._cursor["at"])
        last = self._found()
        del self._room  # a joined piece may wait long at its last chunk
        if len(last.frames):
            yield last

    def _read(self, number: int, source: CaptureFile, read_into: ReadInto) -> Iterator[Chunk]:
        error: Exception | None = None
        has_ended = False
        while not has_ended:
            if self._filled == len(self._room.data) or (self.is_live and self._cursor["frames"]):
                yield from self._pass_on()
            room = self._room.data.data
            try:
                while self._filled < len(room) and not has_ended:
                    count = read_into(room[self._filled :])
                    self._filled += count
                    has_ended = count == 0
                    if self.is_live:
                        break
            except Exception as raised:  # each codec has errors of its own
                error = raised
                has_ended = True
            data = self._room.data[: self._filled]
            if damage := find_frames(data, self._container, self._room.frames):
                self._note_damage(number, source, Damage(damage))
                return
        self._note_end(number, source, error)

    def _note_end(self, number: int, source: CaptureFile, error: Exception | None) -> None:
        is_unknown = int(self._cursor["format"]) == Format.UNKNOWN
        unread_bytes = self._filled - self._cursor["at"]
        if error and not isinstance(error, EOFError):
            self.findings.failures[number] = f"cannot be read to its end: {error}"
        elif is_unknown and not source.required:
            self.findings.ignored.add(number)
        elif is_unknown and not error and 0 < unread_bytes < MAGIC_NUMBER_BYTES:
            self._note_damage(number, source, Damage.NOT_A_CAPTURE)
        elif error or unread_bytes:
            self.findings.warnings[number] = "is cut short; its whole packets are kept"
        elif is_unknown:
            self.findings.warnings[number] = "is empty"

    def _note_damage(self, number: int, source: CaptureFile, damage: Damage) -> None:
        cause = DAMAGE_TEXT[damage]
        failures = self.findings.failures
        if damage != Damage.NOT_A_CAPTURE:
            failures[number] = f"is corrupt: {cause}. The packets before that are kept"
        elif source.required:
            failures[number] = f"is not a capture: {cause}"
        else:
            self.findings.ignored.add(number)

    def _found(self) -> Chunk:
        data, frames = self._room
        found = Chunk(data[: self._cursor["at"]], frames[: self._cursor["frames"]])
        if len(found.data) < SMALL_CHUNK_BYTES:
            return Chunk(found.data.copy(), found.frames.copy())
        return found

    def _pass_on(self) -> Iterator[Chunk]:
        """Yield the frames found so far, and start new room with the record that they end in."""
        found = self._found()
        unread = self._room.data[len(found.data) : self._filled]
        self._take_room(max(self.chunk_bytes, 2 * len(unread)))
        self._room.data[: len(unread)] = unread
        self._filled = len(unread)
        self._cursor["at"] = 0
        self._cursor["frames"] = 0
        del unread
        if len(found.frames):
            yield found

    def _take_room(self, size: int) -> None:
        frame_bytes = (size // SMALLEST_RECORD_BYTES + 1) * FRAME.itemsize
        frames_at = -(-size // FRAME.itemsize) * FRAME.itemsize
        room = self.pool.take(frames_at + frame_bytes, np.uint8)
        self._room = Chunk(room[:size], room[frames_at:].view(FRAME))
