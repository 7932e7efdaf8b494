"""Adds a packet to its flow: to its clock, its summary and its series."""

from trafficfsl.extract.flows import tcp
from trafficfsl.extract.flows.state import BLOCK_PACKETS, NONE, Tracker
from trafficfsl.extract.layers.packet import leading
from trafficfsl.features.summary import (
    NANOSECONDS,
    TCP,
    observe_data,
    observe_first_payload,
    observe_packet,
    observe_record_type,
)
from trafficfsl.kernels import Bytes, Record, kernel, widen
from trafficfsl.kernels.memory import prefetch

REORDER_NANOSECONDS = 10**9  # a packet later than this means that the clock stepped back


@kernel
def gap_before(flow: Record, time: int) -> int:
    """Return the time that has passed since the flow's last packet. It is never negative."""
    if time >= flow.latest_time:
        return widen(time - flow.latest_time)
    clock_stepped_back = flow.latest_time - flow.previous_time > REORDER_NANOSECONDS
    return widen(max(time - flow.previous_time, 0)) if clock_stepped_back else 0


@kernel
def advance_clock(flow: Record, time: int) -> None:
    flow.elapsed += gap_before(flow, time)
    if time < flow.start_time and flow.latest_time - time <= REORDER_NANOSECONDS:
        flow.head_start += flow.start_time - time
        flow.start_time = time
    flow.previous_time = time
    flow.latest_time = max(flow.latest_time, time)
    flow.seen_time = flow.latest_time


@kernel
def count_packet(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    counters = tracker.counters[0]
    flow = tracker.flows[slot]
    summary = tracker.summaries[slot]
    side = widen(packet.side)
    size = widen(packet.size)
    content = tcp.Content.DATA if size > 0 else tcp.Content.NONE
    if packet.protocol == TCP:
        content = tcp.follow(flow, tracker.holes[slot], packet)
    observe_packet(summary, side, size, widen(packet.tcp_flags), flow.elapsed + flow.head_start)
    is_data = content == tcp.Content.DATA
    if is_data:
        observe_record_type(summary, leading(packet.lead, 2))
        if summary.data_packets[side] == 0 and len(payload) > 0:
            observe_first_payload(summary, side, payload, counters.byte_counts[:])
        observe_data(summary, side, size, flow.elapsed)
    elif content == tcp.Content.RETRANSMISSION:
        summary.retransmitted += 1
    if (is_data or counters.keeps_all) and flow.series_length < counters.series_packets:
        _extend_series(tracker, flow, packet)


@kernel
def _extend_series(tracker: Tracker, flow: Record, packet: Record) -> None:
    position = flow.series_length % BLOCK_PACKETS
    if position == 0:
        counters = tracker.counters[0]
        fresh = counters.free_block
        if fresh == NONE:
            fresh = counters.fresh_block
            counters.fresh_block += 1
        else:
            counters.free_block = tracker.blocks[fresh].next
            prefetch(tracker.blocks[counters.free_block])
        if flow.series_length == 0:
            flow.first_block = fresh
            flow.series_time = flow.elapsed
        else:
            tracker.blocks[flow.last_block].next = fresh
        flow.last_block = fresh
    block = tracker.blocks[flow.last_block]
    block.sizes[position] = packet.size
    block.sides[position] = packet.side
    block.windows[position] = packet.window
    block.tcp_flags[position] = packet.tcp_flags
    block.gaps[position] = (flow.elapsed - flow.series_time) / NANOSECONDS
    flow.series_time = flow.elapsed
    flow.series_length += 1
