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


class Fragment(IntEnum):
    WHOLE = 0
    FIRST = 1
    MIDDLE = 2
    LAST = 3


PACKET = np.dtype(
    [
        ("key", "i8", KEY_WORDS),  # the lower endpoint first, so that both directions share it
        ("time", "i8"),
        ("lead", "i8"),  # the payload's first bytes, so that most payloads are never fetched
        ("source_mac", "i8"),
        ("destination_mac", "i8"),
        ("at", "u4"),  # of the payload in the chunk
        ("captured", "u4"),  # payload bytes present in the chunk
        ("size", "i4"),  # payload bytes on the wire
        ("capture", "i4"),
        ("bucket", "u4"),
        ("network", "i4"),
        ("sequence", "u4"),
        ("acknowledged", "u4"),
        ("fragment_id", "u4"),
        ("fragment_end", "i4"),  # offset in its datagram of the fragment's last byte, plus 1
        ("datagram_header_bytes", "i4"),  # of a first fragment: those before the payload
        ("window", "u2"),
        ("vlan", "u2"),
        ("icmp_kind", "u2"),
        ("tcp_flags", "u1"),
        ("protocol", "u1"),
        ("fragment", "u1"),
        ("side", "u1"),  # 0 if the key's first endpoint sent it
        ("is_duplicate", "?"),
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
