"""Finds a packet's flow, where separate networks may use the same addresses.

A flow has a network for each direction, since tags and tunnel identifiers may differ between them.
"""

from enum import IntEnum

from trafficfsl.extract.flows import table, tcp
from trafficfsl.extract.flows.state import NONE, UNSEEN, Tracker
from trafficfsl.features.summary import TCP
from trafficfsl.kernels import Record, kernel, outlined_kernel, widen

# Past this many networks, a key's flows go to buckets of their own, so that no chain grows long.
MOST_IN_ONE_BUCKET = 8


class Match(IntEnum):
    NONE = 0
    ANSWERS = 1  # the flow has seen only the other direction
    CONTINUES = 2  # the connection has moved to another network, as in a handover
    SAME_NETWORK = 3


@kernel
def find(tracker: Tracker, packet: Record) -> int:
    """Return the packet's flow, or NONE; and leave in `packet.bucket` where a new one belongs."""
    slot = widen(tracker.buckets[packet.bucket].slot)
    while slot != NONE and not table.has_key(tracker.flows[slot], packet.key[:]):
        slot = widen(tracker.flows[slot].next_in_bucket)
    if slot != NONE and tracker.flows[slot].network[packet.side] == packet.network:
        return slot
    if slot == NONE and not tracker.counters[0].has_own_buckets:
        return slot
    return _find_among_networks(tracker, packet)


@outlined_kernel
def _find_among_networks(tracker: Tracker, packet: Record) -> int:
    counters = tracker.counters[0]
    network = widen(packet.network)
    own_bucket = table.bucket_of(packet.key[:], network + 1, counters.hash_seed[:])
    best_slot = NONE
    best_match = Match.NONE.value
    namesakes = 0
    for bucket in (own_bucket, widen(packet.bucket)):
        is_shared = bucket == packet.bucket
        may_hold_flows = is_shared or counters.has_own_buckets
        slot = widen(tracker.buckets[bucket].slot) if may_hold_flows else NONE
        while slot != NONE:
            flow = tracker.flows[slot]
            if table.has_key(flow, packet.key[:]):
                if flow.network[packet.side] == network:
                    packet.bucket = bucket
                    return slot
                namesakes += is_shared
                match = _match(flow, packet).value
                # Of equals the oldest wins, and chains start with the newest.
                if match >= max(best_match, 1) and (is_shared or match == Match.SAME_NETWORK):
                    best_slot = slot
                    best_match = match
            slot = widen(flow.next_in_bucket)
    if namesakes >= MOST_IN_ONE_BUCKET:
        counters.has_own_buckets = True
        packet.bucket = own_bucket
    return best_slot


@kernel
def _match(flow: Record, packet: Record) -> Match:
    if flow.network[1 - packet.side] == packet.network:
        return Match.SAME_NETWORK
    if flow.network[packet.side] == UNSEEN:
        return Match.ANSWERS if packet.protocol != TCP or tcp.answers(flow, packet) else Match.NONE
    continues = tcp.continues(flow, packet) if packet.protocol == TCP else False
    return Match.CONTINUES if continues or packet.is_mirrored else Match.NONE
