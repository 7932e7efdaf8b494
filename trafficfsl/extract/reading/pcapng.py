"""Finds the frames in pcapng bytes (draft-ietf-opsawg-pcapng)."""

from trafficfsl.extract.reading.frames import (
    MAX_INTERFACES,
    MAX_RECORD_BYTES,
    Container,
    Damage,
    Frames,
    add_frame,
    fetch_ahead,
)
from trafficfsl.extract.wire import align4, read_u8, read_u16_in, read_u32_in
from trafficfsl.kernels import Bytes, kernel, unsigned, widen
from trafficfsl.kernels.memory import read_u32

MAX_SECONDS = 1 << 32  # the year 2106; keeps sums of nanoseconds inside 64 bits
SECTION_BLOCK = 0x0A0D0D0A
BYTE_ORDER_MAGIC = 0x1A2B3C4D
INTERFACE_BLOCK = 1
OBSOLETE_PACKET_BLOCK = 2
SIMPLE_PACKET_BLOCK = 3
ENHANCED_PACKET_BLOCK = 6
OPTION_END = 0
OPTION_TIME_RESOLUTION = 9
OPTION_TIME_OFFSET = 14


@kernel
def walk_pcapng(data: Bytes, container: Container, frames: Frames) -> Damage:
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
        fetch_ahead(data, at, end)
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
    add_frame(cursor, frames, interface, start, captured, wire)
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
    add_frame(cursor, frames, interface, at + 4, captured, wire)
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
