"""Wired link layers, switches' tags, and the headers that capture interfaces put before them.

Each decoder reads the header at `headers.at` in the frame `data`, moves past it, and returns the
next step.
"""

from trafficfsl.extract.layers.numbers import MAX_802_3_LENGTH, by_ether_type, by_link_type
from trafficfsl.extract.layers.steps import (
    Step,
    advance,
    forget_link,
    join_network,
    join_tenant,
    look_up,
    step_table,
)
from trafficfsl.extract.wire import align4, mix, read_u8, read_u16_in, read_u24, read_u48
from trafficfsl.kernels import Bytes, Record, kernel
from trafficfsl.kernels.memory import read_u16, read_u16_little, read_u32, read_u32_little

ETHERNET_HEADER_BYTES = 14
MAC_BYTES = 6
VLAN_ID_MASK = 0x0FFF
SNAP_HEADER = 0xAAAA03
IP_OVER_LLC_HEADER = 0x060603
ETHER_TYPE_ORGANISATIONS = (0x000000, 0x0000F8)
BRIDGING_ORGANISATION = 0x0080C2
BRIDGED_ETHERNET_KINDS = (1, 7)
PPP_ADDRESS_AND_CONTROL = 0xFF03
PPP_IP_PROTOCOLS = (0x21, 0x57)
PPP_MPLS_PROTOCOLS = (0x0281, 0x0283)
CISCO_HDLC_STARTS = (0x0F00, 0x8F00)
NFLOG_PAYLOAD = 9
ARPHRD_RADIOTAP = 803
INTERNET_FAMILIES = (2, 10, 23, 24, 28, 30)  # IPv4, then IPv6 as each system numbers it

MACSEC_HAS_CHANNEL = 0x20
MACSEC_ENCRYPTED = 0x08
NSH_LENGTH_MASK = 0x3F
# The numbers that NSH and VXLAN's protocol extension share.
STEP_BY_NEXT_PROTOCOL = step_table(
    1 << 8, Step.NOT_IP, {Step.IP: [1, 2], Step.ETHERNET: [3], Step.NSH: [4], Step.MPLS: [5]}
)


@kernel
def decode_typed_header(data: Bytes, headers: Record, header_bytes: int) -> Step:
    """Read a header of fixed length that ends in an EtherType."""
    if headers.at + header_bytes > len(data):
        return Step.HEADER_CUT_SHORT
    headers.at += header_bytes
    return by_ether_type(read_u16(data, headers.at - 2), headers)


@kernel
def decode_ethernet(data: Bytes, headers: Record) -> Step:
    if headers.at + ETHERNET_HEADER_BYTES > len(data):
        return Step.HEADER_CUT_SHORT
    headers.destination_mac = read_u48(data, headers.at)
    headers.source_mac = read_u48(data, headers.at + MAC_BYTES)
    return decode_typed_header(data, headers, ETHERNET_HEADER_BYTES)


@kernel
def decode_vlan(data: Bytes, headers: Record) -> Step:
    """IEEE 802.1Q. A tag of VLAN 0 only gives a priority."""
    if headers.at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    vlan = read_u16(data, headers.at) & VLAN_ID_MASK
    if vlan != 0:
        headers.vlan = headers.vlan or vlan
        join_network(headers, vlan)
    return decode_typed_header(data, headers, 4)


@kernel
def decode_linux_sll(data: Bytes, headers: Record) -> Step:
    at = headers.at
    if at + 16 > len(data):
        return Step.HEADER_CUT_SHORT
    headers.interface = mix(headers.interface, read_u32(data, at))  # direction and hardware
    if read_u16(data, at + 4) == MAC_BYTES:
        headers.source_mac = read_u48(data, at + 6)
    if read_u16(data, at + 2) == ARPHRD_RADIOTAP:
        return advance(headers, 16, Step.RADIOTAP)
    return decode_typed_header(data, headers, 16)


@kernel
def decode_linux_sll2(data: Bytes, headers: Record) -> Step:
    at = headers.at
    if at + 20 > len(data):
        return Step.HEADER_CUT_SHORT
    interface_index = read_u32(data, at + 4)
    direction = read_u8(data, at + 10)
    headers.interface = mix(headers.interface, interface_index << 8 | direction)
    if read_u8(data, at + 11) == MAC_BYTES:
        headers.source_mac = read_u48(data, at + 12)
    if read_u16(data, at + 8) == ARPHRD_RADIOTAP:
        return advance(headers, 20, Step.RADIOTAP)
    return advance(headers, 20, by_ether_type(read_u16(data, at), headers))


@kernel
def starts_snap(data: Bytes, at: int) -> bool:
    return at + 8 <= len(data) and read_u32(data, at) == SNAP_HEADER << 8


@kernel
def decode_llc(data: Bytes, headers: Record) -> Step:
    """Read an 802.2 header, and the SNAP header after it (RFC 1042)."""
    at = headers.at
    if at + 8 > len(data):
        return Step.NOT_IP
    if read_u24(data, at) == IP_OVER_LLC_HEADER:
        return advance(headers, 3, Step.IP)
    if read_u24(data, at) != SNAP_HEADER:
        return Step.NOT_IP
    organisation = read_u24(data, at + 3)
    if organisation == BRIDGING_ORGANISATION and read_u16(data, at + 6) in BRIDGED_ETHERNET_KINDS:
        return advance(headers, 10, Step.ETHERNET)  # RFC 2684
    if organisation not in ETHER_TYPE_ORGANISATIONS:
        return Step.NOT_IP
    return decode_typed_header(data, headers, 8)


@kernel
def decode_mpls(data: Bytes, headers: Record) -> Step:
    """Read one label (RFC 3032). Only its first four bits tell what the last one carries."""
    at = headers.at
    if at + 5 > len(data):
        return Step.HEADER_CUT_SHORT
    is_last = read_u8(data, at + 2) & 1
    if not is_last:
        return advance(headers, 4, Step.MPLS)
    if read_u8(data, at + 4) >> 4 in (4, 6):
        return advance(headers, 4, Step.IP)
    # An Ethernet pseudowire may start with a control word, whose first 16 bits are zero
    # (RFC 4448). An address that starts so is much rarer.
    has_control_word = at + 6 <= len(data) and read_u16(data, at + 4) == 0
    return advance(headers, 8 if has_control_word else 4, Step.ETHERNET)


@kernel
def decode_ppp(data: Bytes, headers: Record) -> Step:
    """Read a PPP header, whose address and protocol may be compressed (RFC 1661, 1662)."""
    if headers.at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    if read_u16(data, headers.at) in CISCO_HDLC_STARTS:
        return Step.CISCO_HDLC
    if read_u16(data, headers.at) == PPP_ADDRESS_AND_CONTROL:
        headers.at += 2
    is_compressed = read_u8(data, headers.at) & 1
    protocol = read_u8(data, headers.at) if is_compressed else read_u16(data, headers.at)
    headers.at += 1 if is_compressed else 2
    if protocol in PPP_IP_PROTOCOLS:
        return Step.IP
    return Step.MPLS if protocol in PPP_MPLS_PROTOCOLS else Step.NOT_IP


@kernel
def decode_loopback(data: Bytes, headers: Record) -> Step:
    """Read an address family in either byte order. Some systems put PPP or an EtherType there."""
    at = headers.at
    if at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    if min(read_u32(data, at), read_u32_little(data, at)) in INTERNET_FAMILIES:
        return advance(headers, 4, Step.IP)
    if read_u16(data, at) == PPP_ADDRESS_AND_CONTROL:
        return Step.PPP
    ether_type = read_u16(data, at + 2) or read_u16_little(data, at)
    if ether_type <= MAX_802_3_LENGTH:
        return Step.NOT_IP
    return advance(headers, 4, by_ether_type(ether_type, headers))


@kernel
def decode_nflog(data: Bytes, headers: Record) -> Step:
    at = headers.at + 4
    if at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    # Attributes are in the capturing host's byte order, and the first has a small type.
    big_endian = read_u8(data, at + 2) == 0
    while at + 4 <= len(data):
        length = read_u16_in(big_endian, data, at)
        if read_u16_in(big_endian, data, at + 2) == NFLOG_PAYLOAD:
            headers.at = at + 4
            return Step.IP
        if length < 4:
            return Step.MALFORMED
        at += align4(length)
    return Step.NOT_IP


@kernel
def decode_pktap(data: Bytes, headers: Record) -> Step:
    at = headers.at
    if at + 12 > len(data) or at + read_u32_little(data, at) > len(data):
        return Step.HEADER_CUT_SHORT
    return advance(headers, read_u32_little(data, at), by_link_type(read_u32_little(data, at + 8)))


@kernel
def decode_ppi(data: Bytes, headers: Record) -> Step:
    at = headers.at
    if at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    step = by_link_type(read_u32_little(data, at + 4))
    return advance(headers, read_u16_little(data, at + 2), step)


@kernel
def decode_cisco_metadata(data: Bytes, headers: Record) -> Step:
    """Read a version, a length in words, the options (a security group tag) and an EtherType."""
    if headers.at + 2 > len(data):
        return Step.HEADER_CUT_SHORT
    option_words = max(read_u8(data, headers.at + 1), 1)
    return decode_typed_header(data, headers, 4 + 4 * option_words)


@kernel
def decode_fabric_path(headers: Record) -> Step:
    forget_link(headers)
    return advance(headers, 2, Step.ETHERNET)


@kernel
def decode_pbb(data: Bytes, headers: Record) -> Step:
    """IEEE 802.1ah. The service identifier stands for the backbone's VLAN."""
    if headers.at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    forget_link(headers)
    join_tenant(headers, read_u24(data, headers.at + 1))
    return advance(headers, 4, Step.ETHERNET)


@kernel
def decode_nsh(data: Bytes, headers: Record) -> Step:
    """RFC 8300."""
    if headers.at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    header_bytes = 4 * (read_u8(data, headers.at + 1) & NSH_LENGTH_MASK)
    if header_bytes < 8:
        return Step.MALFORMED
    step = look_up(STEP_BY_NEXT_PROTOCOL, read_u8(data, headers.at + 3))
    return advance(headers, header_bytes, step)


@kernel
def decode_macsec(data: Bytes, headers: Record) -> Step:
    """IEEE 802.1AE."""
    if headers.at >= len(data):
        return Step.HEADER_CUT_SHORT
    control = read_u8(data, headers.at)
    if control & MACSEC_ENCRYPTED:
        return Step.ENCRYPTED_MACSEC
    return decode_typed_header(data, headers, 16 if control & MACSEC_HAS_CHANNEL else 8)
