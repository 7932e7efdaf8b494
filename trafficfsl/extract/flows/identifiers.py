"""Spells the rows' IP and MAC addresses, and their Community IDs.

By that ID (version 1, with seed 0) Zeek, Suricata and Wireshark know a flow.
"""

import string
from typing import Annotated

import numpy as np

from trafficfsl.extract.crypto.sha1 import BLOCK_WORDS, DIGEST_WORDS, LANES, SHA1, hash_blocks
from trafficfsl.extract.flows.rows import CLIENT, RowRecords, TextColumn, empty_text
from trafficfsl.extract.layers.numbers import Protocol
from trafficfsl.extract.wire import copy_bytes, read_u8, write_byte, write_hex
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel, unsigned, widen

LONGEST_ADDRESS = 39
MAC_TEXT_BYTES = 17
DOT = ord(".")
COLON = ord(":")
ZERO = ord("0")

PREFIX = np.frombuffer(b"1:", np.uint8)
ID_BYTES = 30
BASE64_DIGITS = np.frombuffer(
    f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/".encode(), np.uint8
)
BASE64_PADDING = ord("=")
PROTOCOLS_WITH_PORTS = (Protocol.TCP.value, Protocol.UDP.value, Protocol.SCTP.value)
ONE_WAY = -1


@entry
def spell_addresses(rows: RowRecords, end: int, ips: TextColumn, macs: TextColumn) -> int:
    """Write those of each row's client or server, as `end` says."""
    ip_at = 0
    mac_at = 0
    for index, row in enumerate(rows):
        high = row.addresses[2 * end]
        low = row.addresses[2 * end + 1]
        if row.version == 4:
            ip_at = _spell_ipv4(low, ips.text, ip_at)
        else:
            ip_at = _spell_ipv6(high, low, ips.text, ip_at)
        if row.macs[end] != 0:
            mac_at = _spell_mac(row.macs[end], macs.text, mac_at)
        ips.offsets[index + 1] = ip_at
        macs.offsets[index + 1] = mac_at
    return 0


@kernel
def _spell_mac(mac: int, text: Bytes, at: int) -> int:
    for shift in range(40, 0, -8):
        at = write_hex(mac >> shift, 2, text, at)
        at = write_byte(COLON, text, at)
    return write_hex(mac, 2, text, at)


@kernel
def _spell_ipv4(address: int, text: Bytes, at: int) -> int:
    for shift in (24, 16, 8, 0):
        octet = address >> shift & 0xFF
        if octet >= 100:
            at = write_byte(ZERO + octet // 100, text, at)
        if octet >= 10:
            at = write_byte(ZERO + octet // 10 % 10, text, at)
        at = write_byte(ZERO + octet % 10, text, at)
        if shift:
            at = write_byte(DOT, text, at)
    return at


@kernel
def _group(high: int, low: int, index: int) -> int:
    return (high if index < 4 else low) >> 48 - 16 * (index % 4) & 0xFFFF


@kernel
def _spell_ipv6(high: int, low: int, text: Bytes, at: int) -> int:
    """RFC 5952: the first of the longest runs of two or more zero groups becomes '::'."""
    skip_from = 8
    skip_to = 9
    run = 0
    for index in range(8):
        run = run + 1 if _group(high, low, index) == 0 else 0
        if run > skip_to - skip_from:
            skip_from = index + 1 - run
            skip_to = index + 1
    for index in range(8):
        if index == skip_from:
            at = write_byte(COLON, text, at)
            at = write_byte(COLON, text, at)
        elif not skip_from < index < skip_to:
            if index > 0 and index != skip_to:
                at = write_byte(COLON, text, at)
            group = _group(high, low, index)
            digits = 1 + (group > 0xF) + (group > 0xFF) + (group > 0xFFF)
            at = write_hex(group, digits, text, at)
    return at


def _counterparts(requests_and_replies: dict[int, int]) -> Array:
    table = np.full(256, ONE_WAY)
    for request, reply in requests_and_replies.items():
        table[request] = reply
        table[reply] = request
    return table


ICMP_COUNTERPARTS = _counterparts({8: 0, 10: 9, 13: 14, 15: 16, 17: 18})
ICMPV6_COUNTERPARTS = _counterparts({128: 129, 130: 131, 133: 134, 135: 136, 139: 140, 144: 145})


def community_ids(rows: Array) -> TextColumn:
    column = empty_text(len(rows), len(rows) * ID_BYTES)
    _write_ids(rows, np.zeros(1, SHA1), column)
    return column


@entry
def _write_ids(rows: RowRecords, scratch: Annotated[Array, SHA1], column: TextColumn) -> int:
    sha1 = scratch[0]
    for first in range(0, len(rows), LANES):
        count = min(LANES, len(rows) - first)
        for at in range(BLOCK_WORDS * LANES):
            sha1.schedule[at] = 0
        for lane in range(count):
            _write_block(rows[first + lane], sha1, lane)
        hash_blocks(sha1)
        for lane in range(count):
            end = _spell_digest(sha1, lane, column.text, (first + lane) * ID_BYTES)
            column.offsets[first + lane + 1] = end
    return 0


@kernel
def _write_block(row: Record, sha1: Record, lane: int) -> None:
    """Lay out seed, addresses, protocol and ports, with the lower endpoint first."""
    source = widen(row.first_sender)
    source_port = widen(row.client_port if source == CLIENT else row.server_port)
    destination_port = widen(row.server_port if source == CLIENT else row.client_port)
    is_icmp = row.protocol == Protocol.ICMP or row.protocol == Protocol.ICMPV6
    is_one_way = False
    if is_icmp:  # a type and its counterpart stand for the ports; without one, the code does
        counterparts = ICMP_COUNTERPARTS if row.protocol == Protocol.ICMP else ICMPV6_COUNTERPARTS
        source_port = widen(row.icmp_kind) >> 8
        is_one_way = counterparts[source_port] == ONE_WAY
        destination_port = widen(row.icmp_kind) & 0xFF if is_one_way else counterparts[source_port]
    ports = source_port << 16 | destination_port
    first = source
    is_higher = _endpoint(row, source, source_port) > _endpoint(row, 1 - source, destination_port)
    if is_higher and not is_one_way:
        first = 1 - source
        ports = destination_port << 16 | source_port
    at = 2  # after the seed
    for end in (first, 1 - first):
        if row.version == 4:
            at = _append(row.addresses[2 * end + 1], 4, sha1, lane, at)
        else:
            at = _append(row.addresses[2 * end], 8, sha1, lane, at)
            at = _append(row.addresses[2 * end + 1], 8, sha1, lane, at)
    at = _append(widen(row.protocol) << 8, 2, sha1, lane, at)
    if is_icmp or widen(row.protocol) in PROTOCOLS_WITH_PORTS:
        at = _append(ports, 4, sha1, lane, at)
    _append(0x8000, 2, sha1, lane, at)
    sha1.schedule[(BLOCK_WORDS - 1) * LANES + lane] = 8 * at


@kernel
def _endpoint(row: Record, end: int, port: int) -> tuple[int, int, int]:
    high = unsigned(row.addresses[2 * end])
    return high, unsigned(row.addresses[2 * end + 1]), unsigned(port)


@kernel
def _append(value: int, byte_count: int, sha1: Record, lane: int, at: int) -> int:
    for shift in range(8 * byte_count - 16, -1, -16):
        half_word = value >> shift & 0xFFFF
        sha1.schedule[unsigned((at >> 2) * LANES + lane)] |= half_word << (0 if at & 2 else 16)
        at += 2
    return at


@kernel
def _spell_digest(sha1: Record, lane: int, text: Bytes, at: int) -> int:
    """Write it in base64 (RFC 4648)."""
    at = copy_bytes(PREFIX, text, at)
    bits = 0
    bit_count = 0
    for index in range(DIGEST_WORDS):
        bits = bits << 32 | widen(sha1.digests[index * LANES + lane])
        bit_count += 32
        while bit_count >= 6:
            bit_count -= 6
            at = write_byte(read_u8(BASE64_DIGITS, bits >> bit_count & 0x3F), text, at)
    at = write_byte(read_u8(BASE64_DIGITS, bits << 6 - bit_count & 0x3F), text, at)
    return write_byte(BASE64_PADDING, text, at)
