"""Radiotap, and unencrypted 802.11 data frames."""

from trafficfsl.extract.layers.packet import Step, advance
from trafficfsl.extract.wire import align4, read_u8, read_u16, read_u16_little, read_u32_little
from trafficfsl.kernels import Bytes, Record, kernel

RADIOTAP_TIMER, RADIOTAP_FLAGS, RADIOTAP_MORE = 1, 2, 1 << 31
RADIOTAP_PADDED = 0x20
TYPE_MASK, TYPE_DATA, SUBTYPE_NO_BODY, SUBTYPE_QOS = 0x0F, 0x08, 0x40, 0x80
BOTH_DISTRIBUTION_BITS, PROTECTED, ORDERED = 0x03, 0x40, 0x80
QOS_AGGREGATE = 0x80
SUBFRAME_HEADER_BYTES = 14


@kernel
def decode_radiotap(data: Bytes, packet: Record) -> Step:
    start = packet.at
    if start + 8 > len(data) or start + read_u16_little(data, start + 2) > len(data):
        return Step.HEADER_CUT_SHORT
    length, present = read_u16_little(data, start + 2), read_u32_little(data, start + 4)
    field = 8
    while field + 4 <= length and read_u32_little(data, start + field - 4) & RADIOTAP_MORE:
        field += 4
    if present & RADIOTAP_TIMER:
        field = ((field + 7) & ~7) + 8
    if present & RADIOTAP_FLAGS and field < length:
        packet.padded_wifi = read_u8(data, start + field) & RADIOTAP_PADDED != 0
    return advance(packet, length, Step.WIFI)


@kernel
def decode_wifi(data: Bytes, packet: Record) -> Step:
    at = packet.at
    if at + 2 > len(data):
        return Step.HEADER_CUT_SHORT
    kind, flags = read_u8(data, at), read_u8(data, at + 1)
    if kind & TYPE_MASK != TYPE_DATA or kind & SUBTYPE_NO_BODY:
        return Step.NOT_IP
    if flags & PROTECTED:
        return Step.ENCRYPTED_WIFI
    qos_at = length = 30 if flags & BOTH_DISTRIBUTION_BITS == BOTH_DISTRIBUTION_BITS else 24
    if kind & SUBTYPE_QOS:
        length += 6 if flags & ORDERED else 2
    if packet.padded_wifi:
        length = align4(length)
    if at + length >= len(data):
        return Step.HEADER_CUT_SHORT
    if kind & SUBTYPE_QOS:
        if read_u8(data, at + qos_at) & QOS_AGGREGATE:
            return advance(packet, length, Step.WIFI_SUBFRAME)
        mesh_addresses = read_u8(data, at + length)
        if mesh_addresses <= 2:  # no LLC header starts so
            length += 6 + 6 * mesh_addresses
    return advance(packet, length, Step.LLC)


@kernel
def decode_wifi_subframe(data: Bytes, packet: Record) -> Step:
    """Read one packet of an aggregate (A-MSDU), and note where the next one starts."""
    if packet.at + SUBFRAME_HEADER_BYTES > len(data):
        return Step.HEADER_CUT_SHORT
    following = packet.at + align4(SUBFRAME_HEADER_BYTES + read_u16(data, packet.at + 12))
    if following + SUBFRAME_HEADER_BYTES < len(data):
        packet.next_subframe = following
    return advance(packet, SUBFRAME_HEADER_BYTES, Step.LLC)
