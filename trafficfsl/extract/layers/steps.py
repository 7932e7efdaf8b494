"""The walk down a frame's headers: the steps that it takes, and the record that it fills."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from trafficfsl.extract.layers.packet import KEY_WORDS
from trafficfsl.extract.wire import mix, top_bits
from trafficfsl.kernels import Array, Record, kernel, widen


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
    DAMAGED_WIFI = 8
    ENCRYPTED_MACSEC = 9
    DUPLICATE = 10
    UNKNOWN_ETHER_TYPE = 11

    IP = 16
    IP_PAYLOAD = 17
    ETHERNET = 18
    VLAN = 19

    LLC = 20
    MPLS = 21
    PPPOE = 22
    PPP = 23
    CISCO_HDLC = 24
    LOOPBACK = 25
    LINUX_SLL = 26
    LINUX_SLL2 = 27
    NFLOG = 28
    PKTAP = 29
    PPI = 30
    PPPD = 31
    PPP_WITH_DIRECTION = 32

    RADIOTAP = 40
    WIFI = 41
    WIFI_SWAPPED = 42
    WIFI_SUBFRAME = 43

    CISCO_METADATA = 50
    FABRIC_PATH = 51
    VN_TAG = 52
    E_TAG = 53
    PBB = 54
    NSH = 55
    MACSEC = 56

    GRE = 60
    VXLAN = 61
    GENEVE = 62
    GTP = 63
    TZSP = 64
    L2TP = 65
    L2TP_SESSION = 66
    CAPWAP = 67
    TEREDO = 68


OUTCOME_COUNT = Step.UNKNOWN_ETHER_TYPE.value + 1
OUTCOME_NAMES = [step.name.lower() for step in Step][:OUTCOME_COUNT]
NETWORK_BITS = 31

# Positions are in the frame. A tunnel's fields give way to those of the packet in it.
HEADERS = np.dtype(
    [
        ("key", "i8", KEY_WORDS),  # source first
        ("at", "i8"),  # the next header; finally, the payload
        ("stated_end", "i8"),  # where the headers say that the IP packet ends
        ("datagram_end", "i8"),  # likewise, of the UDP datagram that it is tunnelled in, or 0
        ("transport_at", "i8"),
        ("next_subframe", "i8"),
        ("size", "i8"),  # payload bytes on the wire
        ("protocol", "i8"),
        ("ip_id", "i8"),  # 0 in IPv6
        ("hop_limit", "i8"),
        ("sequence", "i8"),  # in ICMP, the type and code
        ("acknowledged", "i8"),
        ("window", "i8"),
        ("tcp_flags", "i8"),
        ("fragment", "i8"),
        ("datagram", "i8"),  # a hash that its fragments share
        ("datagram_start", "i8"),  # where it would start, were it all in this frame
        ("source_mac", "i8"),  # 0 if unknown
        ("destination_mac", "i8"),
        ("vlan", "i8"),  # the first tag's; 0 if there is none
        ("network", "i8"),  # a hash of VLAN and tunnel identifiers; 0 if there are none
        ("tunnel_id", "i8"),  # the one of those that names a tenant's network, or 0
        ("interface", "i8"),  # a hash of what the capture says of where it saw the frame
        ("ether_type", "i8"),  # the last one met
        ("wifi_sequence", "i8"),
        ("is_wifi_retry", "?"),
        ("is_wifi_padded", "?"),
        ("may_be_decrypted", "?"),  # Wi-Fi that has passed a controller or a driver
    ],
    align=True,
)


def step_table(size: int, default: Step, numbers_by_step: Mapping[Step, Iterable[int]]) -> Array:
    """Return the step for each number below `size`."""
    table = np.full(size, default.value, np.uint8)
    for step, numbers in numbers_by_step.items():
        table[list(numbers)] = step.value
    return table


@kernel
def look_up(table: Array, number: int) -> Any:
    return widen(table[number])


@kernel
def advance(headers: Record, header_bytes: int, step: Step) -> Step:
    headers.at += header_bytes
    return step


@kernel
def network_with(network: int, identifier: int) -> int:
    return top_bits(mix(network, identifier + 1), NETWORK_BITS) | 1


@kernel
def join_network(headers: Record, identifier: int) -> None:
    headers.network = network_with(headers.network, identifier)


@kernel
def join_tenant(headers: Record, identifier: int) -> None:
    """Note an identifier that stands for a whole network, and not for a session or a direction."""
    join_network(headers, identifier)
    headers.tunnel_id = identifier


@kernel
def forget_link(headers: Record) -> None:
    """Start afresh inside a tunnel: the addresses and tags outside it are its carrier's."""
    headers.source_mac = 0
    headers.destination_mac = 0
    headers.vlan = 0
    headers.network = 0
    headers.tunnel_id = 0
