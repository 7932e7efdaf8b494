"""Finds the frames in pcap and pcapng bytes (draft-ietf-opsawg-pcap and -pcapng)."""

from enum import IntEnum
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from trafficfsl.extract.wire import align4, read_u8, read_u16_in, read_u32, read_u32_in
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel

MAX_RECORD_BYTES = 16 << 20
MAX_INTERFACES = 4096
MAX_SECONDS = 1 << 32  # the year 2106; keeps sums of nanoseconds inside 64 bits
LIBPCAP_MAX_SNAP_LENGTH = 262_144
SMALLEST_RECORD_BYTES = 16

PCAP_MICROSECONDS, PCAP_NANOSECONDS, PCAP_MODIFIED = 0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34
PCAP_HEADER_BYTES = 24
SECTION_BLOCK, BYTE_ORDER_MAGIC = 0x0A0D0D0A, 0x1A2B3C4D
INTERFACE_BLOCK, OBSOLETE_PACKET_BLOCK, SIMPLE_PACKET_BLOCK, ENHANCED_PACKET_BLOCK = 1, 2, 3, 6
OPTION_END, OPTION_TIME_RESOLUTION, OPTION_TIME_OFFSET = 0, 9, 14


class Format(IntEnum):
    UNKNOWN = 0
    PCAP = 1
    PCAPNG = 2


class Problem(IntEnum):
    NONE = 0
    NOT_A_CAPTURE = 1
    RECORD_TOO_LONG = 2
    BAD_BLOCK = 3
    UNDECLARED_INTERFACE = 4
    TOO_MANY_INTERFACES = 5


PROBLEM_TEXT = {
    Problem.NOT_A_CAPTURE: "it is neither pcap nor pcapng",
    Problem.RECORD_TOO_LONG: "a record's stated length is impossible, or past the limit of 16 MiB",
    Problem.BAD_BLOCK: "a block's lengths contradict each other",
    Problem.UNDECLARED_INTERFACE: "a packet names an interface that the file does not describe",
    Problem.TOO_MANY_INTERFACES: f"it describes more than {MAX_INTERFACES} interfaces",
}

FRAME = np.dtype(
    [("time", "i8"), ("wire_bytes", "i8")]
    + [(name, "i4") for name in ("at", "captured_bytes", "link_type", "source")]
)
Frames: TypeAlias = Annotated[Array, FRAME]
INTERFACE = np.dtype(
    [("ticks_per_second", "u8")]
    + [(name, "i8") for name in ("offset_seconds", "link_type", "snap_length")]
)
CURSOR = np.dtype(
    [(name, "i8") for name in ("at", "frames", "source", "format", "interfaces", "last_time")]
    + [("record_header_bytes", "i8"), ("big_endian", "?"), ("lengths_may_swap", "?")],
    align=True,
)


class Container(NamedTuple):
    """What has been learned of one file, and how far it has been read."""

    cursor: Annotated[Array, CURSOR]
    interfaces: Annotated[Array, INTERFACE]


def new_container() -> Container:
    return Container(np.zeros(1, CURSOR), np.empty(MAX_INTERFACES, INTERFACE))


@entry
def find_frames(data: Bytes, container: Container, frames: Frames) -> int:
    """Append the whole records after the cursor to `frames`, and return a `Problem`."""
    cursor = container.cursor[0]
    if cursor.format == Format.UNKNOWN:
        if cursor.at + 4 > len(data):
            return Problem.NONE
        if read_u32(data, cursor.at) == SECTION_BLOCK:
            cursor.format = Format.PCAPNG
        elif not _read_pcap_header(data, cursor, container.interfaces[0]):
            return Problem.NOT_A_CAPTURE
    if cursor.format == Format.PCAP:
        return _walk_pcap(data, cursor, container.interfaces[0], frames)
    if cursor.format == Format.PCAPNG:
        return _walk_pcapng(data, container, frames)
    return Problem.NONE


@kernel
def _read_pcap_header(data: Bytes, cursor: Record, interface: Record) -> bool:
    at = cursor.at
    big = read_u8(data, at) == PCAP_MICROSECONDS >> 24
    magic = read_u32_in(big, data, at)
    if magic not in (PCAP_MICROSECONDS, PCAP_NANOSECONDS, PCAP_MODIFIED):
        return False
    if at + PCAP_HEADER_BYTES <= len(data):
        cursor.format, cursor.big_endian = Format.PCAP, big
        cursor.lengths_may_swap = read_u16_in(big, data, at + 6) < 4  # before version 2.4
        cursor.record_header_bytes = 24 if magic == PCAP_MODIFIED else 16
        interface.ticks_per_second = 10**9 if magic == PCAP_NANOSECONDS else 10**6
        interface.link_type = read_u32_in(big, data, at + 20) & 0xFFFF  # the rest is about FCS
        cursor.at += PCAP_HEADER_BYTES
    return True


@kernel
def _walk_pcap(data: Bytes, cursor: Record, interface: Record, frames: Frames) -> Problem:
    big, tick = cursor.big_endian, 10**9 // np.int64(interface.ticks_per_second)
    while cursor.at + cursor.record_header_bytes <= len(data):
        at = cursor.at
        captured, wire = read_u32_in(big, data, at + 8), read_u32_in(big, data, at + 12)
        if cursor.lengths_may_swap and captured > wire:
            captured, wire = wire, captured
        start = at + cursor.record_header_bytes
        if start + captured - at > MAX_RECORD_BYTES or captured > max(
            wire, LIBPCAP_MAX_SNAP_LENGTH
        ):
            return Problem.RECORD_TOO_LONG
        if start + captured > len(data):
            break
        cursor.last_time = read_u32_in(big, data, at) * 10**9
        cursor.last_time += read_u32_in(big, data, at + 4) * tick
        _add_frame(cursor, frames, interface, start, captured, wire)
        cursor.at = start + captured
    return Problem.NONE


@kernel
def _add_frame(
    cursor: Record, frames: Frames, interface: Record, at: int, captured: int, wire: int
) -> None:
    frame = frames[cursor.frames]
    frame.at, frame.captured_bytes, frame.wire_bytes = at, captured, max(wire, captured)
    frame.time, frame.link_type, frame.source = cursor.last_time, interface.link_type, cursor.source
    cursor.frames += 1


@kernel
def _walk_pcapng(data: Bytes, container: Container, frames: Frames) -> Problem:
    cursor = container.cursor[0]
    while cursor.at + 12 <= len(data):
        at = cursor.at
        if read_u32(data, at) == SECTION_BLOCK:
            cursor.big_endian = read_u32(data, at + 8) == BYTE_ORDER_MAGIC
            if read_u32_in(cursor.big_endian, data, at + 8) != BYTE_ORDER_MAGIC:
                return Problem.BAD_BLOCK
            cursor.interfaces = 0
        big = cursor.big_endian
        kind, length = read_u32_in(big, data, at), read_u32_in(big, data, at + 4)
        if length > MAX_RECORD_BYTES:
            return Problem.RECORD_TOO_LONG
        if length < 12:
            return Problem.BAD_BLOCK
        end = at + align4(length)  # some writers leave the padding out of the length
        if end > len(data):
            break
        if align4(read_u32_in(big, data, end - 4)) != align4(length):
            return Problem.BAD_BLOCK
        problem = Problem.NONE
        if kind in (ENHANCED_PACKET_BLOCK, OBSOLETE_PACKET_BLOCK):
            problem = _read_packet_block(data, at + 8, end - 4, kind, container, frames)
        elif kind == SIMPLE_PACKET_BLOCK:
            problem = _read_simple_block(data, at + 8, end - 4, container, frames)
        elif kind == INTERFACE_BLOCK:
            problem = _read_interface_block(data, at + 8, end - 4, container)
        if problem != Problem.NONE:
            return problem
        cursor.at = end
    return Problem.NONE


@kernel
def _read_packet_block(
    data: Bytes, at: int, end: int, kind: int, container: Container, frames: Frames
) -> Problem:
    cursor = container.cursor[0]
    big, start = cursor.big_endian, at + 20
    if start > end or start + read_u32_in(big, data, at + 12) > end:
        return Problem.BAD_BLOCK
    wide = kind == ENHANCED_PACKET_BLOCK
    number = read_u32_in(big, data, at) if wide else read_u16_in(big, data, at)
    if number >= cursor.interfaces:
        return Problem.UNDECLARED_INTERFACE
    interface = container.interfaces[number]
    ticks = np.uint64(read_u32_in(big, data, at + 4) << 32 | read_u32_in(big, data, at + 8))
    seconds = np.int64(min(ticks // interface.ticks_per_second, np.uint64(MAX_SECONDS)))
    seconds = min(max(seconds + interface.offset_seconds, np.int64(0)), np.int64(MAX_SECONDS))
    fraction = (ticks % interface.ticks_per_second) * (1e9 / interface.ticks_per_second)
    cursor.last_time = seconds * 10**9 + int(fraction)
    captured, wire = read_u32_in(big, data, at + 12), read_u32_in(big, data, at + 16)
    _add_frame(cursor, frames, interface, start, captured, wire)
    return Problem.NONE


@kernel
def _read_simple_block(
    data: Bytes, at: int, end: int, container: Container, frames: Frames
) -> Problem:
    """A simple packet block has no time, so it takes that of the packet before."""
    cursor, interface = container.cursor[0], container.interfaces[0]
    if at + 4 > end:
        return Problem.BAD_BLOCK
    if cursor.interfaces == 0:
        return Problem.UNDECLARED_INTERFACE
    wire = read_u32_in(cursor.big_endian, data, at)
    captured = min(wire, end - at - 4, interface.snap_length or wire)
    _add_frame(cursor, frames, interface, at + 4, captured, wire)
    return Problem.NONE


@kernel
def _read_interface_block(data: Bytes, at: int, end: int, container: Container) -> Problem:
    cursor = container.cursor[0]
    if at + 8 > end:
        return Problem.BAD_BLOCK
    if cursor.interfaces == MAX_INTERFACES:
        return Problem.TOO_MANY_INTERFACES
    big, interface = cursor.big_endian, container.interfaces[cursor.interfaces]
    cursor.interfaces += 1
    interface.link_type = read_u16_in(big, data, at)
    interface.snap_length = read_u32_in(big, data, at + 4)
    interface.ticks_per_second, interface.offset_seconds = 10**6, 0
    at += 8
    while at + 4 <= end:
        code, length = read_u16_in(big, data, at), read_u16_in(big, data, at + 2)
        at += 4
        if code == OPTION_END or at + length > end:
            break
        if code == OPTION_TIME_RESOLUTION and length == 1:
            base, power = 2 if read_u8(data, at) & 0x80 else 10, read_u8(data, at) & 0x7F
            interface.ticks_per_second = base ** min(power, 62 if base == 2 else 18)
        elif code == OPTION_TIME_OFFSET and length == 8:
            first, second = read_u32_in(big, data, at), read_u32_in(big, data, at + 4)
            offset = first << 32 | second if big else second << 32 | first
            interface.offset_seconds = min(max(offset, -MAX_SECONDS), MAX_SECONDS)
        at += align4(length)
    return Problem.NONE
