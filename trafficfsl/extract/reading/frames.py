"""Frames as they are found in a file's bytes, and what the readers of each format share."""

from enum import IntEnum
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from trafficfsl.extract.buffers import CACHE_LINE_BYTES
from trafficfsl.extract.reading.processes import PROCESSES, named_in_frame, new_processes
from trafficfsl.kernels import Array, Bytes, Record, kernel
from trafficfsl.kernels.memory import prefetch_byte

MAX_RECORD_BYTES = 16 << 20
MAX_INTERFACES = 4096
SMALLEST_RECORD_BYTES = 16
LOOK_AHEAD_BYTES = 8192


class Format(IntEnum):
    UNKNOWN = 0
    PCAP = 1
    PCAPNG = 2


class Damage(IntEnum):
    NONE = 0
    NOT_A_CAPTURE = 1
    RECORD_TOO_LONG = 2
    BAD_BLOCK = 3
    UNDECLARED_INTERFACE = 4
    TOO_MANY_INTERFACES = 5


DAMAGE_TEXT = {
    Damage.NOT_A_CAPTURE: "it is neither pcap nor pcapng",
    Damage.RECORD_TOO_LONG: "a record's stated length is impossible, or past the limit of 16 MiB",
    Damage.BAD_BLOCK: "a block's lengths contradict each other",
    Damage.UNDECLARED_INTERFACE: "a packet names an interface that the file does not describe",
    Damage.TOO_MANY_INTERFACES: f"it describes more than {MAX_INTERFACES} interfaces",
}

FRAME = np.dtype(
    [
        ("time", "i8"),  # nanoseconds
        ("at", "i4"),  # in its chunk
        ("process", "i4"),  # see `interning`
        ("wire_bytes", "u4"),
        ("captured_bytes", "i4"),
        ("source", "i4"),  # the number of its file
        ("link_type", "u2"),
        ("interface", "u2"),
    ]
)
FrameRecords: TypeAlias = Annotated[Array, FRAME]
INTERFACE = np.dtype(
    [
        ("ticks_per_second", "u8"),
        ("offset_seconds", "i8"),
        ("link_type", "i8"),
        ("snap_length", "i8"),
        ("number", "i8"),
    ]
)
CURSOR = np.dtype(
    [
        ("at", "i8"),
        ("frames", "i8"),
        ("source", "i8"),
        ("format", "i8"),
        ("interfaces", "i8"),
        ("last_time", "i8"),
        ("record_header_bytes", "i8"),  # 0 until the first record has shown it
        ("big_endian", "?"),
        ("is_modified", "?"),
        ("lengths_may_swap", "?"),
    ],
    align=True,
)


class Chunk(NamedTuple):
    data: Array
    frames: Array


class Container(NamedTuple):
    """What has been learned of one file, and how far it has been read."""

    cursor: Annotated[Array, CURSOR]
    interfaces: Annotated[Array, INTERFACE]
    processes: Annotated[Array, PROCESSES]


def new_container() -> Container:
    return Container(np.zeros(1, CURSOR), np.empty(MAX_INTERFACES, INTERFACE), new_processes())


@kernel
def add_frame(
    data: Bytes,
    container: Container,
    frames: FrameRecords,
    interface: Record,
    at: int,
    captured: int,
    wire: int,
) -> None:
    cursor = container.cursor[0]
    frame = frames[cursor.frames]
    frame.at = at
    content = data[at : at + captured]
    frame.process = named_in_frame(container.processes[0], content, interface.link_type)
    frame.captured_bytes = captured
    frame.wire_bytes = max(wire, captured)
    frame.time = cursor.last_time
    frame.link_type = interface.link_type
    frame.source = cursor.source
    frame.interface = interface.number
    cursor.frames += 1


@kernel
def fetch_ahead(data: Bytes, start: int, end: int) -> None:
    """Only a record tells where the next is, so each would else wait for memory in its turn."""
    for at in range(start, end, CACHE_LINE_BYTES):
        prefetch_byte(data, at + LOOK_AHEAD_BYTES)
