"""Copies flows out of the tracker, into arrays laid out as Arrow wants them."""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from trafficfsl.extract.flows import table
from trafficfsl.extract.flows.name_search import mac_of
from trafficfsl.extract.flows.state import BLOCK_PACKETS, Tracker
from trafficfsl.extract.layers.packet import port_of, protocol_of, version_of
from trafficfsl.extract.names.texts import NAME_COUNT, spell_name
from trafficfsl.extract.wire import copy_bytes
from trafficfsl.features.summary import NANOSECONDS
from trafficfsl.features.views import Views, write_views
from trafficfsl.kernels import Array, Bytes, Floats, Int8s, Int32s, Record, entry, kernel, widen
from trafficfsl.kernels.memory import prefetch

CLIENT = 0
SERVER = 1

ROW = np.dtype(
    [
        ("start_time", "i8"),  # microseconds
        ("duration", "f8"),
        ("packets_up", "i8"),
        ("packets_down", "i8"),
        ("payload_bytes_up", "i8"),
        ("payload_bytes_down", "i8"),
        ("addresses", "i8", 4),  # the client's two words, then the server's
        ("macs", "i8", 2),
        ("client_port", "i4"),
        ("server_port", "i4"),
        ("protocol", "i4"),
        ("version", "i4"),
        ("vlan", "i4"),
        ("tunnel_id", "u4"),
        ("process", "i4"),  # see `interning`
        ("client_name", "i4"),  # likewise
        ("capture", "i4"),
        ("end_reason", "i4"),
        ("icmp_kind", "i4"),  # of the first packet
        ("first_sender", "i4"),  # CLIENT or SERVER
        ("name_bytes", "i4", NAME_COUNT),
    ]
)
RowRecords: TypeAlias = Annotated[Array, ROW]


class SeriesColumns(NamedTuple):
    offsets: Int32s
    sizes: Int32s
    directions: Int8s
    gaps: Floats
    tcp_windows: Int32s
    tcp_flags: Bytes


class TextColumn(NamedTuple):
    """Row i has the bytes from offsets[i] to offsets[i + 1]."""

    offsets: Int32s
    text: Bytes


def empty_series(rows: int, packets: int) -> SeriesColumns:
    return SeriesColumns(
        offsets=np.zeros(rows + 1, np.int32),
        sizes=np.empty(packets, np.int32),
        directions=np.empty(packets, np.int8),
        gaps=np.empty(packets, np.float32),
        tcp_windows=np.empty(packets, np.int32),
        tcp_flags=np.empty(packets, np.uint8),
    )


def empty_text(rows: int, most_bytes: int) -> TextColumn:
    return TextColumn(np.zeros(rows + 1, np.int32), np.empty(most_bytes, np.uint8))


@entry
def copy_rows(
    tracker: Tracker, slots: Int32s, rows: RowRecords, views: Views, series: SeriesColumns
) -> int:
    for index, slot in enumerate(slots):
        far = slots[min(index + 6, len(slots) - 1)]
        near = slots[min(index + 3, len(slots) - 1)]
        prefetch(tracker.flows[far])
        prefetch(tracker.summaries[far])
        prefetch(tracker.identities[far])
        prefetch(tracker.blocks[tracker.flows[near].first_block])
        flow = tracker.flows[slot]
        summary = tracker.summaries[slot]
        _copy_counts(flow, summary, rows[index])
        _copy_identity(flow, tracker.identities[slot], rows[index])
        write_views(summary, widen(flow.client), protocol_of(flow.key[:]), views, index)
        _copy_series(tracker, flow, series, widen(series.offsets[index]))
        series.offsets[index + 1] = series.offsets[index] + flow.series_length
    return 0


@kernel
def _copy_counts(flow: Record, summary: Record, row: Record) -> None:
    client = widen(flow.client)
    row.start_time = flow.start_time // 1000
    row.duration = summary.duration / NANOSECONDS
    row.end_reason = flow.end_reason
    row.packets_up = summary.packets[client]
    row.packets_down = summary.packets[1 - client]
    row.payload_bytes_up = summary.payload_bytes[client]
    row.payload_bytes_down = summary.payload_bytes[1 - client]


@kernel
def _copy_identity(flow: Record, identity: Record, row: Record) -> None:
    client = widen(flow.client)
    server = 1 - client
    key = flow.key[:]
    for word in range(4):
        row.addresses[word] = key[word ^ 2 * client]
    row.macs[CLIENT] = mac_of(identity, client, client)
    row.macs[SERVER] = mac_of(identity, server, client)
    row.client_port = port_of(key, client)
    row.server_port = port_of(key, server)
    row.protocol = protocol_of(key)
    row.version = version_of(key)
    row.vlan = identity.vlan[client] or identity.vlan[server]
    row.tunnel_id = flow.tunnel_id
    row.process = flow.process
    row.client_name = identity.search.client_name
    row.capture = flow.capture
    row.icmp_kind = identity.icmp_kind
    row.first_sender = CLIENT if identity.first_sender == client else SERVER
    for kind in range(NAME_COUNT):
        row.name_bytes[kind] = identity.search.names.length[kind]


@kernel
def _copy_series(tracker: Tracker, flow: Record, series: SeriesColumns, start: int) -> None:
    block = tracker.blocks[flow.first_block]
    for first in range(0, flow.series_length, BLOCK_PACKETS):
        if first > 0:
            block = tracker.blocks[block.next]
        for inside in range(min(BLOCK_PACKETS, flow.series_length - first)):
            at = start + first + inside
            series.sizes[at] = block.sizes[inside]
            series.gaps[at] = block.gaps[inside]
            series.directions[at] = 1 if block.sides[inside] == flow.client else -1
            series.tcp_windows[at] = block.windows[inside]
            series.tcp_flags[at] = block.tcp_flags[inside]


@entry
def copy_names(tracker: Tracker, slots: Int32s, kind: int, column: TextColumn) -> int:
    texts = tracker.shared[0].texts
    at = 0
    for index, slot in enumerate(slots):
        prefetch(tracker.identities[slots[min(index + 8, len(slots) - 1)]])
        at = spell_name(texts, tracker.identities[slot].search.names, kind, column.text, at)
        column.offsets[index + 1] = at
    return 0


@entry
def copy_chosen_texts(options: TextColumn, numbers: Int32s, column: TextColumn) -> int:
    at = 0
    for index, number in enumerate(numbers):
        text = options.text[options.offsets[number] : options.offsets[number + 1]]
        at = copy_bytes(text, column.text, at)
        column.offsets[index + 1] = at
    return 0


@entry
def free_finished(tracker: Tracker) -> int:
    counters = tracker.counters[0]
    for index in range(counters.finished - 1, -1, -1):
        table.free(tracker, widen(tracker.finished[index]))
    counters.finished = 0
    return 0
