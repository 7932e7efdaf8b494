"""The tags that switches put between a frame's addresses and its content."""

from trafficfsl.extract.layers.link import decode_typed_header
from trafficfsl.extract.layers.steps import (
    Step,
    advance,
    forget_link,
    join_tenant,
    look_up,
    step_table,
)
from trafficfsl.extract.wire import read_u8, read_u24
from trafficfsl.kernels import Bytes, Record, kernel

MACSEC_HAS_CHANNEL = 0x20
MACSEC_ENCRYPTED = 0x08
NSH_LENGTH_MASK = 0x3F
# The numbers that NSH and VXLAN's protocol extension share.
STEP_BY_NEXT_PROTOCOL = step_table(
    1 << 8, Step.NOT_IP, {Step.IP: [1, 2], Step.ETHERNET: [3], Step.NSH: [4], Step.MPLS: [5]}
)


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
