"""Turns a packet series into a set of hashed tokens.

Nearly all are made of messages (segments joined again) and bursts (all that one side sends before
the other answers), which another segment size or receive offload does not change.
"""

import math
from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.features.series import Series
from trafficfsl.features.summary import UDP
from trafficfsl.kernels import Array, Int32s, Int64s, Record, entry, kernel
from trafficfsl.models.data.flows import Flows

PACKETS_READ = 128
FULL_SEGMENT, SMALLEST_FULL_SEGMENT = 1200, 500
EARLY_MESSAGES, EARLY_BURSTS = 10, 12  # those whose position is worth a token
TOKENS_A_PACKET, TOKENS_A_FLOW = 11, 4 * 2 * EARLY_MESSAGES + 13 * EARLY_BURSTS + 12  # at most
SEEN_SLOTS = 4096  # more than twice a flow's tokens
MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


class Kind(IntEnum):
    PACKET_NEAR = 0
    PACKET_ROUGH = 1
    PACKET_GAP = 2
    MESSAGE = 3
    MESSAGE_NEAR = 4
    MESSAGE_AT = 5
    MESSAGE_ROUGH_AT = 6
    MESSAGE_STEP = 7  # from the side's message before
    MESSAGE_PAIR = 8
    REPLY = 9  # a server's message with the client's last
    BURST = 10
    BURST_NEAR_AT = 11
    BURST_ROUGH_AT = 12
    BURST_PAIR = 13
    BURST_ROUGH_PAIR = 14
    BURST_AFTER_OPENING = 15  # with the exact first burst, which is often a ClientHello
    BURSTS_SO_FAR = 16
    BURST_GAP_AT = 17
    TOTALS = 18


# A token's weight depends on its cell: its kind, position, size and repeats, each binned.
POSITION_BINS, SIZE_BINS, REPEAT_BINS = 16, 32, 4
CELL_SHAPE = (len(Kind), POSITION_BINS, SIZE_BINS, REPEAT_BINS)

TOKEN = np.dtype([("key", "u4"), ("cell", "i4"), ("size", "i4")])
WORK = np.dtype(
    [
        ("first", "i8"),  # of the flow's tokens
        ("count", "i8"),
        ("messages", "i8", PACKETS_READ),
        ("bursts", "i8", PACKETS_READ),
        ("burst_gaps", "f8", PACKETS_READ),
        ("seen", "i8", SEEN_SLOTS),  # a token's index plus 1, by its key
    ]
)
TokenArray = Annotated[Array, TOKEN]


class Tokens(NamedTuple):
    offsets: Int64s
    items: TokenArray


def tokenise(flows: Flows, has_times: bool) -> Tokens:
    packets = np.diff(flows.offsets).clip(max=PACKETS_READ).sum()
    room = TOKENS_A_PACKET * packets + TOKENS_A_FLOW * len(flows)
    tokens = Tokens(np.zeros(len(flows) + 1, np.int64), np.empty(room, TOKEN))
    count = _tokenise(flows.series, flows.protocols, has_times, np.zeros(1, WORK), tokens)
    return tokens._replace(items=tokens.items[:count])


@entry
def _tokenise(
    series: Series, protocols: Int32s, has_times: int, scratch: Annotated[Array, WORK], out: Tokens
) -> int:
    work = scratch[0]
    for flow in range(len(protocols)):
        start = series.offsets[flow]
        end = min(series.offsets[flow + 1], start + PACKETS_READ)
        sizes, gaps, work.first = series.sizes[start:end], series.gaps[start:end], work.count
        full = _full_segment(sizes) if protocols[flow] != UDP else 1 << 32
        messages = bursts = previous = 0
        for index in range(len(sizes)):
            size = sizes[index] + 0
            if size == 0:
                continue
            goes_on = size * previous > 0
            if not (goes_on and abs(previous) >= full):
                work.messages[messages] = 0
                messages += 1
            if not goes_on:
                work.bursts[bursts], work.burst_gaps[bursts] = 0, gaps[index]
                bursts += 1
            work.messages[messages - 1] += size
            work.bursts[bursts - 1] += size
            _add(work, out.items, Kind.PACKET_NEAR, index, size, size // 48, 0)
            _add(work, out.items, Kind.PACKET_ROUGH, index, size, _rough(size, 2), 0)
            if has_times and previous:
                pause = int(_log_gap(gaps[index] + 0.0) / 2)
                _add(work, out.items, Kind.PACKET_GAP, index, size, _rough(size, 2), pause)
            previous = size
        _add_messages(work, out.items, messages)
        _add_bursts(work, out.items, bursts, has_times != 0)
        _add(work, out.items, Kind.TOTALS, 0, 0, protocols[flow] + 0, 0)
        out.offsets[flow + 1] = work.count
    return int(work.count)


@kernel
def _full_segment(sizes: Int32s) -> int:
    """Return the size from which a segment is taken to be continued by the next."""
    largest = repeated = 0
    for index in range(len(sizes)):
        largest = max(largest, abs(sizes[index]))
        if index > 0 and sizes[index] == sizes[index - 1]:
            repeated = max(repeated, abs(sizes[index]))
    return (
        min(largest, FULL_SEGMENT) if repeated == largest >= SMALLEST_FULL_SEGMENT else FULL_SEGMENT
    )


@kernel
def _half_octaves(size: int, halves: int) -> int:
    """Count `halves` steps for each doubling, keeping the sign."""
    steps = int(math.log2(abs(size) + 1) * halves)
    return steps if size > 0 else -steps - 1


@kernel
def _rough(size: int, halves: int) -> int:
    return _half_octaves(size, halves) // 2


@kernel
def _log_gap(seconds: float) -> float:
    return math.log2(min(seconds, 1e6) * 1000 + 1) if seconds > 0 else 0.0


@kernel
def _add_messages(work: Record, out: TokenArray, count: int) -> None:
    sent = received = last_sent = last_received = 0
    for index in range(count):
        size = work.messages[index]
        position, before = (sent, last_sent) if size > 0 else (received, last_received)
        _add(work, out, Kind.MESSAGE, position, size, size, 0)
        _add(work, out, Kind.MESSAGE_NEAR, position, size, size // 8, 0)
        if position < EARLY_MESSAGES:
            _add(work, out, Kind.MESSAGE_AT, position, size, size, position)
            steps = _half_octaves(size, 4)
            for shift in range(2):  # two grids that overlap, so that near sizes share a token
                _add(
                    work,
                    out,
                    Kind.MESSAGE_ROUGH_AT,
                    position,
                    size,
                    (steps + shift) // 2,
                    2 * position + shift,
                )
        if before:
            _add(work, out, Kind.MESSAGE_STEP, position, size, size - before, np.sign(size))
            _add(work, out, Kind.MESSAGE_PAIR, position, size, size, before)
        if size > 0:
            sent, last_sent = sent + 1, size
        else:
            received, last_received = received + 1, size
            if last_sent:
                _add(work, out, Kind.REPLY, position, size, size, last_sent)
    for shift in range(2):
        _add(work, out, Kind.TOTALS, 1, 0, (_half_octaves(sent + 1, 4) + shift) // 2, 1 + shift)
        _add(work, out, Kind.TOTALS, 2, 0, (_half_octaves(received + 1, 4) + shift) // 2, 3 + shift)


@kernel
def _add_bursts(work: Record, out: TokenArray, count: int, has_times: bool) -> None:
    so_far = sent = received = 0
    for position in range(count):
        size = work.bursts[position]
        sent, received = sent + max(size, 0), received + min(size, 0)
        _add(work, out, Kind.BURST, position, size, size, 0)
        if position >= EARLY_BURSTS:
            continue
        so_far = _key(0, so_far, _rough(size, 4))
        _add(work, out, Kind.BURSTS_SO_FAR, position, size, so_far, 0)
        steps, pause = _half_octaves(size, 8), _log_gap(work.burst_gaps[position])
        for shift in range(2):
            place = 2 * position + shift
            _add(work, out, Kind.BURST_NEAR_AT, position, size, (size + 20 * shift) // 40, place)
            _add(work, out, Kind.BURST_ROUGH_AT, position, size, (size + 100 * shift) // 200, place)
            if position > 0:
                opening = 2 * EARLY_BURSTS * work.bursts[0] + place
                _add(
                    work,
                    out,
                    Kind.BURST_AFTER_OPENING,
                    position,
                    size,
                    (steps + shift) // 2,
                    opening,
                )
                if has_times:
                    _add(
                        work, out, Kind.BURST_GAP_AT, position, size, int(pause + shift / 2), place
                    )
        if position > 0:
            before = work.bursts[position - 1]
            _add(work, out, Kind.BURST_PAIR, position, size, size, before)
            _add(
                work, out, Kind.BURST_ROUGH_PAIR, position, size, _rough(size, 6), _rough(before, 6)
            )
    for shift in range(2):
        _add(work, out, Kind.TOTALS, 3, 0, (_half_octaves(sent, 4) + shift) // 2, 5 + shift)
        _add(work, out, Kind.TOTALS, 4, 0, (_half_octaves(received, 4) + shift) // 2, 7 + shift)


@kernel
def _key(kind: int, first: int, second: int) -> int:
    mixed = np.uint64(kind + 1) * MIXERS[0]
    mixed = (mixed ^ np.uint64(first)) * MIXERS[1]
    mixed = (mixed ^ mixed >> np.uint64(29) ^ np.uint64(second)) * MIXERS[2]
    return int(np.int64((mixed ^ mixed >> np.uint64(29)) * MIXERS[1] >> np.uint64(32)))


@kernel
def _add(
    work: Record, out: TokenArray, kind: Kind, position: int, size: int, first: int, second: int
) -> None:
    """Add the token that `first` and `second` make, or count that the flow repeats it."""
    key = _key(kind.value, first, second)
    slot = key % SEEN_SLOTS
    while work.seen[slot] > work.first:
        token = out[work.seen[slot] - 1]
        if token.key == key:
            token.cell += token.cell % REPEAT_BINS < REPEAT_BINS - 1
            return
        slot = (slot + 1) % SEEN_SLOTS
    size_bin = SIZE_BIN[min(abs(size) >> 2, len(SIZE_BIN) - 1)] + (size < 0) * SIZE_BINS // 2
    token = out[work.count]
    token.key, token["size"] = key, max(min(size, 2**31 - 1), -(2**31))
    place = kind.value * POSITION_BINS + POSITION_BIN[position]
    token.cell = (place * SIZE_BINS + size_bin) * REPEAT_BINS
    work.count += 1
    work.seen[slot] = work.count


_positions = np.arange(PACKETS_READ)
POSITION_BIN = np.minimum(_positions, 8 + 2 * np.log2(_positions.clip(8) / 8)).astype(np.int8)
SIZE_BIN = (1.5 * np.log2(4 * np.arange(4096) + 2) - 6).clip(0, SIZE_BINS // 2 - 1).astype(np.int8)
