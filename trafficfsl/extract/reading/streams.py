"""Opens any source as a stream of plain bytes."""

import contextlib
import io
import os
import select
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from trafficfsl.extract.reading.codecs import MAGIC_BYTES, ReadInto, decompressing
from trafficfsl.extract.reading.sources import Source

REMOTE_BUFFER_BYTES = 16 << 20  # each read of an object is a request
READ_ATTEMPTS = 4
QUIET_SECONDS, DRAIN_SECONDS = 0.2, 1.0

stop_reading_pipes = threading.Event()  # once set, pipes end as soon as they are drained


class _Rewound:
    """A stream whose first bytes have been looked at, and are served again."""

    def __init__(self, read_into: ReadInto, on_read: Callable[[int], None]) -> None:
        self._read_into, self._on_read = read_into, on_read
        head, have = memoryview(bytearray(MAGIC_BYTES)), 0
        while have < MAGIC_BYTES and (count := read_into(head[have:])):
            have += count
        self.head = bytes(head[:have])

    def readinto(self, buffer: Any) -> int:
        if self.head:
            count = min(len(self.head), len(buffer))
            buffer[:count], self.head = self.head[:count], self.head[count:]
        else:
            count = self._read_into(buffer)
        self._on_read(count)
        return count


@contextlib.contextmanager
def open_plain(source: Source, on_read: Callable[[int], None]) -> Iterator[ReadInto]:
    """Yield a function that fills a buffer with what has arrived, and returns 0 at the end.

    `on_read` is told the bytes read before decompression.
    """
    with _open_raw(source) as read_into:
        raw = _Rewound(read_into, on_read)
        yield decompressing(raw.head, raw.readinto)


@contextlib.contextmanager
def _open_raw(source: Source) -> Iterator[ReadInto]:
    if source.unreadable:
        raise OSError(source.unreadable)
    if source.content is not None:
        yield io.BytesIO(source.content).readinto
    elif source.location is None:
        yield _pipe_reader(0)
    elif source.location.is_local:
        with open(source.location.path, "rb", buffering=0) as file:
            yield _pipe_reader(file.fileno()) if source.is_pipe else file.readinto
    else:
        with source.location.open() as remote:
            size = min(REMOTE_BUFFER_BYTES, source.size + 1)
            yield io.BufferedReader(_Patient(remote), size).readinto


class _Patient(io.RawIOBase):
    """An object in a store, read again from the same place when a connection is lost."""

    def __init__(self, remote: Any) -> None:
        self._remote, self._position = remote, 0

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


def _pipe_reader(descriptor: int) -> ReadInto:
    deadline = float("inf")

    def read_into(buffer: Any) -> int:
        nonlocal deadline
        while time.monotonic() < deadline:
            if stopping := stop_reading_pipes.is_set():
                deadline = min(deadline, time.monotonic() + DRAIN_SECONDS)
            if select.select([descriptor], [], [], QUIET_SECONDS)[0]:
                return os.readv(descriptor, [buffer])
            if stopping:
                break
        deadline = 0
        return 0

    return read_into
