"""Radiotap, and unencrypted 802.11 data frames."""

from trafficfsl.extract.layers.link import MAC_BYTES, starts_snap
from trafficfsl.extract.layers.steps import Step, advance
from trafficfsl.extract.wire import align4, mix, read_u8, read_u48
from trafficfsl.kernels import Bytes, Record, kernel
from trafficfsl.kernels.memory import read_u16, read_u16_little, read_u32_little

RADIOTAP_TIMER = 1
RADIOTAP_FLAGS = 2
RADIOTAP_MORE = 1 << 31
RADIOTAP_PADDED = 0x20
RADIOTAP_BAD_CHECKSUM = 0x40
TYPE_MASK = 0x0F
TYPE_DATA = 0x08
SUBTYPE_NO_BODY = 0x40
SUBTYPE_QOS = 0x80
TO_DISTRIBUTION = 0x01
FROM_DISTRIBUTION = 0x02
RETRY = 0x08
PROTECTED = 0x40
ORDERED = 0x80
QOS_AGGREGATE = 0x80
HEADER_BYTES = 24
CIPHER_HEADER_BYTES = 8
SUBFRAME_HEADER_BYTES = 14
HAS_SEQUENCE = 1 << 12


@kernel
def decode_radiotap(data: Bytes, headers: Record) -> Step:
    start = headers.at
    if start + 8 > len(data) or start + read_u16_little(data, start + 2) > len(data):
        return Step.HEADER_CUT_SHORT
    length = read_u16_little(data, start + 2)
    present = read_u32_little(data, start + 4)
    field = 8
    while field + 4 <= length and read_u32_little(data, start + field - 4) & RADIOTAP_MORE:
        field += 4
    if present & RADIOTAP_TIMER:
        field = ((field + 7) & ~7) + 8
    if present & RADIOTAP_FLAGS and field < length:
        flags = read_u8(data, start + field)
        if flags & RADIOTAP_BAD_CHECKSUM:
            return Step.DAMAGED_WIFI
        headers.is_wifi_padded = flags & RADIOTAP_PADDED != 0
    return advance(headers, length, Step.WIFI)


@kernel
def is_data_frame(data: Bytes, at: int) -> bool:
    return at < len(data) and read_u8(data, at) & TYPE_MASK == TYPE_DATA


@kernel
def looks_like_wifi(data: Bytes) -> bool:
    """Recognise 802.11 in a file that says Ethernet, as Windows' pktmon writes them."""
    if not is_data_frame(data, 0):
        return False
    has_qos = read_u8(data, 0) & SUBTYPE_QOS
    return starts_snap(data, HEADER_BYTES + (2 if has_qos else 0))


@kernel
def decode_wifi(data: Bytes, headers: Record, is_swapped: bool) -> Step:
    """`is_swapped` says that the first two bytes are, as Cisco's access points tunnel them."""
    at = headers.at
    if at + 2 > len(data):
        return Step.HEADER_CUT_SHORT
    kind = read_u8(data, at + 1 if is_swapped else at)
    flags = read_u8(data, at if is_swapped else at + 1)
    if kind & TYPE_MASK != TYPE_DATA or kind & SUBTYPE_NO_BODY:
        return Step.NOT_IP
    has_four_addresses = flags & TO_DISTRIBUTION != 0 and flags & FROM_DISTRIBUTION != 0
    qos_at = HEADER_BYTES + (MAC_BYTES if has_four_addresses else 0)
    length = qos_at
    if kind & SUBTYPE_QOS:
        length += 6 if flags & ORDERED else 2
    if headers.is_wifi_padded:
        length = align4(length)
    if flags & PROTECTED:
        if not headers.may_be_decrypted:
            return Step.ENCRYPTED_WIFI
        # Whatever decrypted the frame may have left its flag, and its cipher's header.
        if starts_snap(data, at + length + CIPHER_HEADER_BYTES):
            length += CIPHER_HEADER_BYTES
        elif not starts_snap(data, at + length):
            return Step.ENCRYPTED_WIFI
    if at + length >= len(data):
        return Step.HEADER_CUT_SHORT
    _read_addresses(data, headers, flags)
    if kind & SUBTYPE_QOS:
        if read_u8(data, at + qos_at) & QOS_AGGREGATE:
            return advance(headers, length, Step.WIFI_SUBFRAME)
        mesh_addresses = read_u8(data, at + length)
        if mesh_addresses <= 2:  # no LLC header starts so
            length += 6 + MAC_BYTES * mesh_addresses
    return advance(headers, length, Step.LLC)


@kernel
def _read_addresses(data: Bytes, headers: Record, flags: int) -> None:
    at = headers.at
    receiver = read_u48(data, at + 4)
    transmitter = read_u48(data, at + 10)
    third = read_u48(data, at + 16)
    headers.destination_mac = third if flags & TO_DISTRIBUTION else receiver
    if not flags & FROM_DISTRIBUTION:
        headers.source_mac = transmitter
    else:
        headers.source_mac = read_u48(data, at + HEADER_BYTES) if flags & TO_DISTRIBUTION else third
    headers.interface = mix(headers.interface, transmitter)
    headers.wifi_sequence = HAS_SEQUENCE | read_u16_little(data, at + 22) >> 4
    headers.is_wifi_retry = flags & RETRY != 0


@kernel
def decode_wifi_subframe(data: Bytes, headers: Record) -> Step:
    """Read one packet of an aggregate (A-MSDU), and note where the next one starts."""
    at = headers.at
    if at + SUBFRAME_HEADER_BYTES > len(data):
        return Step.HEADER_CUT_SHORT
    headers.destination_mac = read_u48(data, at)
    headers.source_mac = read_u48(data, at + MAC_BYTES)
    following = at + align4(SUBFRAME_HEADER_BYTES + read_u16(data, at + 12))
    if following + SUBFRAME_HEADER_BYTES < len(data):
        headers.next_subframe = following
    return advance(headers, SUBFRAME_HEADER_BYTES, Step.LLC)
