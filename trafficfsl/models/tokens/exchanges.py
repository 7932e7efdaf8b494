"""The tokens of a flow's opening exchanges.

Nearly all are made of messages (segments joined again) and bursts (all that one side sends before
the other answers), which another segment size or receive offload does not change. A rounded size
is put on two grids that overlap, by `shift`, so that near sizes always share a token.
"""

from enum import IntEnum
from typing import Annotated

import numpy as np

from trafficfsl.features.series import Series
from trafficfsl.kernels import Array, Floats, Int32s, Record, entry, kernel, unsigned, widen
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.tokens.hashing import (
    SEEN_SLOTS,
    TokenArray,
    Tokens,
    continues_message,
    filled_part,
    full_segment,
    has_times,
    index_of,
    key_of,
    log_gap,
    log_steps,
    room_for_tokens,
    rough,
    shown_size,
)

PACKETS_READ = 128
# Those whose position is worth a token.
EARLY_MESSAGES = 10  # of each side
EARLY_BURSTS = 12
SMALLEST_SCALES = 4
# The most that there can be.
TOKENS_A_PACKET = 9
TOKENS_A_FLOW = 3 * 2 * EARLY_MESSAGES + 13 * EARLY_BURSTS + 2 * SMALLEST_SCALES + 9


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
    BURST_ROUGH = 19  # wherever it comes
    SMALLEST = 20  # message: mostly an alert or a keep-alive, which shows the protocol's framing


# A token's weight depends on its cell: its kind, position, size and repeats, each binned.
POSITION_BINS = 16
SIZE_BINS = 32  # the upper half is for the server's
REPEAT_BINS = 4
CELL_SHAPE = (len(Kind), POSITION_BINS, SIZE_BINS, REPEAT_BINS)

_positions = np.arange(PACKETS_READ)
POSITION_BIN = np.minimum(_positions, 8 + 2 * np.log2(_positions.clip(8) / 8)).astype(np.int8)
_sizes = 4 * np.arange(4096) + 2  # a size is looked up by its quarter
SIZE_BIN = (1.5 * np.log2(_sizes) - 6).clip(0, SIZE_BINS // 2 - 1).astype(np.int8)

WORK = np.dtype(
    [
        ("first", "i8"),  # of the flow's tokens
        ("end", "i8"),
        ("place", "i8"),  # the position and size bins of what the next tokens describe
        ("size", "i8"),
        ("message_count", "i8"),
        ("burst_count", "i8"),
        ("messages", "i8", PACKETS_READ),
        ("bursts", "i8", PACKETS_READ),
        ("burst_gaps", "f4", PACKETS_READ),
        ("seen", "i4", SEEN_SLOTS),
    ]
)


def tokenise(flows: Flows) -> Tokens:
    packets = np.diff(flows.offsets).clip(max=PACKETS_READ).sum()
    tokens = room_for_tokens(len(flows), TOKENS_A_PACKET * packets + TOKENS_A_FLOW * len(flows))
    _tokenise(flows.series, flows.protocols, np.zeros(1, WORK), tokens)
    return filled_part(tokens)


@entry
def _tokenise(
    series: Series, protocols: Int32s, scratch: Annotated[Array, WORK], out: Tokens
) -> int:
    work = scratch[0]
    for flow in range(len(protocols)):
        start = series.offsets[flow]
        end = min(series.offsets[flow + 1], start + PACKETS_READ)
        sizes = series.sizes[start:end]
        gaps = series.gaps[start:end]
        protocol = widen(protocols[flow])
        is_timed = has_times(gaps)
        work.first = work.end
        _add_packets(work, out.items, sizes, gaps, full_segment(sizes, protocol), is_timed)
        _add_messages(work, out.items)
        _add_bursts(work, out.items, is_timed)
        _describe(work, 0, 0)
        _add_new(work, out.items, Kind.TOTALS, protocol, 0)
        out.offsets[flow + 1] = work.end
    return 0


@kernel
def _add_packets(
    work: Record, out: TokenArray, sizes: Int32s, gaps: Floats, full: int, is_timed: bool
) -> None:
    """Also join the packets into the messages and bursts of `work`."""
    messages = 0
    bursts = 0
    previous = 0
    for position in range(len(sizes)):
        size = widen(sizes[position])
        if size == 0:
            continue
        if not continues_message(size, previous, full):
            work.messages[messages] = 0
            messages += 1
        if size * previous <= 0:
            work.bursts[bursts] = 0
            work.burst_gaps[bursts] = gaps[position]
            bursts += 1
        work.messages[messages - 1] += size
        work.bursts[bursts - 1] += size
        _describe(work, position, size)
        _add(work, out, Kind.PACKET_NEAR, size // 48, 0)
        _add(work, out, Kind.PACKET_ROUGH, rough(size, 2), 0)
        if is_timed and previous:
            _add(work, out, Kind.PACKET_GAP, rough(size, 2), int(log_gap(gaps[position]) / 2))
        previous = size
    work.message_count = messages
    work.burst_count = bursts


@kernel
def _add_messages(work: Record, out: TokenArray) -> None:
    sent = 0
    received = 0
    last_sent = 0
    last_received = 0
    for size in work.messages[: work.message_count]:
        if size > 0:
            _add_message(work, out, size, sent, last_sent)
            sent += 1
            last_sent = size
        else:
            _add_message(work, out, size, received, last_received)
            received += 1
            last_received = size
            if last_sent:
                _add(work, out, Kind.REPLY, size, last_sent)
    _add_total(work, out, 1, sent + 1)
    _add_total(work, out, 2, received + 1)
    _add_smallest(work, out)


@kernel
def _add_smallest(work: Record, out: TokenArray) -> None:
    smallest = 0
    for size in work.messages[: work.message_count]:
        smallest = min(smallest, abs(size)) if smallest else abs(size)
    for scale in range(SMALLEST_SCALES):
        _describe(work, scale, smallest)
        width = 3 << scale  # in 24ths of a doubling
        for shift in range(2):
            steps = log_steps(smallest, 24) + shift * width // 2
            _add_new(work, out, Kind.SMALLEST, steps // width, 2 * scale + shift)


@kernel
def _add_message(work: Record, out: TokenArray, size: int, position: int, before: int) -> None:
    """`position` and `before` count only the messages of the same side."""
    _describe(work, position, size)
    _add(work, out, Kind.MESSAGE, size, 0)
    _add(work, out, Kind.MESSAGE_NEAR, size // 8, 0)
    if position < EARLY_MESSAGES:
        _add_new(work, out, Kind.MESSAGE_AT, size, position)
        steps = log_steps(size, 4)
        for shift in range(2):
            _add_new(work, out, Kind.MESSAGE_ROUGH_AT, (steps + shift) // 2, 2 * position + shift)
    if before:
        _add(work, out, Kind.MESSAGE_STEP, size - before, 1 if size > 0 else -1)
        _add(work, out, Kind.MESSAGE_PAIR, size, before)


@kernel
def _add_bursts(work: Record, out: TokenArray, is_timed: bool) -> None:
    so_far = 0
    sent = 0
    received = 0
    for position in range(work.burst_count):
        size = work.bursts[position]
        sent += max(size, 0)
        received += min(size, 0)
        _describe(work, position, size)
        _add(work, out, Kind.BURST, size, 0)
        if position < EARLY_BURSTS:
            so_far = key_of(0, so_far, rough(size, 4))
            _add_new(work, out, Kind.BURSTS_SO_FAR, so_far, 0)
            _add_early_burst(work, out, position, size)
        if 0 < position < EARLY_BURSTS:
            _add_answer(work, out, position, size, is_timed)
    _add_total(work, out, 3, sent)
    _add_total(work, out, 4, received)


@kernel
def _add_early_burst(work: Record, out: TokenArray, position: int, size: int) -> None:
    steps = log_steps(size, 24)
    for shift in range(2):
        place = 2 * position + shift
        _add_new(work, out, Kind.BURST_NEAR_AT, (size + 20 * shift) // 40, place)
        _add_new(work, out, Kind.BURST_ROUGH_AT, (size + 100 * shift) // 200, place)
        _add(work, out, Kind.BURST_ROUGH, (steps + 2 * shift) // 4, shift)


@kernel
def _add_answer(work: Record, out: TokenArray, position: int, size: int, is_timed: bool) -> None:
    """Relate a burst to those before it."""
    before = work.bursts[position - 1]
    _add(work, out, Kind.BURST_PAIR, size, before)
    _add(work, out, Kind.BURST_ROUGH_PAIR, rough(size, 6), rough(before, 6))
    steps = log_steps(size, 8)
    pause = log_gap(work.burst_gaps[position])
    for shift in range(2):
        place = 2 * position + shift
        opening = 2 * EARLY_BURSTS * work.bursts[0] + place
        _add_new(work, out, Kind.BURST_AFTER_OPENING, (steps + shift) // 2, opening)
        if is_timed:
            _add_new(work, out, Kind.BURST_GAP_AT, int(pause + shift / 2), place)


@kernel
def _add_total(work: Record, out: TokenArray, number: int, total: int) -> None:
    _describe(work, number, 0)
    for shift in range(2):
        steps = log_steps(total, 4) + shift
        _add_new(work, out, Kind.TOTALS, steps // 2, 2 * number - 1 + shift)


@kernel
def _describe(work: Record, position: int, size: int) -> None:
    """Say which packet, message or burst the next tokens are of."""
    size_bin = widen(SIZE_BIN[unsigned(min(abs(size) >> 2, len(SIZE_BIN) - 1))])
    if size < 0:
        size_bin += SIZE_BINS // 2
    work.place = widen(POSITION_BIN[unsigned(position)]) * SIZE_BINS + size_bin
    work["size"] = shown_size(size)


@kernel
def _add(work: Record, out: TokenArray, kind: Kind, first: int, second: int) -> None:
    """Add the token that `first` and `second` make, or count that the flow repeats it."""
    index = index_of(key_of(kind.value, first, second), out, work.first, work.end, work.seen)
    if index == work.end:
        _add_new(work, out, kind, first, second)
    elif out[unsigned(index)].cell % REPEAT_BINS < REPEAT_BINS - 1:
        out[unsigned(index)].cell += 1


@kernel
def _add_new(work: Record, out: TokenArray, kind: Kind, first: int, second: int) -> None:
    """Add a token that the flow cannot have yet, such as one that holds its position."""
    token = out[unsigned(work.end)]
    token.key = key_of(kind.value, first, second)
    token.cell = (kind.value * POSITION_BINS * SIZE_BINS + work.place) * REPEAT_BINS
    token["size"] = work["size"]
    work.end += 1
