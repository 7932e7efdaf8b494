"""Copies flows out of the tracker, into arrays laid out as Arrow wants them."""

from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.extract.flows import table
from trafficfsl.extract.flows.state import BLOCK_PACKETS, Tracker
from trafficfsl.extract.layers.packet import VERSION_SHIFT, port_of, protocol_of
from trafficfsl.extract.wire import write_byte, write_hex
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.features.views import Views, write_views
from trafficfsl.kernels import Array, Bytes, Floats, Int8s, Int32s, Record, entry, kernel
from trafficfsl.kernels.memory import prefetch

LONGEST_ADDRESS = 39
DOT, COLON, ZERO = b".:0"

ROW = np.dtype(
    [
        *[(name, "i8") for name in ("start_time", "packets_up", "packets_down")],
        *[(name, "i8") for name in ("payload_bytes_up", "payload_bytes_down")],
        ("duration", "f8"),
        ("addresses", "i8", 4),  # the client's two words, then the server's
        *[(name, "i4") for name in ("client_port", "server_port", "protocol", "version")],
        *[(name, "i4") for name in ("capture", "end_reason", "hello_state")],
    ]
)


class SeriesColumns(NamedTuple):
    offsets: Int32s
    sizes: Int32s
    directions: Int8s
    gaps: Floats
    tcp_windows: Int32s
    tcp_flags: Bytes


@entry
def copy_rows(
    tracker: Tracker,
    slots: Int32s,
    rows: Annotated[Array, ROW],
    views: Views,
    series: SeriesColumns,
) -> int:
    series.offsets[0] = 0
    for index, slot in enumerate(slots):
        prefetch(tracker.summaries[slots[min(index + 4, len(slots) - 1)]])
        prefetch(tracker.blocks[tracker.flows[slots[min(index + 2, len(slots) - 1)]].first_block])
        flow, summary, row = tracker.flows[slot], tracker.summaries[slot], rows[index]
        client, server = flow.client + 0, 1 - flow.client
        row.capture, row.start_time = flow.capture, flow.start_time
        row.duration, row.end_reason = summary.duration / NANOSECONDS, flow.end_reason
        row.packets_up, row.packets_down = summary.packets[client], summary.packets[server]
        row.payload_bytes_up = summary.payload_bytes[client]
        row.payload_bytes_down = summary.payload_bytes[server]
        row.client_port, row.server_port = port_of(flow.key, client), port_of(flow.key, server)
        row.protocol, row.version = protocol_of(flow.key), flow.key[4] >> VERSION_SHIFT
        row.hello_state = flow.hello_state
        for word in range(4):
            row.addresses[word] = flow.key[word ^ 2 * client]
        write_views(summary, client, protocol_of(flow.key), views, index)
        _copy_series(tracker, flow, series, series.offsets[index])
        series.offsets[index + 1] = series.offsets[index] + flow.series_length
    return 0


@kernel
def _copy_series(tracker: Tracker, flow: Record, series: SeriesColumns, start: int) -> None:
    block = tracker.blocks[flow.first_block]
    for position in range(flow.series_length):
        inside, at = position % BLOCK_PACKETS, start + position
        if inside == 0 and position > 0:
            block = tracker.blocks[block.next]
        series.sizes[at], series.gaps[at] = block.sizes[inside], block.gaps[inside]
        series.directions[at] = 1 if block.sides[inside] == flow.client else -1
        series.tcp_windows[at] = block.windows[inside]
        series.tcp_flags[at] = block.tcp_flags[inside]


@entry
def free_finished(tracker: Tracker) -> int:
    counters = tracker.counters[0]
    for index in range(counters.finished - 1, -1, -1):
        table.free(tracker, tracker.finished[index] + 0)
    counters.finished = 0
    return 0


@entry
def spell_addresses(rows: Annotated[Array, ROW], end: int, offsets: Int32s, text: Bytes) -> int:
    """Write the address of each row's client (end 0) or server (end 1) as text."""
    at = offsets[0] = 0
    for index, row in enumerate(rows):
        high, low = row.addresses[2 * end], row.addresses[2 * end + 1]
        at = _spell_ipv4(low, text, at) if row.version == 4 else _spell_ipv6(high, low, text, at)
        offsets[index + 1] = at
    return at


@kernel
def _spell_ipv4(address: int, text: Bytes, at: int) -> int:
    for shift in (24, 16, 8, 0):
        octet = address >> shift & 0xFF
        if octet >= 100:
            at = write_byte(ZERO + octet // 100, text, at)
        if octet >= 10:
            at = write_byte(ZERO + octet // 10 % 10, text, at)
        at = write_byte(ZERO + octet % 10, text, at)
        if shift:
            at = write_byte(DOT, text, at)
    return at


@kernel
def _group(high: int, low: int, index: int) -> int:
    return (high if index < 4 else low) >> 48 - 16 * (index % 4) & 0xFFFF


@kernel
def _spell_ipv6(high: int, low: int, text: Bytes, at: int) -> int:
    """RFC 5952: the first of the longest runs of two or more zero groups becomes '::'."""
    skip_from, skip_to, run = 8, 9, 0
    for index in range(8):
        run = run + 1 if _group(high, low, index) == 0 else 0
        if run > skip_to - skip_from:
            skip_from, skip_to = index + 1 - run, index + 1
    for index in range(8):
        if index == skip_from:
            at = write_byte(COLON, text, write_byte(COLON, text, at))
        elif not skip_from < index < skip_to:
            if index > 0 and index != skip_to:
                at = write_byte(COLON, text, at)
            group = _group(high, low, index)
            at = write_hex(group, 1 + (group > 0xF) + (group > 0xFF) + (group > 0xFFF), text, at)
    return at
