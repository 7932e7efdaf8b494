"""Gives a first fragment the size of its whole datagram, which only the last fragment tells.

The first fragment waits until the last one comes, or until its flow moves on.
"""

from trafficfsl.extract.flows.counting import count_packet
from trafficfsl.extract.flows.state import FRAGMENT_BITS, NONE, Tracker
from trafficfsl.extract.flows.table import tag_of
from trafficfsl.extract.wire import copy_bytes
from trafficfsl.kernels import Bytes, Record, kernel
from trafficfsl.kernels.memory import copy_record

REASSEMBLY_NANOSECONDS = 60 * 10**9  # RFC 8200


@kernel
def _entry_for(tracker: Tracker, packet: Record) -> int:
    tag = tag_of(packet.key[:4], packet.capture << 33 | packet.fragment_id << 1 | packet.side)
    index = tag >> 62 - FRAGMENT_BITS
    datagram = tracker.fragments[index]
    if datagram.tag != tag or abs(packet.time - datagram.time) > REASSEMBLY_NANOSECONDS:
        if datagram.slot != NONE:
            settle(tracker, datagram.slot)
        datagram.tag, datagram.length = tag, 0
    datagram.time = packet.time
    return index


@kernel
def hold_first(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    index = _entry_for(tracker, packet)
    datagram = tracker.fragments[index]
    if datagram.slot != NONE:
        settle(tracker, datagram.slot)
    datagram.slot = slot
    copy_record(packet, datagram.first_fragment)
    sample = payload[: len(datagram.payload)]
    datagram.first_fragment.captured = copy_bytes(sample, datagram.payload, 0)
    tracker.flows[slot].waiting_fragment = index + 1


@kernel
def note_last(tracker: Tracker, packet: Record) -> None:
    datagram = tracker.fragments[_entry_for(tracker, packet)]
    datagram.length = packet.fragment_end
    if datagram.slot != NONE:
        settle(tracker, datagram.slot)


@kernel
def settle(tracker: Tracker, slot: int) -> None:
    """Count the first fragment that a flow is waiting on, at the best size known."""
    flow = tracker.flows[slot]
    datagram = tracker.fragments[flow.waiting_fragment - 1]
    packet = datagram.first_fragment
    if datagram.length > packet.fragment_end:
        packet.size = max(datagram.length - packet.datagram_header_bytes, 0)
    flow.waiting_fragment, datagram.slot = 0, NONE
    count_packet(tracker, slot, packet, datagram.payload[: packet.captured])
