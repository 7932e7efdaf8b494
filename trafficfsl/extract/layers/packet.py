"""The record that decoding gives for each IP packet."""

from enum import IntEnum
from typing import Annotated, TypeAlias

import numpy as np

from trafficfsl.kernels import Array, kernel, widen

# A key is two 128-bit addresses, then a word of IP version, protocol and the two ports.
KEY_WORDS = 5
VERSION_SHIFT = 40
PROTOCOL_SHIFT = 32
FIRST_PORT_SHIFT = 16
LEAD_BYTES = 8
MAX_CAPTURED_BYTES = 0xFFFF


class Fragment(IntEnum):
    WHOLE = 0
    SIZED_FIRST = 1  # a UDP header or a tunnelled packet in it states the payload's whole size
    FIRST = 2
    MIDDLE = 3
    LAST = 4


PACKET = np.dtype(
    [
        ("key", "i8", KEY_WORDS),  # the lower endpoint first, so that both directions share it
        ("time", "i8"),
        ("lead", "i8"),  # the payload's first bytes, so that most payloads are never fetched
        ("source_mac", "i8"),
        ("destination_mac", "i8"),
        ("at", "u4"),  # of the payload in the chunk
        ("size", "i4"),  # payload bytes on the wire
        ("capture", "i4"),
        ("bucket", "u4"),
        ("network", "i4"),
        ("sequence", "u4"),  # in ICMP, the type and code
        ("acknowledged", "u4"),
        ("process", "i4"),
        ("tunnel_id", "u4"),
        ("datagram", "u4"),  # a hash that its fragments share
        ("datagram_at", "u2"),  # of a fragment's payload in its datagram
        ("captured", "u2"),  # payload bytes present in the chunk
        ("window", "u2"),
        ("vlan", "u2"),
        ("tcp_flags", "u1"),
        ("protocol", "u1"),
        ("fragment", "u1"),
        ("side", "u1"),  # 0 if the key's first endpoint sent it
        ("is_duplicate", "?"),
        ("is_mirrored", "?"),  # its tunnel has lately carried the same packets as another
        ("is_out_of_order", "?"),
    ],
    align=True,
)
Packets: TypeAlias = Annotated[Array, PACKET]


@kernel
def port_of(key: Array, side: int) -> int:
    return widen(key[4] >> (FIRST_PORT_SHIFT if side == 0 else 0) & 0xFFFF)


@kernel
def protocol_of(key: Array) -> int:
    return widen(key[4] >> PROTOCOL_SHIFT & 0xFF)


@kernel
def version_of(key: Array) -> int:
    return widen(key[4] >> VERSION_SHIFT)


@kernel
def leading(lead: int, count: int) -> int:
    """Return the first `count` bytes of a packet's `lead`, which must be fewer than all."""
    return lead >> 8 * (LEAD_BYTES - count) & (1 << 8 * count) - 1
