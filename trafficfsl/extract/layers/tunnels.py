"""Tunnel headers. A packet whose tunnel holds no IP stays in the outer flow."""

from trafficfsl.extract.layers.link import by_ether_type
from trafficfsl.extract.layers.packet import Step, advance
from trafficfsl.extract.wire import read_u8, read_u16
from trafficfsl.kernels import Bytes, Record, kernel

GRE_CHECKSUM, GRE_ROUTING, GRE_KEY, GRE_SEQUENCE, GRE_ACK = 0x8000, 0x4000, 0x2000, 0x1000, 0x80
ERSPAN_1_OR_2, ERSPAN_3, WCCP = 0x88BE, 0x22EB, 0x883E
VXLAN_HAS_NETWORK, VXLAN_HAS_PROTOCOL = 0x08, 0x04
GTP_USER_DATA, GTP_HAS_OPTIONS, GTP_HAS_EXTENSION = 255, 0x07, 0x04


@kernel
def decode_gre(data: Bytes, packet: Record) -> Step:
    """RFC 2784, 2890 and 2637, and the ERSPAN headers of draft-foschiano-erspan."""
    if packet.at + 4 > len(data):
        return Step.HEADER_CUT_SHORT
    flags, ether_type = read_u16(data, packet.at), read_u16(data, packet.at + 2)
    if flags & GRE_ROUTING:
        return Step.NOT_IP
    packet.at += 4
    for field in (GRE_CHECKSUM, GRE_KEY, GRE_SEQUENCE, GRE_ACK):
        packet.at += 4 if flags & field else 0
    if ether_type == ERSPAN_1_OR_2:  # type I has neither a sequence number nor a header
        return advance(packet, 8 if flags & GRE_SEQUENCE else 0, Step.ETHERNET)
    if ether_type == ERSPAN_3:
        if packet.at + 12 > len(data):
            return Step.HEADER_CUT_SHORT
        last_bits = read_u16(data, packet.at + 10)
        frame_type, has_subheader = last_bits >> 10 & 0x1F, last_bits & 1
        return advance(packet, 12 + 8 * has_subheader, Step.IP if frame_type else Step.ETHERNET)
    if ether_type == WCCP and packet.at < len(data):  # version 2 adds a word
        return advance(packet, 0 if read_u8(data, packet.at) >> 4 == 4 else 4, Step.IP)
    return by_ether_type(ether_type)


@kernel
def decode_vxlan(data: Bytes, packet: Record) -> Step:
    """RFC 7348, and its generic protocol extension."""
    if packet.at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    flags = read_u8(data, packet.at)
    if not flags & VXLAN_HAS_NETWORK:
        return Step.NOT_IP
    carries_ip = flags & VXLAN_HAS_PROTOCOL != 0 and read_u8(data, packet.at + 3) in (1, 2)
    return advance(packet, 8, Step.IP if carries_ip else Step.ETHERNET)


@kernel
def decode_geneve(data: Bytes, packet: Record) -> Step:
    """RFC 8926."""
    if packet.at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    first = read_u8(data, packet.at)
    if first >> 6 != 0:
        return Step.NOT_IP
    return advance(packet, 8 + 4 * first, by_ether_type(read_u16(data, packet.at + 2)))


@kernel
def decode_gtp(data: Bytes, packet: Record) -> Step:
    """GTP-U version 1 (3GPP TS 29.281)."""
    at = packet.at
    if at + 12 > len(data):
        return Step.HEADER_CUT_SHORT
    flags = read_u8(data, at)
    if flags >> 4 != 3 or read_u8(data, at + 1) != GTP_USER_DATA:
        return Step.NOT_IP
    at += 12 if flags & GTP_HAS_OPTIONS else 8
    # Each extension starts with its length, and the byte before it says that it is there.
    while flags & GTP_HAS_EXTENSION and at < len(data) and read_u8(data, at - 1) != 0:
        if read_u8(data, at) == 0:
            return Step.MALFORMED
        at += 4 * read_u8(data, at)
    packet.at = at
    return Step.IP
