"""Wired link layers, and the headers that capture interfaces put before them.

Each decoder reads the header at `packet.at` in the frame `data`, moves past it, and returns the
next step. Link types are those of tcpdump's registry.
"""

from trafficfsl.extract.layers.packet import Step, advance
from trafficfsl.extract.wire import (
    align4,
    read_u8,
    read_u16,
    read_u16_in,
    read_u16_little,
    read_u32,
    read_u32_little,
)
from trafficfsl.kernels import Bytes, Record, kernel

MAX_802_3_LENGTH = 1500
SNAP_HEADER = 0xAAAA03
NFLOG_PAYLOAD = 9
ARPHRD_RADIOTAP = 803
INTERNET_FAMILIES = (2, 10, 23, 24, 28, 30)  # IPv4, then IPv6 as each system numbers it


@kernel
def by_link_type(link_type: int, packet: Record) -> Step:
    if link_type == 1:
        return Step.ETHERNET
    if link_type in (12, 14, 101, 228, 229):
        return Step.IP
    if link_type in (0, 108):
        return Step.LOOPBACK
    if link_type == 113:
        return Step.LINUX_COOKED
    if link_type == 276:
        return Step.LINUX_COOKED_2
    if link_type in (9, 50):
        return Step.PPP
    if link_type == 166:  # pppd puts the direction in place of the address byte
        return advance(packet, 2, Step.PPP)
    if link_type in (204, 205):  # PPP or Cisco HDLC after a direction byte
        return advance(packet, 1, Step.PPP)
    if link_type == 51:
        return Step.PPPOE
    if link_type in (104, 112):
        return Step.CISCO_HDLC
    if link_type in (11, 100, 106):  # ATM
        return Step.LLC
    if link_type == 219:
        return Step.MPLS
    if link_type == 239:
        return Step.NFLOG
    if link_type in (149, 258):
        return Step.PKTAP
    if link_type == 105:
        return Step.WIFI
    if link_type == 127:
        return Step.RADIOTAP
    if link_type == 192:
        return Step.PPI
    return Step.UNSUPPORTED_LINK_TYPE


@kernel
def by_ether_type(ether_type: int) -> Step:
    if ether_type in (0x0800, 0x86DD):
        return Step.IP
    if ether_type in (0x8100, 0x88A8, 0x9100, 0x9200, 0x9300):
        return Step.VLAN
    if ether_type in (0x8847, 0x8848):
        return Step.MPLS
    if ether_type == 0x8864:
        return Step.PPPOE
    if ether_type == 0x880B:
        return Step.PPP
    if ether_type == 0x6558:
        return Step.ETHERNET
    if ether_type <= MAX_802_3_LENGTH or ether_type == 0x8870:
        return Step.LLC
    return Step.NOT_IP


@kernel
def decode_typed_header(data: Bytes, packet: Record, header_bytes: int, type_at: int) -> Step:
    """Read a header of fixed length with an EtherType in it: Ethernet, a VLAN tag and the like."""
    if packet.at + header_bytes > len(data):
        return Step.HEADER_CUT_SHORT
    return advance(packet, header_bytes, by_ether_type(read_u16(data, packet.at + type_at)))


@kernel
def decode_linux_cooked(data: Bytes, packet: Record, version: int) -> Step:
    header_bytes, hardware_at, type_at = (16, 2, 14) if version == 1 else (20, 8, 0)
    hardware_at += packet.at
    step = decode_typed_header(data, packet, header_bytes, type_at)
    if step != Step.HEADER_CUT_SHORT and read_u16(data, hardware_at) == ARPHRD_RADIOTAP:
        return Step.RADIOTAP
    return step


@kernel
def decode_llc(data: Bytes, packet: Record) -> Step:
    """Read an 802.2 header, and the SNAP header after it (RFC 1042)."""
    at = packet.at
    if at + 8 > len(data):
        return Step.NOT_IP
    if read_u32(data, at) >> 8 == 0x060603:  # IP's own service access point
        return advance(packet, 3, Step.IP)
    organisation = read_u32(data, at + 2) & 0xFFFFFF
    if read_u32(data, at) >> 8 != SNAP_HEADER:
        return Step.NOT_IP
    if organisation == 0x0080C2 and read_u16(data, at + 6) in (1, 7):  # bridged (RFC 2684)
        return advance(packet, 10, Step.ETHERNET)
    if organisation not in (0, 0xF8):
        return Step.NOT_IP
    return decode_typed_header(data, packet, 8, 6)


@kernel
def decode_mpls(data: Bytes, packet: Record) -> Step:
    """Read one label (RFC 3032). Only its first four bits tell what the last one carries."""
    if packet.at + 5 > len(data):
        return Step.HEADER_CUT_SHORT
    if not read_u8(data, packet.at + 2) & 1:
        return advance(packet, 4, Step.MPLS)
    first_bits = read_u8(data, packet.at + 4) >> 4
    if first_bits in (4, 6):
        return advance(packet, 4, Step.IP)
    # An Ethernet pseudowire may start with a control word, whose first 16 bits are zero
    # (RFC 4448). An address that starts so is much rarer.
    has_control_word = packet.at + 6 <= len(data) and read_u16(data, packet.at + 4) == 0
    return advance(packet, 8 if has_control_word else 4, Step.ETHERNET)


@kernel
def decode_ppp(data: Bytes, packet: Record) -> Step:
    """Read a PPP header, whose address and protocol may be compressed (RFC 1661, 1662)."""
    if packet.at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    if read_u16(data, packet.at) in (0x0F00, 0x8F00):
        return Step.CISCO_HDLC
    if read_u16(data, packet.at) == 0xFF03:
        packet.at += 2
    compressed = read_u8(data, packet.at) & 1
    protocol = read_u8(data, packet.at) if compressed else read_u16(data, packet.at)
    packet.at += 2 - compressed
    if protocol in (0x21, 0x57):
        return Step.IP
    return Step.MPLS if protocol in (0x0281, 0x0283) else Step.NOT_IP


@kernel
def decode_loopback(data: Bytes, packet: Record) -> Step:
    if packet.at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    family = min(read_u32(data, packet.at), read_u32_little(data, packet.at))  # either byte order
    return advance(packet, 4, Step.IP) if family in INTERNET_FAMILIES else Step.NOT_IP


@kernel
def decode_nflog(data: Bytes, packet: Record) -> Step:
    at = packet.at + 4
    if at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    # Attributes are in the capturing host's byte order, and the first has a small type.
    big = read_u8(data, at + 2) == 0
    while at + 4 <= len(data):
        length = read_u16_in(big, data, at)
        if read_u16_in(big, data, at + 2) == NFLOG_PAYLOAD:
            packet.at = at + 4
            return Step.IP
        if length < 4:
            return Step.MALFORMED
        at += align4(length)
    return Step.NOT_IP


@kernel
def decode_pktap(data: Bytes, packet: Record) -> Step:
    at = packet.at
    if at + 12 > len(data) or at + read_u32_little(data, at) > len(data):
        return Step.HEADER_CUT_SHORT
    packet.at += read_u32_little(data, at)
    return by_link_type(read_u32_little(data, at + 8), packet)


@kernel
def decode_ppi(data: Bytes, packet: Record) -> Step:
    at = packet.at
    if at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    packet.at += read_u16_little(data, at + 2)
    return by_link_type(read_u32_little(data, at + 4), packet)
