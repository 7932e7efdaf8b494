"""Assigns packets to flows, and decides when a flow starts and ends."""

from enum import IntEnum

from trafficfsl.extract.flows import clients, fragments, table, tcp
from trafficfsl.extract.flows.counting import advance_clock, count_packet, gap_before
from trafficfsl.extract.flows.name_search import look_for_names
from trafficfsl.extract.flows.state import (
    BATCH_FLOWS,
    CLOSED,
    ESTABLISHED,
    NONE,
    TENTATIVE,
    UNSEEN,
    ClientSign,
    EndReason,
    Tracker,
)
from trafficfsl.extract.layers.packet import Fragment, Packets, protocol_of
from trafficfsl.extract.names.announcements import parse_waiting
from trafficfsl.features.summary import SYN, TCP
from trafficfsl.kernels import Bytes, Record, entry, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import copy_record, prefetch, prefetch_byte, prefetch_start

# Expiry looks at the times of this many packets together, so one wild timestamp ends no flow.
SWEEP_PACKETS = 1024
LOOK_AHEAD = 6

# Past this many networks, a key's flows go to buckets of their own, so that no chain grows long.
MOST_IN_ONE_BUCKET = 8


def track(tracker: Tracker, chunk: Bytes, packets: Packets) -> int:
    """Take packets, but none once a batch of flows has finished. Return how many were taken."""
    taken = _track(tracker, chunk, packets)
    if tracker.counters["has_announcement"][0]:
        tracker.counters["has_announcement"] = False
        parse_waiting(tracker.shared["announcements"][0], tracker.identities["search"])
    return taken


@entry
def _track(tracker: Tracker, chunk: Bytes, packets: Packets) -> int:
    counters = tracker.counters[0]
    for index in range(-3 * LOOK_AHEAD, len(packets)):
        _look_ahead(tracker, chunk, packets, index)
        if index < 0 or packets[index].is_duplicate:
            continue
        packet = packets[index]
        if packet.capture != counters.capture:
            _finish_all(tracker)
            if counters.open == 0:
                counters.capture = packet.capture
                counters.since_sweep = 0
        elif counters.since_sweep == SWEEP_PACKETS:
            _sweep(tracker, counters.sweep_earliest, counters.sweep_latest)
            if counters.finished < BATCH_FLOWS:
                counters.since_sweep = 0
        if counters.finished >= BATCH_FLOWS:
            return index
        _note_time(counters, packet.time)
        _take(tracker, packet, chunk[packet.at : packet.at + packet.captured])
        if counters.has_announcement:
            return index + 1
    return len(packets)


@entry
def finish_open_flows(tracker: Tracker) -> int:
    """Finish flows until a batch is full, and return how many are still open."""
    _finish_all(tracker)
    return widen(tracker.counters[0].open)


@entry
def finish_idle_flows(tracker: Tracker, earliest: int, latest: int) -> int:
    """Let time pass without packets, for a source that is live."""
    _sweep(tracker, earliest, latest)
    return 0


@kernel
def _look_ahead(tracker: Tracker, chunk: Bytes, packets: Packets, index: int) -> None:
    """Fetch ever more of what a packet will need as it comes nearer. None is in the cache."""
    if index + 3 * LOOK_AHEAD < len(packets):
        prefetch(packets[index + 3 * LOOK_AHEAD])
    if 0 <= index + 2 * LOOK_AHEAD < len(packets):
        later = packets[index + 2 * LOOK_AHEAD]
        later.bucket = table.bucket_of(later.key[:], 0, tracker.counters[0].hash_seed[:])
        prefetch(tracker.buckets[later.bucket])
    if 0 <= index + LOOK_AHEAD < len(packets):
        near = packets[index + LOOK_AHEAD]
        slot = tracker.buckets[near.bucket].slot
        prefetch(tracker.flows[slot])
        prefetch_start(tracker.summaries[slot])
        # An empty packet needs no more. A choice of address costs less than a branch would.
        prefetch(tracker.summaries[slot * (near.size > 0)])
        prefetch_byte(chunk, near.at * (near.size > 0))


@kernel
def _note_time(counters: Record, time: int) -> None:
    is_first = counters.since_sweep == 0
    counters.sweep_earliest = time if is_first else min(counters.sweep_earliest, time)
    counters.sweep_latest = time if is_first else max(counters.sweep_latest, time)
    counters.since_sweep += 1


@kernel
def _take(tracker: Tracker, packet: Record, payload: Bytes) -> None:
    if packet.fragment >= Fragment.MIDDLE:
        fragments.take_later(tracker, packet, payload)
        return
    slot = _flow_of(tracker, packet)
    flow = tracker.flows[slot]
    if flow.network[packet.side] == UNSEEN:
        _meet_side(flow, tracker.identities[slot], packet)
    advance_clock(flow, packet.time)
    flow.process = flow.process or packet.process
    if packet.fragment != Fragment.FIRST:
        count_packet(tracker, slot, packet, payload)
    look_for_names(tracker, slot, packet, payload)
    if packet.fragment != Fragment.WHOLE:
        fragments.take_first(tracker, slot, packet, payload)
    table.make_newest(tracker, slot, _list_for(flow, packet))


@kernel
def _meet_side(flow: Record, identity: Record, packet: Record) -> None:
    side = widen(packet.side)
    if flow.network[1 - side] == UNSEEN:
        identity.first_sender = side
        identity.icmp_kind = packet.sequence
    flow.network[side] = packet.network
    if side == flow.client or flow.tunnel_id == 0:
        flow.tunnel_id = packet.tunnel_id or flow.tunnel_id
    identity.source_mac[side] = packet.source_mac
    identity.destination_mac[side] = packet.destination_mac
    identity.vlan[side] = packet.vlan


@kernel
def _list_for(flow: Record, packet: Record) -> int:
    if tcp.is_closed(flow):
        return CLOSED
    is_half_open = flow.listed_in == TENTATIVE and packet.tcp_flags & SYN != 0
    return TENTATIVE if flow.listed_in == NONE or is_half_open else ESTABLISHED


@kernel
def _flow_of(tracker: Tracker, packet: Record) -> int:
    counters = tracker.counters[0]
    slot = _find_flow(tracker, packet)
    reason = EndReason.EVICTED
    if slot != NONE:
        flow = tracker.flows[slot]
        if flow.waiting_fragment:
            fragments.settle(tracker, slot)
        gap = gap_before(flow, packet.time)
        if gap > counters.idle_timeout:
            reason = EndReason.IDLE_TIMEOUT
        elif packet.tcp_flags & SYN and tcp.starts_new_connection(flow, packet):
            reason = EndReason.NEW_CONNECTION
        elif flow.elapsed + gap >= counters.active_timeout and not tcp.is_closed(flow):
            reason = EndReason.ACTIVE_TIMEOUT
        else:
            return slot
    elif counters.open == counters.max_open:
        slot = table.safest_to_end(tracker)
    return _start(tracker, packet, slot, reason)


@outlined_kernel
def _start(tracker: Tracker, packet: Record, replaced: int, reason: EndReason) -> int:
    if replaced != NONE:
        _finish(tracker, replaced, reason)
    slot = table.insert(tracker, packet.key[:], widen(packet.bucket))
    flow = tracker.flows[slot]
    flow.capture = packet.capture
    flow.start_time = packet.time
    flow.latest_time = packet.time
    flow.previous_time = packet.time
    if reason == EndReason.ACTIVE_TIMEOUT:
        clients.note_client(flow, widen(tracker.flows[replaced].client), ClientSign.CONTINUED)
        tcp.carry_over(tracker.flows[replaced], flow)
        copy_record(tracker.holes[replaced], tracker.holes[slot])
    else:
        flow.client = clients.guess_client(tracker, packet)
    return slot


@outlined_kernel
def _finish(tracker: Tracker, slot: int, reason: EndReason) -> None:
    flow = tracker.flows[slot]
    if flow.waiting_fragment:
        fragments.settle(tracker, slot)
    if not tcp.is_closed(flow):
        flow.end_reason = reason
    is_flood = reason == EndReason.EVICTED and flow.listed_in == TENTATIVE
    if protocol_of(flow.key[:]) == TCP and reason != EndReason.CAPTURE_END and not is_flood:
        clients.remember_client(tracker, flow)
    table.remove(tracker, slot)


@outlined_kernel
def _finish_all(tracker: Tracker) -> None:
    counters = tracker.counters[0]
    while counters.open > 0 and counters.finished < BATCH_FLOWS:
        _finish(tracker, table.safest_to_end(tracker), EndReason.CAPTURE_END)


@outlined_kernel
def _sweep(tracker: Tracker, earliest: int, latest: int) -> None:
    """Finish the flows that were idle for too long before `earliest`."""
    counters = tracker.counters[0]
    for head in range(CLOSED, ESTABLISHED + 1):
        while tracker.flows[head].newer != head and counters.finished < BATCH_FLOWS:
            slot = widen(tracker.flows[head].newer)
            flow = tracker.flows[slot]
            following = tracker.flows[flow.newer]
            prefetch(tracker.buckets[following.bucket])
            prefetch(tracker.flows[following.newer])
            if flow.seen_time - latest > counters.idle_timeout:
                # The clock stepped back. Without a new date this flow would block the list.
                flow.seen_time = latest
                table.make_newest(tracker, slot, head)
            elif earliest - flow.seen_time > counters.idle_timeout:
                _finish(tracker, slot, EndReason.IDLE_TIMEOUT)
            else:
                break


class Match(IntEnum):
    NONE = 0
    ANSWERS = 1  # the flow has seen only the other direction
    CONTINUES = 2  # the connection has moved to another network, as in a handover
    SAME_NETWORK = 3


@kernel
def _find_flow(tracker: Tracker, packet: Record) -> int:
    """Return the packet's flow, or NONE; and leave in `packet.bucket` where a new one belongs.

    Separate networks may use the same addresses. A flow has a network for each direction, since
    tags and tunnel identifiers may differ between them.
    """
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
