"""Gives a first fragment the size of its whole datagram, which only the last fragment tells.

The first fragment waits until the last one comes, or until its flow moves on.
"""

from trafficfsl.extract.flows.counting import count_packet
from trafficfsl.extract.flows.state import FRAGMENT_BITS, NONE, Tracker
from trafficfsl.extract.flows.table import tag_of
from trafficfsl.extract.wire import copy_bytes, mix
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import copy_record

REASSEMBLY_NANOSECONDS = 60 * 10**9  # RFC 8200


@kernel
def _place_for(tracker: Tracker, packet: Record) -> int:
    name = widen(packet.capture) << 33 | widen(packet.fragment_id) << 1 | widen(packet.side)
    tag = tag_of(packet.key[:4], mix(name, packet.network))
    index = tag >> 62 - FRAGMENT_BITS
    datagram = tracker.fragments[index]
    if datagram.tag != tag or abs(packet.time - datagram.time) > REASSEMBLY_NANOSECONDS:
        if datagram.slot != NONE:
            settle(tracker, datagram.slot)
        datagram.tag = tag
        datagram.length = 0
    datagram.time = packet.time
    return index


@outlined_kernel
def hold_first(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    index = _place_for(tracker, packet)
    datagram = tracker.fragments[index]
    if datagram.slot != NONE:
        settle(tracker, datagram.slot)
    datagram.slot = slot
    copy_record(packet, datagram.first_fragment)
    sample = payload[: len(datagram.payload)]
    datagram.first_fragment.captured = copy_bytes(sample, datagram.payload[:], 0)
    tracker.flows[slot].waiting_fragment = index + 1


@outlined_kernel
def note_last(tracker: Tracker, packet: Record) -> None:
    datagram = tracker.fragments[_place_for(tracker, packet)]
    datagram.length = packet.fragment_end
    if datagram.slot != NONE:
        settle(tracker, datagram.slot)


@outlined_kernel
def settle(tracker: Tracker, slot: int) -> None:
    """Count the first fragment that a flow is waiting on, at the best size known."""
    flow = tracker.flows[slot]
    datagram = tracker.fragments[flow.waiting_fragment - 1]
    packet = datagram.first_fragment
    if datagram.length > packet.fragment_end:
        packet.size = max(datagram.length - packet.datagram_header_bytes, 0)
    flow.waiting_fragment = 0
    datagram.slot = NONE
    count_packet(tracker, slot, packet, datagram.payload[: packet.captured])
