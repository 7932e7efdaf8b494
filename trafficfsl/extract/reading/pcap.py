"""Finds the frames in pcap bytes (draft-ietf-opsawg-pcap)."""

from trafficfsl.extract.reading.frames import (
    MAX_RECORD_BYTES,
    Container,
    Damage,
    Format,
    FrameRecords,
    add_frame,
    fetch_ahead,
)
from trafficfsl.extract.wire import read_u8, read_u16_in, read_u32_in
from trafficfsl.kernels import Bytes, Record, kernel, widen
from trafficfsl.kernels.memory import read_u32

LIBPCAP_MAX_SNAP_LENGTH = 262_144
PCAP_MICROSECONDS = 0xA1B2C3D4
PCAP_NANOSECONDS = 0xA1B23C4D
PCAP_MODIFIED = 0xA1B2CD34
PCAP_HEADER_BYTES = 24
# Vendors lengthened the record's header and kept the magic number: Red Hat 6.1 and Nokia the
# usual one, and SuSE 6.3 the modified one.
RECORD_HEADER_CHOICES = (16, 24, 20)
MODIFIED_RECORD_HEADER_CHOICES = (24, 28, 28)
TRIED_RECORDS = 8


@kernel
def has_pcap_magic(data: Bytes, at: int) -> bool:
    big = read_u8(data, at) == PCAP_MICROSECONDS >> 24
    return read_u32_in(big, data, at) in (PCAP_MICROSECONDS, PCAP_NANOSECONDS, PCAP_MODIFIED)


@kernel
def starts_another_pcap(data: Bytes, at: int) -> bool:
    """A header has zeros where a record has its packet's length."""
    return at + 16 <= len(data) and read_u32(data, at + 12) == 0 and has_pcap_magic(data, at)


@kernel
def read_pcap_header(data: Bytes, cursor: Record, interface: Record) -> None:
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
def walk_pcap(data: Bytes, container: Container, frames: FrameRecords) -> Damage:
    cursor = container.cursor[0]
    interface = container.interfaces[0]
    big = cursor.big_endian
    tick = 10**9 // widen(interface.ticks_per_second)
    header_bytes = cursor.record_header_bytes or _likeliest_header_bytes(data, cursor)
    at = cursor.at
    while at + header_bytes <= len(data) and not starts_another_pcap(data, at):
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
        add_frame(data, container, frames, interface, at + header_bytes, captured, wire)
        fetch_ahead(data, at, at + header_bytes + captured)
        at += header_bytes + captured
        cursor.at = at
    return Damage.NONE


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
