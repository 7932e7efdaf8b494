"""Spells the rows' IP and MAC addresses."""

from trafficfsl.extract.flows.rows import RowRecords, TextColumn
from trafficfsl.extract.wire import write_byte, write_hex
from trafficfsl.kernels import Bytes, entry, kernel

LONGEST_ADDRESS = 39
MAC_TEXT_BYTES = 17
DOT = ord(".")
COLON = ord(":")
ZERO = ord("0")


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
