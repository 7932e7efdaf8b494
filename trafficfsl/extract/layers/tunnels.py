"""Tunnel headers. A packet whose tunnel holds no IP stays in the outer flow."""

from trafficfsl.extract.layers.link import ETHERNET_HEADER_BYTES, STEP_BY_NEXT_PROTOCOL
from trafficfsl.extract.layers.numbers import STEP_BY_ETHER_TYPE, EtherType, by_ether_type
from trafficfsl.extract.layers.steps import Step, advance, join_network, join_tenant, look_up
from trafficfsl.extract.layers.wifi import is_data_frame
from trafficfsl.extract.wire import read_u8, read_u24
from trafficfsl.kernels import Bytes, Record, kernel
from trafficfsl.kernels.memory import read_u16, read_u32

GRE_CHECKSUM = 0x8000
GRE_ROUTING = 0x4000
GRE_KEY = 0x2000
GRE_SEQUENCE = 0x1000
GRE_ACK = 0x80
ARUBA_FIRST_TYPE = 0x8200
ARUBA_LAST_TYPE = 0x8370
VXLAN_HAS_NETWORK = 0x08
VXLAN_HAS_PROTOCOL = 0x04
GTP_VERSION_1 = 3  # with the bit that tells GTP from its charging variant
GTP_USER_DATA = 255
GTP_HAS_OPTIONS = 0x07
GTP_HAS_EXTENSION = 0x04
TZSP_RECEIVED = 0x0100  # with the version
TZSP_TRANSMITTED = 0x0101
TZSP_ETHERNET = 1
TZSP_WIFI = 18
TZSP_PADDING = 0
TZSP_END = 1
L2TP_CONTROL = 0x8000
L2TP_HAS_LENGTH = 0x4000
L2TP_HAS_SEQUENCE = 0x0800
L2TP_HAS_OFFSET = 0x0200
L2TP_LONGEST_EXTRA = 12  # a cookie and a sublayer
CAPWAP_NATIVE_FRAME = 0x100
CAPWAP_FRAGMENT = 0x80
CAPWAP_KEEP_ALIVE = 0x08
TEREDO_AUTHENTICATION = 1
TEREDO_ORIGIN = 0


@kernel
def decode_gre(data: Bytes, headers: Record) -> Step:
    """RFC 2784, 2890 and 2637."""
    if headers.at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    flags = read_u16(data, headers.at)
    ether_type = read_u16(data, headers.at + 2)
    if flags & GRE_ROUTING:
        return Step.NOT_IP
    headers.at += 8 if flags & GRE_CHECKSUM else 4
    if flags & GRE_KEY:
        if headers.at + 4 > len(data):
            return Step.HEADER_CUT_SHORT
        _join_by_key(headers, read_u32(data, headers.at), ether_type)
        headers.at += 4
    headers.at += 4 if flags & GRE_SEQUENCE else 0
    headers.at += 4 if flags & GRE_ACK else 0
    if ether_type == EtherType.ERSPAN_1_OR_2:  # type I has neither a sequence number nor a header
        return advance(headers, 8 if flags & GRE_SEQUENCE else 0, Step.ETHERNET)
    if ether_type == EtherType.ERSPAN_3:
        return _decode_erspan_3(data, headers)
    if ether_type == EtherType.WCCP and headers.at < len(data):
        is_version_1 = read_u8(data, headers.at) >> 4 == 4  # version 2 adds a word
        return advance(headers, 0 if is_version_1 else 4, Step.IP)
    if ARUBA_FIRST_TYPE <= ether_type <= ARUBA_LAST_TYPE:
        return Step.WIFI
    return by_ether_type(ether_type, headers)


@kernel
def _join_by_key(headers: Record, key: int, ether_type: int) -> None:
    if ether_type == EtherType.PPP:
        join_network(headers, key & 0xFFFF)  # PPTP keeps the payload's length in the rest
    elif ether_type == EtherType.BRIDGED_ETHERNET and key > 0xFF:
        join_tenant(headers, key >> 8)  # NVGRE spreads flows with the last byte (RFC 7637)
    else:
        join_tenant(headers, key)


@kernel
def _decode_erspan_3(data: Bytes, headers: Record) -> Step:
    """draft-foschiano-erspan."""
    if headers.at + 12 > len(data):
        return Step.HEADER_CUT_SHORT
    last_bits = read_u16(data, headers.at + 10)
    is_ethernet = last_bits >> 10 & 0x1F == 0
    has_subheader = last_bits & 1
    return advance(headers, 20 if has_subheader else 12, Step.ETHERNET if is_ethernet else Step.IP)


@kernel
def decode_vxlan(data: Bytes, headers: Record) -> Step:
    """RFC 7348, and its generic protocol extension."""
    at = headers.at
    if at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    flags = read_u8(data, at)
    if not flags & VXLAN_HAS_NETWORK:
        return Step.NOT_IP
    join_tenant(headers, read_u24(data, at + 4))
    if flags & VXLAN_HAS_PROTOCOL and read_u8(data, at + 3) != 0:
        return advance(headers, 8, look_up(STEP_BY_NEXT_PROTOCOL, read_u8(data, at + 3)))
    return advance(headers, 8, Step.ETHERNET)


@kernel
def decode_geneve(data: Bytes, headers: Record) -> Step:
    """RFC 8926."""
    at = headers.at
    if at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    version = read_u8(data, at) >> 6
    if version != 0:
        return Step.NOT_IP
    join_tenant(headers, read_u24(data, at + 4))
    option_bytes = 4 * read_u8(data, at)
    return advance(headers, 8 + option_bytes, by_ether_type(read_u16(data, at + 2), headers))


@kernel
def decode_gtp(data: Bytes, headers: Record) -> Step:
    """GTP-U version 1 (3GPP TS 29.281)."""
    at = headers.at
    if at + 12 > len(data):
        return Step.HEADER_CUT_SHORT
    flags = read_u8(data, at)
    if flags >> 4 != GTP_VERSION_1 or read_u8(data, at + 1) != GTP_USER_DATA:
        return Step.NOT_IP
    join_network(headers, read_u32(data, at + 4))
    at += 12 if flags & GTP_HAS_OPTIONS else 8
    # Each extension starts with its length, and the byte before it says that it is there.
    while flags & GTP_HAS_EXTENSION and at < len(data) and read_u8(data, at - 1) != 0:
        if read_u8(data, at) == 0:
            return Step.MALFORMED
        at += 4 * read_u8(data, at)
    headers.at = at
    return Step.IP


@kernel
def decode_tzsp(data: Bytes, headers: Record) -> Step:
    """Read the TaZmen Sniffer Protocol, in which MikroTik's routers send what they capture."""
    at = headers.at
    if at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    if read_u16(data, at) not in (TZSP_RECEIVED, TZSP_TRANSMITTED):
        return Step.NOT_IP
    encapsulation = read_u16(data, at + 2)
    at += 4
    while at + 1 < len(data) and read_u8(data, at) != TZSP_END:
        at += 1 if read_u8(data, at) == TZSP_PADDING else 2 + read_u8(data, at + 1)
    headers.at = at + 1
    if encapsulation == TZSP_ETHERNET:
        return Step.ETHERNET
    return Step.WIFI if encapsulation == TZSP_WIFI else Step.NOT_IP


@kernel
def decode_l2tp(data: Bytes, headers: Record) -> Step:
    """Version 2 (RFC 2661), and version 3 over UDP (RFC 3931)."""
    at = headers.at
    if at + 14 > len(data):
        return Step.HEADER_CUT_SHORT
    flags = read_u16(data, at)
    version = flags & 0xF
    if flags & L2TP_CONTROL or version not in (2, 3):
        return Step.NOT_IP
    if version == 3:
        return advance(headers, 4, Step.L2TP_SESSION)
    at += 4 if flags & L2TP_HAS_LENGTH else 2
    join_network(headers, read_u32(data, at))  # the tunnel and the session
    at += 8 if flags & L2TP_HAS_SEQUENCE else 4
    if flags & L2TP_HAS_OFFSET:
        at += 2 + read_u16(data, at)
    headers.at = at
    return Step.PPP


@kernel
def decode_l2tp_session(data: Bytes, headers: Record) -> Step:
    """Read version 3's session. Only its two ends know what follows, so look for Ethernet."""
    at = headers.at
    if at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    session = read_u32(data, at)
    if session == 0:  # a control message
        return Step.NOT_IP
    join_network(headers, session)
    for extra_bytes in range(0, L2TP_LONGEST_EXTRA + 1, 4):
        content_at = at + 4 + extra_bytes + ETHERNET_HEADER_BYTES
        if content_at >= len(data):
            break
        step = look_up(STEP_BY_ETHER_TYPE, read_u16(data, content_at - 2))
        if step == Step.VLAN or (step == Step.IP and read_u8(data, content_at) >> 4 in (4, 6)):
            return advance(headers, 4 + extra_bytes, Step.ETHERNET)
    return Step.NOT_IP


@kernel
def decode_capwap(data: Bytes, headers: Record) -> Step:
    """RFC 5415's data channel."""
    at = headers.at
    if at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    bits = read_u32(data, at)
    is_encrypted = bits >> 24 != 0
    is_later_fragment = bits & CAPWAP_FRAGMENT != 0 and read_u16(data, at + 6) >> 3 != 0
    header_bytes = 4 * (bits >> 19 & 0x1F)
    if is_encrypted or is_later_fragment or bits & CAPWAP_KEEP_ALIVE or header_bytes < 8:
        return Step.NOT_IP
    headers.at += header_bytes
    if not bits & CAPWAP_NATIVE_FRAME:
        return Step.ETHERNET
    return Step.WIFI if is_data_frame(data, headers.at) else Step.WIFI_SWAPPED


@kernel
def decode_teredo(data: Bytes, headers: Record) -> Step:
    """RFC 4380."""
    at = headers.at
    if at + 4 <= len(data) and read_u16(data, at) == TEREDO_AUTHENTICATION:
        at += 13 + read_u8(data, at + 2) + read_u8(data, at + 3)
    if at + 2 <= len(data) and read_u16(data, at) == TEREDO_ORIGIN:
        at += 8
    if at >= len(data) or read_u8(data, at) >> 4 != 6:
        return Step.NOT_IP
    headers.at = at
    return Step.IP
