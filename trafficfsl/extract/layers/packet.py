"""The record that decoding fills, and the steps that it takes."""

from enum import IntEnum
from typing import Annotated, TypeAlias

import numpy as np

from trafficfsl.kernels import Array, Record, kernel


class Step(IntEnum):
    """What a layer's decoder returns: how the frame ended, or which header comes next."""

    USED = 0
    NOT_IP = 1
    LATER_FRAGMENT = 2
    HEADER_CUT_SHORT = 3
    MALFORMED = 4
    ENCRYPTED_WIFI = 5
    NESTED_TOO_DEEP = 6
    UNSUPPORTED_LINK_TYPE = 7

    ETHERNET = 16
    VLAN = 17
    LLC = 18
    MPLS = 19
    PPPOE = 20
    PPP = 21
    CISCO_HDLC = 22
    LOOPBACK = 23
    LINUX_COOKED = 24
    LINUX_COOKED_2 = 25
    NFLOG = 26
    PKTAP = 27
    PPI = 28
    RADIOTAP = 29
    WIFI = 30
    WIFI_SUBFRAME = 31
    IP = 32
    IP_PAYLOAD = 33
    GRE = 34
    VXLAN = 35
    GENEVE = 36
    GTP = 37


OUTCOME_COUNT = Step.UNSUPPORTED_LINK_TYPE + 1
WHOLE, FIRST_FRAGMENT, MIDDLE_FRAGMENT, LAST_FRAGMENT = range(4)

# A key is two 128-bit addresses, then a word of IP version, protocol and the two ports.
KEY_WORDS = 5
VERSION_SHIFT, PROTOCOL_SHIFT, FIRST_PORT_SHIFT = 40, 32, 16

PACKET = np.dtype(
    [
        ("key", "i8", KEY_WORDS),  # source first while decoding, then the lower endpoint first
        ("time", "i8"),
        ("stated_end", "i8"),  # where the headers say that the IP packet ends in the frame
        ("at", "i4"),  # the next header in the frame; finally, the payload in the chunk
        ("captured", "i4"),  # payload bytes present in the chunk
        ("size", "i4"),  # payload bytes on the wire
        ("capture", "i4"),
        ("bucket", "i4"),
        ("slot", "i4"),  # of its flow, once tracked; 0 for a later fragment
        ("next_subframe", "i4"),
        ("sequence", "u4"),
        ("acknowledged", "u4"),
        ("fragment_id", "u4"),
        ("fragment_end", "i4"),  # offset in its datagram of the fragment's last byte, plus 1
        ("datagram_header_bytes", "i4"),  # of a first fragment: those before the payload
        ("window", "u2"),
        *[(name, "u1") for name in ("tcp_flags", "protocol", "fragment", "side")],
        *[(name, "?") for name in ("padded_wifi", "out_of_order")],
    ],
    align=True,
)
Packets: TypeAlias = Annotated[Array, PACKET]


@kernel
def advance(packet: Record, header_bytes: int, step: Step) -> Step:
    packet.at += header_bytes
    return step


@kernel
def port_of(key: Array, side: int) -> int:
    return int(key[4] >> (FIRST_PORT_SHIFT if side == 0 else 0) & 0xFFFF)


@kernel
def protocol_of(key: Array) -> int:
    return int(key[4] >> PROTOCOL_SHIFT & 0xFF)
