"""Finds the frames in pcap and pcapng bytes (draft-ietf-opsawg-pcap and -pcapng)."""

from enum import IntEnum
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from trafficfsl.extract.buffers import CACHE_LINE_BYTES
from trafficfsl.extract.wire import align4, read_u8, read_u16_in, read_u32_in
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import prefetch_byte, read_u32

MAX_RECORD_BYTES = 16 << 20
MAX_INTERFACES = 4096
MAX_SECONDS = 1 << 32  # the year 2106; keeps sums of nanoseconds inside 64 bits
LIBPCAP_MAX_SNAP_LENGTH = 262_144
SMALLEST_RECORD_BYTES = 16
LOOK_AHEAD_BYTES = 8192

PCAP_MICROSECONDS = 0xA1B2C3D4
PCAP_NANOSECONDS = 0xA1B23C4D
PCAP_MODIFIED = 0xA1B2CD34
PCAP_HEADER_BYTES = 24
# Vendors lengthened the record's header and kept the magic number: Red Hat 6.1 and Nokia the
# usual one, and SuSE 6.3 the modified one.
RECORD_HEADER_CHOICES = (16, 24, 20)
MODIFIED_RECORD_HEADER_CHOICES = (24, 28, 28)
TRIED_RECORDS = 8
SECTION_BLOCK = 0x0A0D0D0A
BYTE_ORDER_MAGIC = 0x1A2B3C4D
INTERFACE_BLOCK = 1
OBSOLETE_PACKET_BLOCK = 2
SIMPLE_PACKET_BLOCK = 3
ENHANCED_PACKET_BLOCK = 6
OPTION_END = 0
OPTION_TIME_RESOLUTION = 9
OPTION_TIME_OFFSET = 14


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
        ("at", "i8"),  # in its chunk
        ("wire_bytes", "u4"),
        ("captured_bytes", "i4"),
        ("source", "i4"),  # the number of its file
        ("link_type", "u2"),
        ("interface", "u2"),
    ]
)
Frames: TypeAlias = Annotated[Array, FRAME]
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


def new_container() -> Container:
    return Container(np.zeros(1, CURSOR), np.empty(MAX_INTERFACES, INTERFACE))


@entry
def find_frames(data: Bytes, container: Container, frames: Frames) -> int:
    """Append the whole records after the cursor to `frames`, and return a `Damage`."""
    cursor = container.cursor[0]
    if cursor.format == Format.UNKNOWN:
        if cursor.at + 4 > len(data):
            return Damage.NONE
        if read_u32(data, cursor.at) == SECTION_BLOCK:
            cursor.format = Format.PCAPNG
        elif not _has_pcap_magic(data, cursor.at):
            return Damage.NOT_A_CAPTURE
    if cursor.format == Format.PCAPNG:
        return _walk_pcapng(data, container, frames)
    interface = container.interfaces[0]
    while True:  # once for each header, of which `cat` leaves several
        if cursor.format == Format.PCAP:
            damage = _walk_pcap(data, cursor, interface, frames)
            if damage != Damage.NONE or not _starts_another_pcap(data, cursor.at):
                return damage
        if cursor.at + PCAP_HEADER_BYTES > len(data):
            return Damage.NONE
        _read_pcap_header(data, cursor, interface)


@kernel
def _has_pcap_magic(data: Bytes, at: int) -> bool:
    big = read_u8(data, at) == PCAP_MICROSECONDS >> 24
    return read_u32_in(big, data, at) in (PCAP_MICROSECONDS, PCAP_NANOSECONDS, PCAP_MODIFIED)


@kernel
def _starts_another_pcap(data: Bytes, at: int) -> bool:
    """A header has zeros where a record has its packet's length."""
    return at + 16 <= len(data) and read_u32(data, at + 12) == 0 and _has_pcap_magic(data, at)


@kernel
def _read_pcap_header(data: Bytes, cursor: Record, interface: Record) -> None:
    at = cursor.at
    big = read_u8(data, at) == PCAP_MICROSECONDS >> 24
    magic = read_u32_in(big, data, at)
    cursor.format = Format.PCAP
    cursor.big_endian = big
    cursor.lengths_may_swap = read_u16_in(big, data, at + 6) < 4  # before version 2.4
    cursor.is_modified = magic == PCAP_MODIFIED
    cursor.record_header_bytes = 0
    interface.number = 0
    interface.ticks_per_second = 10**9 if magic == PCAP_NANOSECONDS else 10**6
    interface.link_type = read_u32_in(big, data, at + 20) & 0xFFFF  # the rest is about FCS
    cursor.at += PCAP_HEADER_BYTES


@kernel
def _walk_pcap(data: Bytes, cursor: Record, interface: Record, frames: Frames) -> Damage:
    big = cursor.big_endian
    tick = 10**9 // widen(interface.ticks_per_second)
    header_bytes = cursor.record_header_bytes or _likeliest_header_bytes(data, cursor)
    at = cursor.at
    while at + header_bytes <= len(data) and not _starts_another_pcap(data, at):
        captured = read_u32_in(big, data, at + 8)
        wire = read_u32_in(big, data, at + 12)
        if cursor.lengths_may_swap and captured > wire:
            captured, wire = wire, captured
        is_possible = captured <= max(wire, LIBPCAP_MAX_SNAP_LENGTH)
        if header_bytes + captured > MAX_RECORD_BYTES or not is_possible:
            return Damage.RECORD_TOO_LONG
        if at + header_bytes + captured > len(data):
            break
        time = read_u32_in(big, data, at) * 10**9 + read_u32_in(big, data, at + 4) * tick
        cursor.last_time = time
        cursor.record_header_bytes = header_bytes
        _add_frame(cursor, frames, interface, at + header_bytes, captured, wire)
        _fetch_ahead(data, at, at + header_bytes + captured)
        at += header_bytes + captured
        cursor.at = at
    return Damage.NONE


@kernel
def _fetch_ahead(data: Bytes, start: int, end: int) -> None:
    """Only a record tells where the next is, so each would else wait for memory in its turn."""
    for at in range(start, end, CACHE_LINE_BYTES):
        prefetch_byte(data, at + LOOK_AHEAD_BYTES)


@kernel
def _likeliest_header_bytes(data: Bytes, cursor: Record) -> int:
    """Choose the usual length, unless more records make sense under another."""
    choices = MODIFIED_RECORD_HEADER_CHOICES if cursor.is_modified else RECORD_HEADER_CHOICES
    likeliest = choices[0]
    most_records = 1
    for header_bytes in choices:
        records = _count_plausible_records(data, cursor, header_bytes)
        if records > most_records:
            likeliest = header_bytes
            most_records = records
    return likeliest


@kernel
def _count_plausible_records(data: Bytes, cursor: Record, header_bytes: int) -> int:
    at = cursor.at
    count = 0
    while count < TRIED_RECORDS and at + header_bytes <= len(data):
        fraction = read_u32_in(cursor.big_endian, data, at + 4)
        captured = read_u32_in(cursor.big_endian, data, at + 8)
        wire = read_u32_in(cursor.big_endian, data, at + 12)
        if not (fraction < 10**9 and 0 < captured <= wire <= LIBPCAP_MAX_SNAP_LENGTH):
            break
        at += header_bytes + captured
        count += 1
    return count


@kernel
def _add_frame(
    cursor: Record, frames: Frames, interface: Record, at: int, captured: int, wire: int
) -> None:
    frame = frames[cursor.frames]
    frame.at = at
    frame.captured_bytes = captured
    frame.wire_bytes = max(wire, captured)
    frame.time = cursor.last_time
    frame.link_type = interface.link_type
    frame.source = cursor.source
    frame.interface = interface.number
    cursor.frames += 1


@kernel
def _walk_pcapng(data: Bytes, container: Container, frames: Frames) -> Damage:
    cursor = container.cursor[0]
    while cursor.at + 12 <= len(data):
        at = cursor.at
        if read_u32(data, at) == SECTION_BLOCK:
            cursor.big_endian = read_u32(data, at + 8) == BYTE_ORDER_MAGIC
            if read_u32_in(cursor.big_endian, data, at + 8) != BYTE_ORDER_MAGIC:
                return Damage.BAD_BLOCK
            cursor.interfaces = 0
        big = cursor.big_endian
        kind = read_u32_in(big, data, at)
        length = read_u32_in(big, data, at + 4)
        if length > MAX_RECORD_BYTES:
            return Damage.RECORD_TOO_LONG
        if length < 12:
            return Damage.BAD_BLOCK
        end = at + align4(length)  # some writers leave the padding out of the length
        if end > len(data):
            break
        if align4(read_u32_in(big, data, end - 4)) != align4(length):
            return Damage.BAD_BLOCK
        damage = Damage.NONE
        if kind in (ENHANCED_PACKET_BLOCK, OBSOLETE_PACKET_BLOCK):
            damage = _read_packet_block(data, at + 8, end - 4, kind, container, frames)
        elif kind == SIMPLE_PACKET_BLOCK:
            damage = _read_simple_block(data, at + 8, end - 4, container, frames)
        elif kind == INTERFACE_BLOCK:
            damage = _read_interface_block(data, at + 8, end - 4, container)
        if damage != Damage.NONE:
            return damage
        _fetch_ahead(data, at, end)
        cursor.at = end
    return Damage.NONE


@kernel
def _read_packet_block(
    data: Bytes, at: int, end: int, kind: int, container: Container, frames: Frames
) -> Damage:
    cursor = container.cursor[0]
    big = cursor.big_endian
    start = at + 20
    if start > end or start + read_u32_in(big, data, at + 12) > end:
        return Damage.BAD_BLOCK
    wide = kind == ENHANCED_PACKET_BLOCK
    number = read_u32_in(big, data, at) if wide else read_u16_in(big, data, at)
    if number >= cursor.interfaces:
        return Damage.UNDECLARED_INTERFACE
    interface = container.interfaces[number]
    ticks = unsigned(read_u32_in(big, data, at + 4) << 32 | read_u32_in(big, data, at + 8))
    seconds = widen(min(ticks // interface.ticks_per_second, unsigned(MAX_SECONDS)))
    seconds = min(max(seconds + interface.offset_seconds, 0), MAX_SECONDS)
    fraction = (ticks % interface.ticks_per_second) * (1e9 / interface.ticks_per_second)
    cursor.last_time = seconds * 10**9 + int(fraction)
    captured = read_u32_in(big, data, at + 12)
    wire = read_u32_in(big, data, at + 16)
    _add_frame(cursor, frames, interface, start, captured, wire)
    return Damage.NONE


@kernel
def _read_simple_block(
    data: Bytes, at: int, end: int, container: Container, frames: Frames
) -> Damage:
    """A simple packet block has no time, so it takes that of the packet before."""
    cursor = container.cursor[0]
    interface = container.interfaces[0]
    if at + 4 > end:
        return Damage.BAD_BLOCK
    if cursor.interfaces == 0:
        return Damage.UNDECLARED_INTERFACE
    wire = read_u32_in(cursor.big_endian, data, at)
    captured = min(wire, end - at - 4, interface.snap_length or wire)
    _add_frame(cursor, frames, interface, at + 4, captured, wire)
    return Damage.NONE


@kernel
def _read_interface_block(data: Bytes, at: int, end: int, container: Container) -> Damage:
    cursor = container.cursor[0]
    if at + 8 > end:
        return Damage.BAD_BLOCK
    if cursor.interfaces == MAX_INTERFACES:
        return Damage.TOO_MANY_INTERFACES
    big = cursor.big_endian
    interface = container.interfaces[cursor.interfaces]
    interface.number = cursor.interfaces
    cursor.interfaces += 1
    interface.link_type = read_u16_in(big, data, at)
    interface.snap_length = read_u32_in(big, data, at + 4)
    interface.ticks_per_second = 10**6
    interface.offset_seconds = 0
    at += 8
    while at + 4 <= end:
        code = read_u16_in(big, data, at)
        length = read_u16_in(big, data, at + 2)
        at += 4
        if code == OPTION_END or at + length > end:
            break
        if code == OPTION_TIME_RESOLUTION and length == 1:
            base = 2 if read_u8(data, at) & 0x80 else 10
            power = read_u8(data, at) & 0x7F
            interface.ticks_per_second = base ** min(power, 62 if base == 2 else 18)
        elif code == OPTION_TIME_OFFSET and length == 8:
            first = read_u32_in(big, data, at)
            second = read_u32_in(big, data, at + 4)
            offset = first << 32 | second if big else second << 32 | first
            interface.offset_seconds = min(max(offset, -MAX_SECONDS), MAX_SECONDS)
        at += align4(length)
    return Damage.NONE
