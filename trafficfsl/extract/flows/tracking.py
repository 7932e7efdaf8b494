"""Assigns packets to flows, and decides when a flow starts and ends."""

import numpy as np

from trafficfsl.extract.flows import fragments, table, tcp
from trafficfsl.extract.flows.counting import advance_clock, count_packet, gap_before
from trafficfsl.extract.flows.state import (
    BATCH_FLOWS,
    CLOSED,
    LIVE,
    NONE,
    REMEMBERED_BITS,
    EndReason,
    Evidence,
    Tracker,
)
from trafficfsl.extract.layers.packet import (
    FIRST_FRAGMENT,
    LAST_FRAGMENT,
    Packets,
    port_of,
    protocol_of,
)
from trafficfsl.features.summary import SYN, TCP
from trafficfsl.kernels import Bytes, Record, entry, kernel
from trafficfsl.kernels.memory import copy_record, prefetch

# Expiry looks at the times of this many packets together, so one wild timestamp ends no flow.
SWEEP_PACKETS = 1024
LOOK_AHEAD = 6
WELL_KNOWN_PORTS = 1024
SERVICE_PORTS = (
    *(1194, 1433, 1521, 1723, 1883, 1900, 1935, 2049, 3128, 3306, 3389, 3478, 4500, 5060, 5061),
    *(5222, 5223, 5228, 5353, 5355, 5432, 5671, 5672, 5683, 5900, 6379, 8000, 8080, 8443, 8883),
    *(9092, 9200, 27017),
)
IS_SERVICE_PORT = np.zeros(1 << 16, np.bool_)
IS_SERVICE_PORT[:WELL_KNOWN_PORTS] = IS_SERVICE_PORT[list(SERVICE_PORTS)] = True


@entry
def track(tracker: Tracker, chunk: Bytes, packets: Packets) -> int:
    """Take packets until a batch of flows has finished, and return how many were taken."""
    counters = tracker.counters[0]
    for index in range(-2 * LOOK_AHEAD, len(packets)):
        _look_ahead(tracker, packets, index)
        if index < 0:
            continue
        packet = packets[index]
        if packet.capture != counters.capture:
            _finish_all(tracker)
            if counters.open == 0:
                counters.capture, counters.since_sweep = packet.capture, 0
        elif counters.since_sweep == SWEEP_PACKETS:
            _sweep(tracker, counters.sweep_earliest, counters.sweep_latest)
            if counters.finished < BATCH_FLOWS:
                counters.since_sweep = 0
        if counters.finished >= BATCH_FLOWS:
            return index
        if counters.since_sweep == 0:
            counters.sweep_earliest = counters.sweep_latest = packet.time
        counters.sweep_earliest = min(counters.sweep_earliest, packet.time)
        counters.sweep_latest = max(counters.sweep_latest, packet.time)
        counters.since_sweep += 1
        _take(tracker, packet, chunk[packet.at : packet.at + packet.captured])
    return len(packets)


@entry
def finish_open_flows(tracker: Tracker) -> int:
    """Finish flows until a batch is full, and return how many are still open."""
    _finish_all(tracker)
    return int(tracker.counters[0].open)


@entry
def finish_idle_flows(tracker: Tracker, earliest: int, latest: int) -> int:
    """Let time pass without packets, for a source that is live."""
    _sweep(tracker, earliest, latest)
    return 0


@kernel
def _look_ahead(tracker: Tracker, packets: Packets, index: int) -> None:
    """Fetch a later packet's bucket, and a nearer one's flow. A busy table is not in the cache."""
    if index + 2 * LOOK_AHEAD < len(packets):
        later = packets[index + 2 * LOOK_AHEAD]
        later.bucket = table.bucket_of(later.key, tracker.counters[0].hash_seed)
        prefetch(tracker.buckets[later.bucket])
    if 0 <= index + LOOK_AHEAD < len(packets):
        slot = tracker.buckets[packets[index + LOOK_AHEAD].bucket].slot
        prefetch(tracker.flows[slot])
        prefetch(tracker.summaries[slot])


@kernel
def _take(tracker: Tracker, packet: Record, payload: Bytes) -> None:
    packet.slot, packet.out_of_order = NONE, False
    if packet.fragment == LAST_FRAGMENT:
        fragments.note_last(tracker, packet)
        return
    counters = tracker.counters[0]
    packet.slot = slot = _flow_of(tracker, packet)
    flow = tracker.flows[slot]
    advance_clock(flow, packet.time)
    if packet.fragment == FIRST_FRAGMENT:
        fragments.hold_first(tracker, slot, packet, payload)
    else:
        count_packet(tracker, slot, packet, payload)
    table.make_newest(tracker.flows, slot)
    is_full = counters.ready_when_full > 0 and flow.series_length >= counters.ready_when_full
    if (is_full or table.is_closed(flow)) and counters.announces and not flow.announced:
        flow.announced, tracker.ready[counters.ready] = True, slot
        counters.ready += 1


@kernel
def _flow_of(tracker: Tracker, packet: Record) -> int:
    counters = tracker.counters[0]
    bucket = packet.bucket + 0
    earlier, reason = table.find(tracker, packet.key, bucket), EndReason.EVICTED
    if earlier != NONE:
        flow = tracker.flows[earlier]
        if flow.waiting_fragment:
            fragments.settle(tracker, earlier)
        gap = gap_before(flow, packet.time)
        if gap > counters.idle_timeout:
            reason = EndReason.IDLE_TIMEOUT
        elif packet.tcp_flags & SYN and tcp.starts_new_connection(flow, packet):
            reason = EndReason.NEW_CONNECTION
        elif flow.elapsed + gap >= counters.active_timeout and not table.is_closed(flow):
            reason = EndReason.ACTIVE_TIMEOUT
        else:
            return earlier
    elif counters.open == counters.max_open:
        earlier = _oldest(tracker)
    if earlier != NONE:
        _finish(tracker, earlier, reason)
    slot = table.insert(tracker, packet.key, bucket)
    flow = tracker.flows[slot]
    flow.capture = packet.capture
    flow.start_time = flow.latest_time = flow.previous_time = packet.time
    if reason == EndReason.ACTIVE_TIMEOUT:
        flow.client, flow.evidence = tracker.flows[earlier].client, Evidence.CONTINUED
        tcp.carry_over(tracker.flows[earlier], flow)
        copy_record(tracker.holes[earlier], tracker.holes[slot])
    else:
        flow.client = _guess_client(tracker, packet)
    return slot


@kernel
def _guess_client(tracker: Tracker, packet: Record) -> int:
    """Choose the client of a flow that has shown no handshake yet."""
    if packet.protocol == TCP and not packet.tcp_flags & SYN:
        tag = table.tag_of(packet.key, packet.capture + 0)
        remembered = int(tracker.remembered[tag >> 62 - REMEMBERED_BITS])
        if remembered >> 1 == tag:
            return remembered & 1
    sender: int = packet.side + 0
    from_service = IS_SERVICE_PORT[port_of(packet.key, sender)]
    to_service = IS_SERVICE_PORT[port_of(packet.key, 1 - sender)]
    return 1 - sender if from_service and not to_service else sender


@kernel
def _oldest(tracker: Tracker) -> int:
    """Return the flow that is safest to end: a closed one, if there is any."""
    closed = tracker.flows[CLOSED].newer
    return int(closed if closed != CLOSED else tracker.flows[LIVE].newer) + 0


@kernel
def _finish(tracker: Tracker, slot: int, reason: EndReason) -> None:
    flow = tracker.flows[slot]
    if flow.waiting_fragment:
        fragments.settle(tracker, slot)
    if not table.is_closed(flow):
        flow.end_reason = reason
    if protocol_of(flow.key) == TCP and reason != EndReason.CAPTURE_END:
        tag = table.tag_of(flow.key, flow.capture + 0)
        tracker.remembered[tag >> 62 - REMEMBERED_BITS] = tag << 1 | flow.client
    table.remove(tracker, slot)


@kernel
def _finish_all(tracker: Tracker) -> None:
    counters = tracker.counters[0]
    while counters.open > 0 and counters.finished < BATCH_FLOWS:
        _finish(tracker, _oldest(tracker), EndReason.CAPTURE_END)


@kernel
def _sweep(tracker: Tracker, earliest: int, latest: int) -> None:
    """Finish the flows that were idle for too long before `earliest`."""
    counters = tracker.counters[0]
    for head in (LIVE, CLOSED):
        while tracker.flows[head].newer != head and counters.finished < BATCH_FLOWS:
            slot = tracker.flows[head].newer + 0
            flow = tracker.flows[slot]
            if flow.seen_time - latest > counters.idle_timeout:
                # The clock stepped back. Without a new date this flow would block the list.
                flow.seen_time = latest
                table.make_newest(tracker.flows, slot)
            elif earliest - flow.seen_time > counters.idle_timeout:
                _finish(tracker, slot, EndReason.IDLE_TIMEOUT)
            else:
                break
