"""Adds a packet to its flow: to its clock, its summary and its series."""

from trafficfsl.extract.flows import tcp
from trafficfsl.extract.flows.state import BLOCK_PACKETS, NONE, Tracker
from trafficfsl.features.summary import (
    NANOSECONDS,
    TCP,
    observe_data,
    observe_packet,
    observe_payload,
)
from trafficfsl.kernels import Bytes, Record, kernel

REORDER_NANOSECONDS = 10**9  # a packet later than this means that the clock stepped back


@kernel
def gap_before(flow: Record, time: int) -> int:
    """Return the time that has passed since the flow's last packet. It is never negative."""
    if time >= flow.latest_time:
        return int(time - flow.latest_time)
    clock_stepped_back = flow.latest_time - flow.previous_time > REORDER_NANOSECONDS
    return int(max(time - flow.previous_time, 0)) if clock_stepped_back else 0


@kernel
def advance_clock(flow: Record, time: int) -> None:
    flow.elapsed += gap_before(flow, time)
    if time < flow.start_time and flow.latest_time - time <= REORDER_NANOSECONDS:
        flow.lead += flow.start_time - time
        flow.start_time = time
    flow.previous_time = time
    flow.latest_time = flow.seen_time = max(flow.latest_time, time)


@kernel
def count_packet(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    counters, flow, summary = tracker.counters[0], tracker.flows[slot], tracker.summaries[slot]
    side, size = packet.side + 0, packet.size + 0
    is_data = size > 0
    if packet.protocol == TCP:
        is_data = tcp.follow(flow, tracker.holes[slot], packet)
    observe_packet(summary, side, size, packet.tcp_flags + 0, flow.elapsed + flow.lead)
    if is_data:
        observe_payload(summary, side, payload, counters.byte_counts)
        observe_data(summary, side, size, flow.elapsed)
    elif size > 0:
        summary.retransmitted += 1
    if (is_data or counters.keeps_all) and flow.series_length < counters.series_packets:
        _extend_series(tracker, flow, packet)


@kernel
def _extend_series(tracker: Tracker, flow: Record, packet: Record) -> None:
    position = flow.series_length % BLOCK_PACKETS
    if position == 0:
        counters, fresh = tracker.counters[0], tracker.counters[0].free_block
        if fresh == NONE:
            fresh = counters.fresh_block
            counters.fresh_block += 1
        else:
            counters.free_block = tracker.blocks[fresh].next
        if flow.series_length == 0:
            flow.first_block, flow.series_time = fresh, flow.elapsed
        else:
            tracker.blocks[flow.last_block].next = fresh
        flow.last_block = fresh
    block = tracker.blocks[flow.last_block]
    block.sizes[position], block.sides[position] = packet.size, packet.side
    block.windows[position], block.tcp_flags[position] = packet.window, packet.tcp_flags
    block.gaps[position] = (flow.elapsed - flow.series_time) / NANOSECONDS
    flow.series_time = flow.elapsed
    flow.series_length += 1
