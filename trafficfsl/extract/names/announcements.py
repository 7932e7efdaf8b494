"""The name that a machine gives itself in DHCP, mDNS or NetBIOS.

These packets are rare, so the tracker stops at one and dpkt parses it. That takes as long as a
thousand other packets. So a message that was seen before is not parsed again, and a token bucket
bounds the rest.
"""

import numpy as np

from trafficfsl.extract import interning
from trafficfsl.extract.layers.packet import port_of
from trafficfsl.extract.wire import copy_bytes, hash_bytes, mix, top_bits
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.kernels import Array, Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_i64, read_u32

DHCP_CLIENT = 68
NETBIOS_NAMES = 137
NETBIOS_DATAGRAMS = 138
MDNS = 5353
PORTS = (DHCP_CLIENT, NETBIOS_NAMES, NETBIOS_DATAGRAMS, MDNS)  # that they are sent from
SHORTEST_MESSAGE = 24
LONGEST_MESSAGE = 1500
DHCP_OPTIONS_AT = 240
NETBIOS_SENDER_END = 48
MOST_FOR_A_FLOW = 64  # messages parsed, so that one sender cannot empty the bucket
BUCKET_MESSAGES = 4096
REFILL_NANOSECONDS = NANOSECONDS // 10  # for one message, in capture time
KNOWN_BITS = 14

ANNOUNCEMENTS = np.dtype(
    [
        ("capture", "i8"),  # plus 1
        ("tokens", "i8"),
        ("refill_time", "i8"),
        # The message that waits to be parsed.
        ("slot", "i8"),
        ("known_at", "i8"),
        ("port", "i8"),
        ("sender", "i8", 2),
        ("length", "i8"),
        ("message", "u1", LONGEST_MESSAGE),
        # What earlier ones said.
        ("known_hashes", "i8", 1 << KNOWN_BITS),
        ("known_names", "i4", 1 << KNOWN_BITS),
    ],
    align=True,
)


@outlined_kernel
def take_message(state: Record, search: Record, slot: int, packet: Record, message: Bytes) -> bool:
    """Name the flow if the message is known. Return whether it now waits to be parsed."""
    side = widen(packet.side)
    port = port_of(packet.key[:], side)
    high = packet.key[2 * side]
    low = packet.key[2 * side + 1]
    if not SHORTEST_MESSAGE <= len(message) <= LONGEST_MESSAGE:
        return False
    # The hash leaves out what changes each time that a message is sent.
    if port == DHCP_CLIENT:
        tag = hash_bytes(port, message[DHCP_OPTIONS_AT:]) | 1
    elif _holds_address(message, high, low):  # or else no name in it is known to be the sender's
        end = NETBIOS_SENDER_END if port == NETBIOS_DATAGRAMS else len(message)
        tag = hash_bytes(mix(mix(port, high), low), message[4:end]) | 1
    else:
        return False
    at = top_bits(tag, KNOWN_BITS)
    if state.known_hashes[at] == tag:
        search.client_name = state.known_names[at]
        return False
    if search.announcements == MOST_FOR_A_FLOW or not _takes_token(state, packet):
        return False
    search.announcements += 1
    state.known_hashes[at] = tag
    state.known_at = at
    state.slot = slot
    state.port = port
    state.sender[0] = high
    state.sender[1] = low
    state.length = copy_bytes(message, state.message[:], 0)
    return True


@kernel
def _holds_address(message: Bytes, high: int, low: int) -> bool:
    for end in range(4 if high == 0 else 16, len(message) + 1):
        if read_u32(message, end - 4) == low & 0xFFFFFFFF and (
            high == 0 or read_i64(message, end - 16) == high
        ):
            return True
    return False


@kernel
def _takes_token(state: Record, packet: Record) -> bool:
    earned = (packet.time - state.refill_time) // REFILL_NANOSECONDS
    if state.capture != packet.capture + 1:
        state.capture = packet.capture + 1
        earned = BUCKET_MESSAGES
    if earned != 0:
        state.tokens = min(state.tokens + max(earned, 0), BUCKET_MESSAGES)
        state.refill_time = packet.time
    if state.tokens == 0:
        return False
    state.tokens -= 1
    return True


def parse_waiting(state: Record, searches: Array) -> None:
    from trafficfsl.extract.names import own_names  # dpkt takes a while to import

    message = state["message"][: state["length"]].tobytes()
    sender = state["sender"].astype(">i8").tobytes()
    if not any(sender[:12]):
        sender = sender[12:]
    parse = {
        DHCP_CLIENT: own_names.in_dhcp,
        NETBIOS_NAMES: own_names.in_netbios_registration,
        NETBIOS_DATAGRAMS: own_names.in_netbios_datagram,
        MDNS: own_names.in_mdns,
    }[state["port"]]
    try:
        name = interning.number_of(parse(message, sender))
    except own_names.MALFORMED:
        name = interning.NO_TEXT
    state["known_names"][state["known_at"]] = name
    searches["client_name"][state["slot"]] = name
