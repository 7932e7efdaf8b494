"""Opens any source as a stream of plain bytes, through gzip, zstd, lz4, bzip2 or xz."""

import contextlib
import functools
import importlib
import io
import os
import queue
import stat
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from trafficfsl.extract.reading import foreign
from trafficfsl.extract.reading.sources import CaptureFile
from trafficfsl.threads import Prefetcher

STANDARD_INPUT = 0
REMOTE_BUFFER_BYTES = 16 << 20  # each read of an object is a request
READ_ATTEMPTS = 4
PIPE_BLOCK_BYTES = 1 << 16  # as much as a pipe usually holds
PIPE_BLOCKS_AHEAD = 64
QUIET_SECONDS = 0.2
DRAIN_SECONDS = 1.0

stop_reading_pipes = threading.Event()  # once set, pipes end as soon as they are drained

ReadInto = Callable[[Any], int]

GZIP_MAGIC = b"\x1f\x8b"
GZIP_FLAGS_AT = 3
GZIP_HAS_HEADER_CHECKSUM = 0x02
LONGEST_GZIP_HEADER = 1 << 17
ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# Decompressor objects and not file objects: some of those drop what they had read before a cut.
CODECS: dict[bytes, tuple[str, Callable[[Any], Any]]] = {
    GZIP_MAGIC: ("isal.igzip_lib", lambda module: module.IgzipDecompressor(module.DECOMP_GZIP)),
    b"\x28\xb5\x2f\xfd": (ZSTD, lambda module: module.ZstdDecompressor()),
    b"\x50\x2a\x4d\x18": (ZSTD, lambda module: module.ZstdDecompressor()),  # as pzstd starts
    b"\x04\x22\x4d\x18": ("lz4.frame", lambda module: module.LZ4FrameDecompressor()),
    b"BZh": ("bz2", lambda module: module.BZ2Decompressor()),
    b"\xfd7zXZ\x00": ("lzma", lambda module: module.LZMADecompressor()),
}
MAGIC_BYTES = max(map(len, CODECS))
INPUT_BYTES = 1 << 20


class _Peekable:
    """A stream whose first bytes can be looked at, and are then served again."""

    def __init__(self, read_into: ReadInto) -> None:
        self._read_into = read_into
        self._head = b""
        self._error: Exception | None = None  # met while peeking, and raised in its turn

    def peek(self, count: int) -> bytes:
        while len(self._head) < count and not self._error:
            room = memoryview(bytearray(count - len(self._head)))
            try:
                if not (read := self._read_into(room)):
                    break
                self._head += room[:read]
            except Exception as error:  # each codec has errors of its own
                self._error = error
        return self._head

    def read_into(self, buffer: Any) -> int:
        if self._head:
            count = min(len(self._head), len(buffer))
            buffer[:count] = self._head[:count]
            self._head = self._head[count:]
            return count
        if self._error:
            raise self._error
        return self._read_into(buffer)


@contextlib.contextmanager
def open_plain(source: CaptureFile, on_read: Callable[[int], None]) -> Iterator[ReadInto]:
    """Yield a function that fills a buffer with what has arrived, and returns 0 at the end.

    `on_read` is told the bytes read before decompression. An archive, or a capture in another
    format, raises an `OSError` that says what to do with it.
    """
    with _open_raw(source) as read_raw:

        def counted(buffer: Any) -> int:
            count = read_raw(buffer)
            on_read(count)
            return count

        raw = _Peekable(counted)
        read_plain = decompressing(raw.peek(MAGIC_BYTES), raw.read_into)
        plain = raw if read_plain == raw.read_into else _Peekable(read_plain)
        if advice := foreign.advice(source.below, plain.peek):
            raise OSError(advice)
        yield plain.read_into


@contextlib.contextmanager
def _open_raw(source: CaptureFile) -> Iterator[ReadInto]:
    if source.unreadable:
        raise OSError(source.unreadable)
    if source.content is not None:
        yield io.BytesIO(source.content).readinto
    elif source.location and not source.location.is_local:
        with source.location.open() as remote:
            size = min(REMOTE_BUFFER_BYTES, source.size + 1)
            yield io.BufferedReader(_Patient(remote), size).readinto
    else:
        place = source.location.path if source.location else STANDARD_INPUT
        if source.is_pipe and not stat.S_ISREG(os.stat(place).st_mode):
            with contextlib.closing(_Pipe(place)) as pipe:
                yield pipe.read_into
        else:
            with _open_local(place) as file:
                yield functools.partial(_read_growing, file, source.awaits_more)


def _read_growing(file: io.FileIO, awaits_more: Callable[[Any], bool] | None, buffer: Any) -> int:
    while not (count := file.readinto(buffer)) and awaits_more and awaits_more(file):
        pass
    return count or 0


def _open_local(place: str | int) -> io.FileIO:
    return io.FileIO(place, closefd=place != STANDARD_INPUT)


class _Patient(io.RawIOBase):
    """An object in a store, read again from the same place when a connection is lost."""

    def __init__(self, remote: Any) -> None:
        self._remote = remote
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        for attempt in range(READ_ATTEMPTS):
            try:
                self._remote.seek(self._position)
                count = int(self._remote.readinto(buffer))
                break
            except OSError:
                if attempt == READ_ATTEMPTS - 1:
                    raise
                time.sleep(2**attempt / 4)
        self._position += count
        return count


class _Pipe:
    """A pipe that can be given up while it is quiet. A thread does the waiting."""

    def __init__(self, place: str | int) -> None:
        self._blocks = Prefetcher(_blocks_of(place), PIPE_BLOCKS_AHEAD, patient=False)
        self._rest = memoryview(b"")
        self._deadline = float("inf")

    def read_into(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(self._next_block())
        count = min(len(self._rest), len(buffer))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count

    def close(self) -> None:
        self._blocks.close()

    def _next_block(self) -> bytes:
        while time.monotonic() < self._deadline:
            if is_stopping := stop_reading_pipes.is_set():
                self._deadline = min(self._deadline, time.monotonic() + DRAIN_SECONDS)
            try:
                return self._blocks.take(timeout=QUIET_SECONDS)
            except queue.Empty:
                if is_stopping:
                    break
            except StopIteration:
                break
        self._deadline = 0
        return b""


def _blocks_of(place: str | int) -> Iterator[bytes]:
    with _open_local(place) as file:
        while block := file.read(PIPE_BLOCK_BYTES):
            yield block


def decompressing(start: bytes, read_raw: ReadInto) -> ReadInto:
    """Return a reader of the plain bytes, which raises `EOFError` if the stream is cut short."""
    magic = next((magic for magic in CODECS if start.startswith(magic)), None)
    if magic is None:
        return read_raw
    module = importlib.import_module(CODECS[magic][0])
    new_decompressor = CODECS[magic][1]
    room = np.empty(INPUT_BYTES, np.uint8).data
    decompressor = new_decompressor(module)
    has_started = False

    def read_into(buffer: Any) -> int:
        nonlocal decompressor, has_started
        while True:
            given: Any = b""
            is_new_member = decompressor.eof or not has_started
            has_started = True
            if decompressor.eof:  # another member may follow, perhaps after zeros
                given = (decompressor.unused_data or b"").lstrip(b"\0")
                while not given and (count := read_raw(room)):
                    given = bytes(room[:count]).lstrip(b"\0")
                if not given:
                    return 0
                decompressor = new_decompressor(module)
            elif decompressor.needs_input:
                given = room[: read_raw(room)]
            if is_new_member and magic == GZIP_MAGIC:
                given = _with_whole_gzip_header(bytes(given), read_raw, room)
            was_starved = decompressor.needs_input and not len(given)
            if plain := decompressor.decompress(given, len(buffer)):
                np.asarray(buffer)[: len(plain)] = np.frombuffer(plain, np.uint8)  # without the GIL
                return len(plain)
            if was_starved and not decompressor.eof:
                raise EOFError

    return read_into


def _with_whole_gzip_header(start: bytes, read_raw: ReadInto, room: Any) -> bytes:
    """ISA-L miscounts a header's own checksum if it is given the header in parts."""
    while len(start) < LONGEST_GZIP_HEADER:
        has_flags = len(start) > GZIP_FLAGS_AT
        if has_flags and not start[GZIP_FLAGS_AT] & GZIP_HAS_HEADER_CHECKSUM:
            break
        if not (count := read_raw(room)):
            break
        start += room[:count]
    return start
