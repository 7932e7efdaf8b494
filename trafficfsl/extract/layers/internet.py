"""IPv4, IPv6 and the transport protocols.

Sizes are the stated ones, not the captured ones: padding and a snap length must not change them.
"""

from trafficfsl.extract.layers.numbers import STEP_BY_PROTOCOL, EtherType, Protocol
from trafficfsl.extract.layers.packet import (
    FIRST_PORT_SHIFT,
    PROTOCOL_SHIFT,
    VERSION_SHIFT,
    Fragment,
    version_of,
)
from trafficfsl.extract.layers.steps import Step, advance, look_up
from trafficfsl.extract.wire import mix, read_u8, top_bits
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel
from trafficfsl.kernels.memory import read_i64, read_u16, read_u32

IPV4_HEADER_BYTES = 20
IPV4_MORE_FRAGMENTS = 0x2000
IPV4_OFFSET_MASK = 0x1FFF
IPV6_HEADER_BYTES = 40
IPV6_EXTENSIONS = (
    Protocol.HOP_BY_HOP.value,
    Protocol.ROUTING.value,
    Protocol.FRAGMENT.value,
    Protocol.DESTINATION.value,
)
EVERYDAY_PROTOCOLS = (0, 1, 2, 6, 17, 44, 47, 50, 58)
IP_ETHER_TYPES = (EtherType.IPV4.value, EtherType.IPV6.value)
TCP_HEADER_BYTES = 20
TCP_THROUGH_FLAGS = 14
UDP_HEADER_BYTES = 8
SCTP_HEADER_BYTES = 12
ICMP_HEADER_BYTES = 8
ESP_HEADER_BYTES = 8
ETHERIP_HEADER_BYTES = 2
MAX_PAYLOAD_BYTES = 1 << 30
WELL_KNOWN_PORTS = 1024


@kernel
def decode_ip(data: Bytes, headers: Record, wire_bytes: int) -> Step:
    start = headers.at
    if start + IPV4_HEADER_BYTES > len(data):
        return Step.HEADER_CUT_SHORT
    version = read_u8(data, start) >> 4
    headers.key[4] = version << VERSION_SHIFT
    _note_stated_size(headers)
    if version == 4:
        step = _decode_ipv4(data, headers, wire_bytes)
    elif version == 6:
        step = _decode_ipv6(data, headers, wire_bytes)
    else:
        return Step.MALFORMED
    # Anything may use a tunnel's UDP port, and an eighth of random bytes start like IP.
    is_misfit = headers.datagram_end != 0 and headers.datagram_end != headers.stated_end
    if is_misfit and read_u16(data, start - 2) not in IP_ETHER_TYPES:
        return Step.NOT_IP
    return step


@kernel
def _decode_ipv4(data: Bytes, headers: Record, wire_bytes: int) -> Step:
    """RFC 791."""
    at = headers.at
    header_bytes = (read_u8(data, at) & 0xF) * 4
    length = read_u16(data, at + 2) or wire_bytes - at  # segmentation offload leaves it 0
    if header_bytes < IPV4_HEADER_BYTES or length < header_bytes:
        return Step.MALFORMED
    headers.key[0] = 0
    headers.key[1] = read_u32(data, at + 12)
    headers.key[2] = 0
    headers.key[3] = read_u32(data, at + 16)
    headers.ip_id = read_u16(data, at + 4)
    headers.hop_limit = read_u8(data, at + 8)
    headers.protocol = read_u8(data, at + 9)
    headers.stated_end = at + length
    headers.at += header_bytes
    fragment = read_u16(data, at + 6)
    offset = (fragment & IPV4_OFFSET_MASK) * 8
    name = headers.protocol << 16 | headers.ip_id
    return _note_fragment(headers, name, offset, fragment & IPV4_MORE_FRAGMENTS != 0)


@kernel
def _decode_ipv6(data: Bytes, headers: Record, wire_bytes: int) -> Step:
    """RFC 8200."""
    at = headers.at
    if at + IPV6_HEADER_BYTES > len(data):
        return Step.HEADER_CUT_SHORT
    for word in range(4):
        headers.key[word] = read_i64(data, at + 8 + 8 * word)
    length = read_u16(data, at + 4)
    headers.protocol = read_u8(data, at + 6)
    headers.hop_limit = read_u8(data, at + 7)
    headers.ip_id = 0
    headers.stated_end = at + IPV6_HEADER_BYTES + length
    if length == 0 and headers.protocol != Protocol.NO_NEXT_HEADER:  # a jumbogram, or offload
        headers.stated_end = wire_bytes
    return advance(headers, IPV6_HEADER_BYTES, Step.IP_PAYLOAD)


@kernel
def _note_fragment(headers: Record, name: int, offset: int, has_more: bool) -> Step:
    if offset == 0 and not has_more:
        return Step.IP_PAYLOAD
    datagram = mix(name, headers.network << 32)
    for word in range(4):
        datagram = mix(datagram, headers.key[word])
    headers.datagram = top_bits(datagram, 32)
    headers.datagram_start = headers.at - offset
    if offset == 0:
        headers.fragment = Fragment.FIRST
        return Step.IP_PAYLOAD
    headers.fragment = Fragment.MIDDLE if has_more else Fragment.LAST
    headers.size = min(max(headers.stated_end - headers.at, 0), MAX_PAYLOAD_BYTES)
    return Step.LATER_FRAGMENT


@kernel
def _note_stated_size(headers: Record) -> None:
    headers.fragment = min(headers.fragment, Fragment.SIZED_FIRST.value)


@kernel
def looks_like_bare_ip(data: Bytes, wire_bytes: int) -> bool:
    """Recognise IP in a file that says Ethernet, as some capture apps for phones write it."""
    if len(data) < IPV4_HEADER_BYTES:
        return False
    if read_u8(data, 0) >> 4 == 4:
        return read_u16(data, 2) == wire_bytes and read_u8(data, 9) in EVERYDAY_PROTOCOLS
    is_as_long = IPV6_HEADER_BYTES + read_u16(data, 4) == wire_bytes
    return read_u8(data, 0) >> 4 == 6 and is_as_long and read_u8(data, 6) in EVERYDAY_PROTOCOLS


@kernel
def decode_ip_payload(data: Bytes, headers: Record, steps_by_port: Bytes) -> Step:
    """Read what follows an IP header. Unless it is an extension, the packet now has a flow."""
    headers.transport_at = headers.at
    if headers.protocol == Protocol.TCP:
        return _decode_tcp(data, headers)
    headers.tcp_flags = 0
    headers.window = 0
    if headers.protocol == Protocol.UDP:
        return _decode_udp(data, headers, steps_by_port)
    return _decode_other_protocol(data, headers)


@outlined_kernel
def _decode_other_protocol(data: Bytes, headers: Record) -> Step:
    at = headers.at
    protocol = headers.protocol
    is_extension = version_of(headers.key) == 6 and protocol in IPV6_EXTENSIONS
    if is_extension or protocol == Protocol.AUTHENTICATION:
        return _decode_extension(data, headers)
    ports = 0
    header_bytes = 0
    if protocol in (Protocol.SCTP.value, Protocol.UDP_LITE.value, Protocol.DCCP.value):
        if at + 4 > len(data):
            return Step.HEADER_CUT_SHORT
        ports = read_u32(data, at)
        header_bytes = SCTP_HEADER_BYTES if protocol == Protocol.SCTP else UDP_HEADER_BYTES
        if protocol == Protocol.DCCP and at + 5 <= len(data):
            header_bytes = 4 * read_u8(data, at + 4)
    elif protocol in (Protocol.ICMP.value, Protocol.ICMPV6.value):
        headers.sequence = read_u16(data, at) if at + 2 <= len(data) else 0
        header_bytes = ICMP_HEADER_BYTES
    elif protocol == Protocol.ESP:
        header_bytes = ESP_HEADER_BYTES
    elif protocol == Protocol.ETHERIP:
        header_bytes = ETHERIP_HEADER_BYTES
    _take_payload(headers, ports, header_bytes)
    step: Step = look_up(STEP_BY_PROTOCOL, protocol)
    return step


@kernel
def _take_payload(headers: Record, ports: int, header_bytes: int) -> None:
    headers.key[4] |= headers.protocol << PROTOCOL_SHIFT | ports
    headers.at += header_bytes
    headers.size = min(max(headers.stated_end - headers.at, 0), MAX_PAYLOAD_BYTES)


@kernel
def _decode_extension(data: Bytes, headers: Record) -> Step:
    at = headers.at
    kind = headers.protocol
    if at + 8 > len(data):
        return Step.HEADER_CUT_SHORT
    headers.protocol = read_u8(data, at)
    unit_bytes = 4 if kind == Protocol.AUTHENTICATION else 8
    headers.at += 8 if kind == Protocol.FRAGMENT else 8 + read_u8(data, at + 1) * unit_bytes
    if headers.at > headers.stated_end:
        return Step.MALFORMED
    if kind != Protocol.FRAGMENT:
        return Step.IP_PAYLOAD
    fragment = read_u16(data, at + 2)
    return _note_fragment(headers, read_u32(data, at + 4), fragment & ~7, fragment & 1 != 0)


@kernel
def _decode_tcp(data: Bytes, headers: Record) -> Step:
    """RFC 9293."""
    at = headers.at
    if at + TCP_THROUGH_FLAGS > min(len(data), headers.stated_end):
        return Step.HEADER_CUT_SHORT
    header_bytes = (read_u8(data, at + 12) >> 4) * 4
    overruns = at + header_bytes > headers.stated_end and headers.fragment != Fragment.FIRST
    if header_bytes < TCP_HEADER_BYTES or overruns:
        return Step.MALFORMED
    headers.sequence = read_u32(data, at + 4)
    headers.acknowledged = read_u32(data, at + 8)
    headers.tcp_flags = read_u8(data, at + 13)
    headers.window = read_u16(data, at + 14) if at + 16 <= len(data) else 0
    _take_payload(headers, read_u32(data, at), header_bytes)
    return Step.USED


@kernel
def _decode_udp(data: Bytes, headers: Record, steps_by_port: Bytes) -> Step:
    """RFC 768."""
    at = headers.at
    if at + UDP_HEADER_BYTES > min(len(data), headers.stated_end):
        return Step.HEADER_CUT_SHORT
    ports = read_u32(data, at)
    length = read_u16(data, at + 4)
    if length >= UDP_HEADER_BYTES:  # a jumbogram has 0
        # This length covers every fragment, so there is no need to wait for the last.
        headers.stated_end = at + length
        _note_stated_size(headers)
    _take_payload(headers, ports, UDP_HEADER_BYTES)
    source_port = ports >> FIRST_PORT_SHIFT
    destination_port = ports & 0xFFFF
    step = _tunnel_on(destination_port, source_port, steps_by_port)
    return _tunnel_on(source_port, destination_port, steps_by_port) if step == Step.USED else step


@kernel
def _tunnel_on(port: int, other_port: int, steps_by_port: Bytes) -> Step:
    step: Step = look_up(steps_by_port, port)
    # MPLS has no header to check, and its other port is an ephemeral one (RFC 7510).
    return Step.USED if step == Step.MPLS and other_port < WELL_KNOWN_PORTS else step
