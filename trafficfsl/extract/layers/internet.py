"""IPv4, IPv6 and the transport protocols.

Sizes are the stated ones, not the captured ones: padding and a snap length must not change them.
"""

from trafficfsl.extract.layers.packet import (
    FIRST_FRAGMENT,
    FIRST_PORT_SHIFT,
    LAST_FRAGMENT,
    MIDDLE_FRAGMENT,
    PROTOCOL_SHIFT,
    VERSION_SHIFT,
    WHOLE,
    Step,
    advance,
)
from trafficfsl.extract.wire import read_i64, read_u8, read_u16, read_u32
from trafficfsl.features.summary import TCP, UDP
from trafficfsl.kernels import Bytes, Record, kernel

ICMP, IPV4_IN_IP, IPV6_IN_IP, GRE, ESP, ICMPV6, ETHERIP, SCTP = 1, 4, 41, 47, 50, 58, 97, 132
MPLS_IN_IP, ETHERNET_IN_IP = 137, 143
HOP_BY_HOP, ROUTING, FRAGMENT, AUTHENTICATION, NO_NEXT_HEADER, DESTINATION = 0, 43, 44, 51, 59, 60
IPV4_HEADER_BYTES, IPV6_HEADER_BYTES, TCP_HEADER_BYTES, UDP_HEADER_BYTES = 20, 40, 20, 8
TCP_THROUGH_FLAGS = 14
MAX_PAYLOAD_BYTES = 1 << 30
VXLAN_PORTS, GENEVE_PORT, GTP_PORT, GRE_PORT, MPLS_PORT = (4789, 4790, 8472), 6081, 2152, 4754, 6635


@kernel
def decode_ip(data: Bytes, packet: Record, wire_bytes: int) -> Step:
    if packet.at + IPV4_HEADER_BYTES > len(data):
        return Step.HEADER_CUT_SHORT
    version = read_u8(data, packet.at) >> 4
    packet.key[4], packet.fragment = version << VERSION_SHIFT, WHOLE
    if version == 4:
        return _decode_ipv4(data, packet, wire_bytes)
    return _decode_ipv6(data, packet, wire_bytes) if version == 6 else Step.MALFORMED


@kernel
def _decode_ipv4(data: Bytes, packet: Record, wire_bytes: int) -> Step:
    """RFC 791."""
    at = packet.at
    header_bytes = (read_u8(data, at) & 0xF) * 4
    length = read_u16(data, at + 2) or wire_bytes - at  # segmentation offload leaves it 0
    if header_bytes < IPV4_HEADER_BYTES or length < header_bytes:
        return Step.MALFORMED
    packet.key[0], packet.key[1] = 0, read_u32(data, at + 12)
    packet.key[2], packet.key[3] = 0, read_u32(data, at + 16)
    packet.protocol, packet.stated_end = read_u8(data, at + 9), at + length
    packet.at += header_bytes
    fragment = read_u16(data, at + 6)
    name = read_u8(data, at + 9) << 16 | read_u16(data, at + 4)
    return _note_fragment(packet, name, (fragment & 0x1FFF) * 8, fragment & 0x2000 != 0)


@kernel
def _decode_ipv6(data: Bytes, packet: Record, wire_bytes: int) -> Step:
    """RFC 8200."""
    at = packet.at
    if at + IPV6_HEADER_BYTES > len(data):
        return Step.HEADER_CUT_SHORT
    for word in range(4):
        packet.key[word] = read_i64(data, at + 8 + 8 * word)
    length, packet.protocol = read_u16(data, at + 4), read_u8(data, at + 6)
    packet.stated_end = at + IPV6_HEADER_BYTES + length
    if length == 0 and packet.protocol != NO_NEXT_HEADER:  # a jumbogram, or offload
        packet.stated_end = wire_bytes
    return advance(packet, IPV6_HEADER_BYTES, Step.IP_PAYLOAD)


@kernel
def _note_fragment(packet: Record, name: int, offset: int, more: bool) -> Step:
    if offset == 0 and not more:
        return Step.IP_PAYLOAD
    packet.fragment_id = name
    packet.fragment_end = offset + min(packet.stated_end - packet.at, MAX_PAYLOAD_BYTES)
    if offset == 0:
        packet.fragment = FIRST_FRAGMENT
        return Step.IP_PAYLOAD
    packet.fragment = MIDDLE_FRAGMENT if more else LAST_FRAGMENT
    return Step.LATER_FRAGMENT


@kernel
def decode_ip_payload(data: Bytes, packet: Record) -> Step:
    """Read what follows an IP header. Unless it is an extension, the packet now has a flow."""
    protocol = packet.protocol
    if protocol == TCP:
        return _decode_tcp(data, packet)
    packet.tcp_flags = packet.window = 0
    if protocol == UDP:
        return _decode_udp(data, packet)
    is_ipv6 = packet.key[4] >> VERSION_SHIFT == 6
    if protocol == AUTHENTICATION or (
        is_ipv6 and protocol in (HOP_BY_HOP, ROUTING, FRAGMENT, DESTINATION)
    ):
        return _decode_extension(data, packet)
    if protocol == SCTP:
        if packet.at + 4 > len(data):
            return Step.HEADER_CUT_SHORT
        return _take_payload(packet, read_u32(data, packet.at), 12, Step.USED)
    if protocol in (ICMP, ICMPV6, ESP):
        return _take_payload(packet, 0, 8, Step.USED)
    if protocol in (IPV4_IN_IP, IPV6_IN_IP):
        return _take_payload(packet, 0, 0, Step.IP)
    if protocol in (ETHERIP, ETHERNET_IN_IP):
        return _take_payload(packet, 0, 2 if protocol == ETHERIP else 0, Step.ETHERNET)
    step = Step.GRE if protocol == GRE else Step.MPLS if protocol == MPLS_IN_IP else Step.USED
    return _take_payload(packet, 0, 0, step)


@kernel
def _take_payload(packet: Record, ports: int, header_bytes: int, step: Step) -> Step:
    packet.key[4] |= packet.protocol << PROTOCOL_SHIFT | ports
    packet.at += header_bytes
    packet.size = min(max(packet.stated_end - packet.at, 0), MAX_PAYLOAD_BYTES)
    packet.datagram_header_bytes = packet.fragment_end - (packet.stated_end - packet.at)
    return step


@kernel
def _decode_extension(data: Bytes, packet: Record) -> Step:
    at, kind = packet.at, packet.protocol
    if at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    packet.protocol, units = read_u8(data, at), read_u8(data, at + 1)
    packet.at += 8 if kind == FRAGMENT else 8 + units * (4 if kind == AUTHENTICATION else 8)
    if packet.at > packet.stated_end:
        return Step.MALFORMED
    if kind != FRAGMENT:
        return Step.IP_PAYLOAD
    fragment = read_u16(data, at + 2)
    return _note_fragment(packet, read_u32(data, at + 4), fragment & ~7, fragment & 1 != 0)


@kernel
def _decode_tcp(data: Bytes, packet: Record) -> Step:
    """RFC 9293."""
    at = packet.at
    if at + TCP_THROUGH_FLAGS > min(len(data), packet.stated_end):
        return Step.HEADER_CUT_SHORT
    header_bytes = (read_u8(data, at + 12) >> 4) * 4
    overruns = at + header_bytes > packet.stated_end and packet.fragment == WHOLE
    if header_bytes < TCP_HEADER_BYTES or overruns:
        return Step.MALFORMED
    packet.sequence, packet.acknowledged = read_u32(data, at + 4), read_u32(data, at + 8)
    packet.tcp_flags = read_u8(data, at + 13)
    packet.window = read_u16(data, at + 14) if at + 16 <= len(data) else 0
    return _take_payload(packet, read_u32(data, at), header_bytes, Step.USED)


@kernel
def _decode_udp(data: Bytes, packet: Record) -> Step:
    """RFC 768."""
    at = packet.at
    if at + UDP_HEADER_BYTES > min(len(data), packet.stated_end):
        return Step.HEADER_CUT_SHORT
    ports, length = read_u32(data, at), read_u16(data, at + 4)
    if length >= UDP_HEADER_BYTES:  # a jumbogram has 0
        # This length covers every fragment, so there is no need to wait for the last.
        packet.stated_end, packet.fragment = at + length, WHOLE
    step = _tunnel_on(ports & 0xFFFF)
    if step == Step.USED:
        step = _tunnel_on(ports >> FIRST_PORT_SHIFT)
    return _take_payload(packet, ports, UDP_HEADER_BYTES, step)


@kernel
def _tunnel_on(port: int) -> Step:
    if port in VXLAN_PORTS:
        return Step.VXLAN
    if port == GENEVE_PORT:
        return Step.GENEVE
    if port == GTP_PORT:
        return Step.GTP
    return Step.GRE if port == GRE_PORT else Step.MPLS if port == MPLS_PORT else Step.USED
