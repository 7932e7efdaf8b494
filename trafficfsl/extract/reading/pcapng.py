"""Finds the frames in pcapng bytes (draft-ietf-opsawg-pcapng)."""

from trafficfsl.extract.reading import processes
from trafficfsl.extract.reading.frames import (
    MAX_INTERFACES,
    MAX_RECORD_BYTES,
    Container,
    Damage,
    FrameRecords,
    add_frame,
    fetch_ahead,
)
from trafficfsl.extract.wire import align4, read_u8, read_u16_in, read_u32_in
from trafficfsl.kernels import Bytes, kernel, outlined_kernel, unsigned, widen
from trafficfsl.kernels.memory import read_u32

MAX_SECONDS = 1 << 32  # the year 2106; keeps sums of nanoseconds inside 64 bits
SECTION_BLOCK = 0x0A0D0D0A
BYTE_ORDER_MAGIC = 0x1A2B3C4D
INTERFACE_BLOCK = 1
OBSOLETE_PACKET_BLOCK = 2
SIMPLE_PACKET_BLOCK = 3
ENHANCED_PACKET_BLOCK = 6
CUSTOM_BLOCK = 0xBAD
APPLE_PROCESS_BLOCK = 0x80000001
PCAPDROID_ENTERPRISE = 62652
PCAPDROID_UID_MAP = 1  # as the kind of its custom block, which follows a version
OPTION_END = 0
OPTION_COMMENT = 1
OPTION_PROCESS_NAME = 2
OPTION_TIME_RESOLUTION = 9
OPTION_TIME_OFFSET = 14
OPTION_PROCESS = 0x8001
OPTION_EFFECTIVE_PROCESS = 0x8003  # for which a daemon sends


@kernel
def walk_pcapng(data: Bytes, container: Container, frames: FrameRecords) -> Damage:
    cursor = container.cursor[0]
    while cursor.at + 12 <= len(data):
        at = cursor.at
        if read_u32(data, at) == SECTION_BLOCK:
            cursor.big_endian = read_u32(data, at + 8) == BYTE_ORDER_MAGIC
            if read_u32_in(cursor.big_endian, data, at + 8) != BYTE_ORDER_MAGIC:
                return Damage.BAD_BLOCK
            cursor.interfaces = 0
            container.processes[0].section += 1
            container.processes[0].blocks = 0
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
        elif kind == APPLE_PROCESS_BLOCK:
            _read_process_block(data[at + 8 : end - 4], container)
        elif kind == CUSTOM_BLOCK:
            _read_custom_block(data[at + 8 : end - 4], container)
        if damage != Damage.NONE:
            return damage
        fetch_ahead(data, at, end)
        cursor.at = end
    return Damage.NONE


@kernel
def _read_packet_block(
    data: Bytes, at: int, end: int, kind: int, container: Container, frames: FrameRecords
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
    add_frame(data, container, frames, interface, start, captured, wire)
    options_at = start + align4(captured)
    if options_at < end:
        frame = frames[cursor.frames - 1]
        if frame.process == processes.NO_PROCESS:
            frame.process = _process_in_options(data[options_at:end], container)
    return Damage.NONE


@kernel
def _option(big: bool, options: Bytes, at: int) -> tuple[int, int, int]:
    """Return the code of the option at `at`, and where its value starts and ends."""
    if at + 4 > len(options) or at + 4 + read_u16_in(big, options, at + 2) > len(options):
        return OPTION_END, at, at
    return read_u16_in(big, options, at), at + 4, at + 4 + read_u16_in(big, options, at + 2)


@outlined_kernel
def _process_in_options(options: Bytes, container: Container) -> int:
    big = container.cursor[0].big_endian
    known = container.processes[0]
    process = processes.NO_PROCESS
    code, start, end = _option(big, options, 0)
    while code != OPTION_END:
        if code == OPTION_COMMENT:
            process = process or processes.named_in_comment(known, options[start:end])
        elif code in (OPTION_PROCESS, OPTION_EFFECTIVE_PROCESS) and end - start == 4:
            named = processes.declared(known, read_u32_in(big, options, start))
            if named and (code == OPTION_EFFECTIVE_PROCESS or not process):
                process = named
        code, start, end = _option(big, options, align4(end))
    return process


@outlined_kernel
def _read_process_block(body: Bytes, container: Container) -> None:
    """Packets refer to Apple's process blocks by their positions in the section."""
    big = container.cursor[0].big_endian
    known = container.processes[0]
    code, start, end = _option(big, body, 4)  # after the process ID
    while code not in (OPTION_END, OPTION_PROCESS_NAME):
        code, start, end = _option(big, body, align4(end))
    if code == OPTION_PROCESS_NAME:
        processes.declare(known, known.blocks, body[start:end])
    known.blocks += 1


@outlined_kernel
def _read_custom_block(body: Bytes, container: Container) -> None:
    """PCAPdroid's holds a UID, two lengths, and the names of the package and of the app."""
    big = container.cursor[0].big_endian
    if len(body) < 14 or read_u32_in(big, body, 0) != PCAPDROID_ENTERPRISE:
        return
    if read_u8(body, 6) != PCAPDROID_UID_MAP or read_u32(body, 8) == processes.UNKNOWN_UID:
        return
    package = body[14 : 14 + read_u8(body, 12)]
    app = body[14 + len(package) :][: read_u8(body, 13)]
    key = processes.UID_KEY | read_u32_in(big, body, 8)
    processes.declare(container.processes[0], key, app if len(app) > 0 else package)


@kernel
def _read_simple_block(
    data: Bytes, at: int, end: int, container: Container, frames: FrameRecords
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
    add_frame(data, container, frames, interface, at + 4, captured, wire)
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
    options = data[at + 8 : end]
    code, start, end = _option(big, options, 0)
    while code != OPTION_END:
        if code == OPTION_TIME_RESOLUTION and end - start == 1:
            base = 2 if read_u8(options, start) & 0x80 else 10
            power = read_u8(options, start) & 0x7F
            interface.ticks_per_second = base ** min(power, 62 if base == 2 else 18)
        elif code == OPTION_TIME_OFFSET and end - start == 8:
            first = read_u32_in(big, options, start)
            second = read_u32_in(big, options, start + 4)
            offset = first << 32 | second if big else second << 32 | first
            interface.offset_seconds = min(max(offset, -MAX_SECONDS), MAX_SECONDS)
        code, start, end = _option(big, options, align4(end))
    return Damage.NONE
