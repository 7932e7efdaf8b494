"""Reads the four views off a flow's summary. The catalogue defines each feature."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.features import catalogue
from trafficfsl.features.summary import NANOSECONDS, SIZE_BIN_COUNT, TCP, UDP
from trafficfsl.kernels import Array, Record, kernel

LAYOUTS = [catalogue.layout(features) for features in catalogue.CATALOGUE.values()]
FIRST_PAUSE_BIN = catalogue.GAP_EDGES.index(catalogue.PAUSE_SECONDS) + 1


class Views(NamedTuple):
    """The views of many flows, a record for each."""

    flow: Annotated[Array, LAYOUTS[0]]
    temporal: Annotated[Array, LAYOUTS[1]]
    statistical: Annotated[Array, LAYOUTS[2]]
    protocol: Annotated[Array, LAYOUTS[3]]


def empty_views(rows: int) -> tuple[Views, Array]:
    """Return room for `rows` flows, and the same memory as floats of shape (4, rows, 32)."""
    values = np.empty((len(LAYOUTS), rows, LAYOUTS[0].itemsize // 4), np.float32)
    return Views(*(view.reshape(-1).view(kind) for view, kind in zip(values, LAYOUTS))), values


@kernel
def write_views(summary: Record, client: int, protocol: int, views: Views, row: int) -> None:
    """Fill row `row` of each view. `client` is the client's side."""
    _write_flow_view(summary, client, views.flow[row])
    _write_temporal_view(summary, client, views.temporal[row])
    _write_statistical_view(summary, client, views.statistical[row])
    _write_protocol_view(summary, client, protocol, views.protocol[row])


@kernel
def _ratio(part: float, whole: float) -> float:
    return part / whole if whole > 0 else 0.0


@kernel
def _deviation(total: float, squares: float, count: int) -> float:
    mean = _ratio(total, count)
    mean_square = _ratio(squares, count)
    variance = mean_square - mean * mean
    return math.sqrt(variance) if variance > 1e-12 * mean_square else 0.0  # else only rounding


@kernel
def _write_flow_view(summary: Record, client: int, view: Record) -> None:
    sign = 1 - 2 * client
    for position in range(catalogue.FIRST_SIZES):
        view["size"][position] = sign * summary.first_sizes[position]
    for position in range(catalogue.FIRST_BURSTS):
        view.burst[position] = sign * summary.first_bursts[position] + 0.0  # never -0.0
    last_sign = sign * (1 - 2 * summary.last_side)
    view.last_size = last_sign * summary.last_size[summary.last_side]
    view.last_burst = last_sign * summary.burst_bytes
    data_packets = summary.data_packets[0] + summary.data_packets[1]
    for way in range(2):
        side = way ^ client
        view.burst_mean[way] = _ratio(summary.data_bytes[side], summary.bursts[side])
        view.burst_max[way] = summary.burst_max[side]
        for size_bin in range(SIZE_BIN_COUNT):
            count = summary.size_bins[side * SIZE_BIN_COUNT + size_bin]
            view.size_share[way * SIZE_BIN_COUNT + size_bin] = _ratio(count, data_packets)


@kernel
def _write_temporal_view(summary: Record, client: int, view: Record) -> None:
    gaps = summary.data_packets[0] + summary.data_packets[1] - 1
    first_side = 1 if summary.first_sizes[0] < 0 else 0
    last_time = summary.last_data_time[summary.last_side]
    span = (last_time - summary.first_data_time[first_side]) / NANOSECONDS
    for position in range(catalogue.FIRST_GAPS):
        view.gap[position] = summary.first_gaps[position]
    mean = _ratio(span, gaps)
    deviation = _deviation(span, summary.gap_squares, gaps)
    view.gap_mean = mean
    view.gap_std = deviation
    view.gap_min = summary.gap_min
    view.gap_max = summary.gap_max
    for way in range(2):
        side = way ^ client
        spacings = summary.data_packets[side] - 1
        own_span = (summary.last_data_time[side] - summary.first_data_time[side]) / NANOSECONDS
        view.spacing_mean[way] = _ratio(own_span, spacings)
        view.spacing_std[way] = _deviation(own_span, summary.spacing_squares[side], spacings)
        view.spacing_max[way] = summary.spacing_max[side]
        replies = summary.bursts[side] - (side == first_side)
        view.reply_mean[way] = _ratio(summary.reply_time[side], replies)
    pauses = 0
    for length_bin in range(len(summary.gap_bins)):
        view.gap_share[length_bin] = _ratio(summary.gap_bins[length_bin], gaps)
        pauses += summary.gap_bins[length_bin] * (length_bin >= FIRST_PAUSE_BIN)
    view.first_reply = summary.first_reply
    view.data_span = span
    view.busy_time = max(span - summary.pause_time, 0.0) if pauses < gaps else 0.0
    view.pauses = pauses
    view.pause_mean = _ratio(summary.pause_time, pauses)
    view.jitter = _ratio(summary.gap_steps, gaps - 1)
    view.periodic_share = _ratio(summary.periodic_gaps, gaps - 1)
    view.burstiness = _ratio(deviation - mean, deviation + mean)


@kernel
def _write_statistical_view(summary: Record, client: int, view: Record) -> None:
    duration = summary.duration / NANOSECONDS
    for way in range(2):
        side = way ^ client
        count = summary.data_packets[side]
        total = summary.data_bytes[side]
        view.packets[way] = summary.packets[side]
        view.data_packets[way] = count
        view.data_bytes[way] = total
        view.size_mean[way] = _ratio(total, count)
        view.size_std[way] = _deviation(total, summary.size_squares[side], count)
        view.size_min[way] = summary.size_min[side]
        view.size_max[way] = summary.size_max[side]
        view.size_step[way] = _ratio(summary.size_steps[side], count - 1)
        view.same_size_share[way] = _ratio(summary.same_sizes[side], count - 1)
        view.max_size_share[way] = _ratio(summary.at_size_max[side], count)
        view.byte_rate[way] = _ratio(total, duration)
        view.entropy[way] = summary.entropy[side]
        view.text_share[way] = summary.text_share[side]
    count = summary.data_packets[0] + summary.data_packets[1]
    total = summary.data_bytes[0] + summary.data_bytes[1]
    squares = summary.size_squares[0] + summary.size_squares[1]
    view.overall_size_mean = _ratio(total, count)
    view.overall_size_std = _deviation(total, squares, count)
    view.up_byte_share = _ratio(summary.data_bytes[client], total)
    view.up_packet_share = _ratio(summary.data_packets[client], count)
    view.duration = duration
    view.packet_rate = _ratio(summary.packets[0] + summary.packets[1], duration)


@kernel
def _write_protocol_view(summary: Record, client: int, protocol: int, view: Record) -> None:
    sign = 1 - 2 * client
    data_packets = summary.data_packets[0] + summary.data_packets[1]
    turns = max(summary.bursts[0] + summary.bursts[1] - 1, 0)
    view.first_direction = sign * np.sign(summary.first_sizes[0])
    view.turns = turns
    view.turn_share = _ratio(turns, data_packets - 1)
    for position in range(catalogue.FIRST_RUNS):
        view.run[position] = sign * summary.first_runs[position]
    for position in range(catalogue.FIRST_FLAGS):
        view["flags"][position] = summary.first_flags[position]
    for way in range(2):
        side = way ^ client
        view.run_mean[way] = _ratio(summary.data_packets[side], summary.bursts[side])
        view.run_max[way] = summary.run_max[side]
        view.fins[way] = summary.fins[side]
        view.resets[way] = summary.resets[side]
        view.push_share[way] = _ratio(summary.pushes[side], summary.packets[side])
        view.empty_share[way] = _ratio(summary.empty[side], summary.packets[side])
    view.is_tcp = protocol == TCP
    view.is_udp = protocol == UDP
    view.syns = summary.syns
    packets = summary.packets[0] + summary.packets[1]
    view.retransmitted_share = _ratio(summary.retransmitted, packets)
    view.handshake_time = summary.handshake_time
    view.closer = sign * summary.closer
    view.tls_handshake_share = _ratio(summary.tls_handshakes, data_packets)
    view.tls_data_share = _ratio(summary.tls_data, data_packets)
