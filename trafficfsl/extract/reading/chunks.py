"""Reads sources, be they pcap or pcapng, into chunks of whole frames. Small files share a chunk."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from trafficfsl.extract.buffers import BufferPool
from trafficfsl.extract.reading.frames import (
    DAMAGE_TEXT,
    FRAME,
    SMALLEST_RECORD_BYTES,
    Chunk,
    Container,
    Damage,
    Format,
    FrameRecords,
    new_container,
)
from trafficfsl.extract.reading.pcap import (
    PCAP_HEADER_BYTES,
    has_pcap_magic,
    read_pcap_header,
    starts_another_pcap,
    walk_pcap,
)
from trafficfsl.extract.reading.pcapng import SECTION_BLOCK, walk_pcapng
from trafficfsl.extract.reading.processes import intern_processes
from trafficfsl.extract.reading.sources import CaptureFile
from trafficfsl.extract.reading.streams import ReadInto, open_plain
from trafficfsl.kernels import Bytes, entry
from trafficfsl.kernels.memory import read_u32

CHUNK_BYTES = 3584 << 10  # so that a chunk and its frames mostly fit in two huge pages
# Those of pipes and of small pieces wait in their thousands, so they keep no whole buffer.
SMALL_CHUNK_BYTES = 512 << 10
MAGIC_NUMBER_BYTES = 4


@dataclass
class SourceProblems:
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
    first_number: int = 0  # of the sources, in frames and problems
    problems: SourceProblems = field(default_factory=SourceProblems)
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
                self.problems.failures[number] = f"cannot be read: {error.strerror or error}"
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
            if damage := _find_frames(data, self._container, self._room.frames):
                self._note_damage(number, source, Damage(damage))
                return
        self._note_end(number, source, error)

    def _note_end(self, number: int, source: CaptureFile, error: Exception | None) -> None:
        is_unknown = int(self._cursor["format"]) == Format.UNKNOWN
        unread_bytes = self._filled - self._cursor["at"]
        if error and not isinstance(error, EOFError):
            self.problems.failures[number] = f"cannot be read to its end: {error}"
        elif is_unknown and not source.required:
            self.problems.ignored.add(number)
        elif is_unknown and not error and 0 < unread_bytes < MAGIC_NUMBER_BYTES:
            self._note_damage(number, source, Damage.NOT_A_CAPTURE)
        elif error or unread_bytes:
            self.problems.warnings[number] = "is cut short; its whole packets are kept"
        elif is_unknown:
            self.problems.warnings[number] = "is empty"

    def _note_damage(self, number: int, source: CaptureFile, damage: Damage) -> None:
        cause = DAMAGE_TEXT[damage]
        failures = self.problems.failures
        if damage != Damage.NOT_A_CAPTURE:
            failures[number] = f"is corrupt: {cause}. The packets before that are kept"
        elif source.required:
            failures[number] = f"is not a capture: {cause}"
        else:
            self.problems.ignored.add(number)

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


def _find_frames(data: Bytes, container: Container, frames: FrameRecords) -> int:
    """Append the whole records after the cursor to `frames`, and return a `Damage`."""
    earlier = container.cursor["frames"][0]
    damage = _walk(data, container, frames)
    intern_processes(container.processes[0], frames[earlier : container.cursor["frames"][0]])
    return damage


@entry
def _walk(data: Bytes, container: Container, frames: FrameRecords) -> int:
    cursor = container.cursor[0]
    if cursor.format == Format.UNKNOWN:
        if cursor.at + 4 > len(data):
            return Damage.NONE
        if read_u32(data, cursor.at) == SECTION_BLOCK:
            cursor.format = Format.PCAPNG
        elif not has_pcap_magic(data, cursor.at):
            return Damage.NOT_A_CAPTURE
    if cursor.format == Format.PCAPNG:
        return walk_pcapng(data, container, frames)
    while True:  # once for each header, of which `cat` leaves several
        if cursor.format == Format.PCAP:
            damage = walk_pcap(data, container, frames)
            if damage != Damage.NONE or not starts_another_pcap(data, cursor.at):
                return damage
        if cursor.at + PCAP_HEADER_BYTES > len(data):
            return Damage.NONE
        read_pcap_header(data, cursor, container.interfaces[0])
