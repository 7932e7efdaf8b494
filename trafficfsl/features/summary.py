"""A fixed-size running summary of a flow, from which all four views can be read.

It is kept by side (0 or 1), because which side is the client may be learned late. Signed values
are positive for side 0.
"""

import math

import numpy as np

from trafficfsl.features.catalogue import (
    FIRST_BURSTS,
    FIRST_FLAGS,
    FIRST_GAPS,
    FIRST_RUNS,
    FIRST_SIZES,
    GAP_EDGES,
    PAUSE_SECONDS,
    SAMPLED_PAYLOAD_BYTES,
    SIZE_EDGES,
)
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel

TCP = 6
UDP = 17
FIN = 0x01
SYN = 0x02
RST = 0x04
PSH = 0x08
ACK = 0x10
CLASSIC_FLAGS = 0x3F  # the two above these belong to congestion control
# The first two bytes of a TLS record: its type, and the major version.
TLS_HANDSHAKE_START = 0x1603
TLS_DATA_START = 0x1703
PERIODIC_SHARE = np.float64(0.1)  # of a gap, by which the next may differ and still be periodic
SIZE_BIN_COUNT = len(SIZE_EDGES) + 1
NANOSECONDS = 1e9


# A field of two values has one for each side. Times in integers are nanoseconds.
SUMMARY = np.dtype(
    [
        # All that most packets without payload touch is in the first cache line.
        ("duration", "i8"),
        ("packets", "i8", 2),
        ("payload_bytes", "i8", 2),
        ("empty", "i4", 2),
        ("pushes", "i4", 2),
        ("first_flags", "u1", FIRST_FLAGS),
        ("closer", "i1"),
        ("last_side", "i1"),
        # Sizes of data packets.
        ("data_packets", "i8", 2),
        ("data_bytes", "i8", 2),
        ("size_squares", "f8", 2),
        ("size_steps", "f8", 2),
        ("size_min", "i4", 2),
        ("size_max", "i4", 2),
        ("at_size_max", "i4", 2),
        ("last_size", "i4", 2),
        ("same_sizes", "i4", 2),
        ("size_bins", "i4", 2 * SIZE_BIN_COUNT),
        # Their times.
        ("first_data_time", "i8", 2),
        ("last_data_time", "i8", 2),
        ("spacing_squares", "f8", 2),
        ("spacing_max", "f4", 2),
        ("reply_time", "f8", 2),
        ("gap_squares", "f8"),
        ("gap_steps", "f8"),
        ("pause_time", "f8"),
        ("gap_min", "f4"),
        ("gap_max", "f4"),
        ("last_gap", "f4"),
        ("periodic_gaps", "i4"),
        ("gap_bins", "i4", len(GAP_EDGES) + 1),
        # Their bursts.
        ("burst_bytes", "i8"),
        ("bursts", "i4", 2),
        ("burst_max", "f4", 2),
        ("run_max", "i4", 2),
        ("run", "i4"),
        # Their content.
        ("tls_handshakes", "i4"),
        ("tls_data", "i4"),
        ("retransmitted", "i4"),
        ("entropy", "f4", 2),
        ("text_share", "f4", 2),
        # The flow's start and end.
        ("syns", "i4"),
        ("fins", "i4", 2),
        ("resets", "i4", 2),
        ("handshake_time", "f4"),
        ("first_reply", "f4"),
        ("first_sizes", "i4", FIRST_SIZES),
        ("first_bursts", "f4", FIRST_BURSTS),
        ("first_runs", "i4", FIRST_RUNS),
        ("first_gaps", "f4", FIRST_GAPS),
        ("padding", "u1", 40),  # to nine cache lines
    ],
    align=True,
)

# count * log2(count), the term of the entropy for a byte value that occurs `count` times.
ENTROPY_TERMS = np.array([n * math.log2(max(n, 1)) for n in range(SAMPLED_PAYLOAD_BYTES + 1)])
IS_TEXT = np.array([0x20 <= byte < 0x7F or byte in b"\t\n\r" for byte in range(256)], np.int64)


@kernel
def observe_packet(summary: Record, side: int, size: int, flags: int, time: int) -> None:
    """Count any packet. `time` runs from the flow's first packet, and never falls."""
    position = summary.packets[0] + summary.packets[1]
    if position < FIRST_FLAGS:
        summary.first_flags[position] = flags & CLASSIC_FLAGS
    summary.duration = time
    summary.packets[side] += 1
    summary.payload_bytes[side] += size
    summary.empty[side] += size == 0
    summary.pushes[side] += flags & PSH != 0
    if flags & (SYN | FIN | RST):
        summary.syns += flags & SYN != 0
        summary.fins[side] += flags & FIN != 0
        summary.resets[side] += flags & RST != 0
        if flags & SYN and flags & ACK and summary.handshake_time == 0:
            summary.handshake_time = time / NANOSECONDS
        if flags & (FIN | RST) and summary.closer == 0:
            summary.closer = 1 - 2 * side


@kernel
def observe_data(summary: Record, side: int, size: int, time: int) -> None:
    """Describe a data packet: one with payload that is no retransmission."""
    position = summary.data_packets[0] + summary.data_packets[1]
    if position < FIRST_SIZES:
        summary.first_sizes[position] = size * (1 - 2 * side)
    if position > 0:
        _observe_gap(summary, side, time, position - 1)
    if summary.data_packets[side] == 0:
        summary.first_data_time[side] = time
        summary.size_min[side] = size
    else:
        spacing = (time - summary.last_data_time[side]) / NANOSECONDS
        summary.spacing_squares[side] += spacing * spacing
        summary.spacing_max[side] = max(summary.spacing_max[side], spacing)
        summary.size_steps[side] += abs(size - summary.last_size[side])
        summary.same_sizes[side] += size == summary.last_size[side]
    _observe_size(summary, side, size)
    _observe_burst(summary, side, size, position == 0 or side != summary.last_side)
    summary.last_data_time[side] = time
    summary.last_side = side


@kernel
def _observe_gap(summary: Record, side: int, time: int, position: int) -> None:
    gap = (time - summary.last_data_time[summary.last_side]) / NANOSECONDS
    if position < FIRST_GAPS:
        summary.first_gaps[position] = gap
    if position == 0:
        summary.gap_min = gap
    else:
        step = abs(np.float32(gap) - summary.last_gap)
        summary.gap_steps += step
        summary.periodic_gaps += step < PERIODIC_SHARE * summary.last_gap
    summary.last_gap = gap
    summary.gap_squares += gap * gap
    summary.gap_min = min(summary.gap_min, gap)
    summary.gap_max = max(summary.gap_max, gap)
    length_bin = 0
    for edge in GAP_EDGES:
        length_bin += gap >= edge
    summary.gap_bins[length_bin] += 1
    if gap >= PAUSE_SECONDS:
        summary.pause_time += gap
    if side != summary.last_side:
        summary.reply_time[side] += gap
        if summary.bursts[side] == 0:
            summary.first_reply = gap


@kernel
def _observe_size(summary: Record, side: int, size: int) -> None:
    summary.data_packets[side] += 1
    summary.data_bytes[side] += size
    summary.size_squares[side] += float(size) * size
    summary.last_size[side] = size
    summary.size_min[side] = min(summary.size_min[side], size)
    if size > summary.size_max[side]:
        summary.size_max[side] = size
        summary.at_size_max[side] = 0
    summary.at_size_max[side] += size == summary.size_max[side]
    size_bin = side * SIZE_BIN_COUNT
    for edge in SIZE_EDGES:
        size_bin += size >= edge
    summary.size_bins[size_bin] += 1


@kernel
def _observe_burst(summary: Record, side: int, size: int, starts: bool) -> None:
    if starts:
        summary.bursts[side] += 1
        summary.burst_bytes = 0
        summary.run = 0
    summary.burst_bytes += size
    summary.run += 1
    summary.burst_max[side] = max(summary.burst_max[side], summary.burst_bytes)
    summary.run_max[side] = max(summary.run_max[side], summary.run)
    position = summary.bursts[0] + summary.bursts[1] - 1
    if position < FIRST_BURSTS:
        summary.first_bursts[position] = summary.burst_bytes * (1 - 2 * side)
    if position < FIRST_RUNS:
        summary.first_runs[position] = summary.run * (1 - 2 * side)


@kernel
def observe_record_type(summary: Record, first_two_bytes: int) -> None:
    summary.tls_handshakes += first_two_bytes == TLS_HANDSHAKE_START
    summary.tls_data += first_two_bytes == TLS_DATA_START


@outlined_kernel
def observe_first_payload(summary: Record, side: int, payload: Bytes, counts: Bytes) -> None:
    """Look at the bytes of a side's first data packet. `counts` is 256 zeros, and is left so."""
    sample = payload[:SAMPLED_PAYLOAD_BYTES]
    text_bytes = 0
    for byte in sample:
        counts[byte] += 1
        text_bytes += IS_TEXT[byte]
    terms = 0.0
    for byte in sample:
        terms += ENTROPY_TERMS[counts[byte]]
        counts[byte] = 0
    summary.entropy[side] = (ENTROPY_TERMS[len(sample)] - terms) / len(sample)
    summary.text_share[side] = text_bytes / len(sample)
