"""Decides which side of a flow is the client."""

import numpy as np

from trafficfsl.extract.flows import table
from trafficfsl.extract.flows.state import REMEMBERED_BITS, ClientSign, Tracker
from trafficfsl.extract.layers.internet import WELL_KNOWN_PORTS
from trafficfsl.extract.layers.packet import port_of, version_of
from trafficfsl.features.summary import SYN, TCP
from trafficfsl.kernels import Record, kernel, widen

SERVICE_PORTS = (
    *(1194, 1433, 1521, 1723, 1883, 1900, 1935, 2049, 3128, 3306, 3389, 3478, 4500, 5060, 5061),
    *(5222, 5223, 5228, 5353, 5355, 5432, 5671, 5672, 5683, 5900, 6379, 8000, 8080, 8443, 8883),
    *(9092, 9200, 27017),
)
IS_SERVICE_PORT = np.zeros(1 << 16, np.bool_)
IS_SERVICE_PORT[:WELL_KNOWN_PORTS] = True
IS_SERVICE_PORT[list(SERVICE_PORTS)] = True
BROADCAST_MAC = (1 << 48) - 1
FIRST_IPV4_GROUP = 224 << 24


@kernel
def note_client(flow: Record, side: int, sign: ClientSign) -> None:
    if sign.value > flow.client_sign:
        flow.client_sign = sign
        flow.client = side


@kernel
def guess_client(tracker: Tracker, packet: Record) -> int:
    """Choose the client of a flow that has shown no handshake yet."""
    sender = widen(packet.side)
    if packet.protocol == TCP and not packet.tcp_flags & SYN:
        tag = _tag_of(packet, widen(packet.network))
        remembered = widen(tracker.remembered[tag >> 62 - REMEMBERED_BITS])
        if remembered >> 1 == tag:
            return remembered & 1
    from_service = IS_SERVICE_PORT[port_of(packet.key[:], sender)]
    to_service = IS_SERVICE_PORT[port_of(packet.key[:], 1 - sender)]
    is_reply = from_service and not to_service and not _is_to_many(packet)
    return 1 - sender if is_reply else sender


@kernel
def remember_client(tracker: Tracker, flow: Record) -> None:
    """Keep the client of a TCP connection that may go on after its flow has ended."""
    for side in range(2):
        if flow.network[side] >= 0:
            tag = _tag_of(flow, widen(flow.network[side]))
            tracker.remembered[tag >> 62 - REMEMBERED_BITS] = tag << 1 | widen(flow.client)


@kernel
def _tag_of(packet_or_flow: Record, network: int) -> int:
    return table.tag_of(packet_or_flow.key[:], network << 32 | packet_or_flow.capture)


@kernel
def _is_to_many(packet: Record) -> bool:
    """A multicast or broadcast address is never a client."""
    receiver = 2 * (1 - widen(packet.side))
    if version_of(packet.key[:]) == 6:
        return bool(packet.key[receiver] >> 56 & 0xFF == 0xFF)
    address = packet.key[receiver + 1]
    # Only the MAC tells a subnet's broadcast address for sure.
    if packet.destination_mac == 0:
        is_broadcast = address & 0xFF == 0xFF
    else:
        is_broadcast = packet.destination_mac == BROADCAST_MAC and address & 7 == 7
    return bool(address >= FIRST_IPV4_GROUP or (is_broadcast and packet.protocol != TCP))
