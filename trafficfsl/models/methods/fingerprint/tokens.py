"""The tokens of a flow: its sizes and pauses, hashed like words.

They are made of messages (segments joined again) and bursts (all that one side sends before
the other answers), which another segment size or receive offload does not change. A rounded size
is put on two grids that overlap, by `shift`, so that near sizes always share a token.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.features.series import Series
from trafficfsl.features.summary import UDP
from trafficfsl.kernels import Array, Floats, Int32s, Int64s, Record, entry, kernel, unsigned, widen
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.tokens.hashing import (
    SEEN_SLOTS,
    clipped_size,
    continues_message,
    full_segment,
    has_times,
    index_of,
    key_of,
    log_gap,
    log_steps,
    rough,
)
from trafficfsl.models.tokens.platform import SHORTEST_HELLO
from trafficfsl.table.settings import MAX_PACKETS


class Kind(IntEnum):
    MESSAGE_ROUGH = 0
    MESSAGE_GAP = 1
    MESSAGE = 2
    MESSAGE_NEAR = 3
    MESSAGE_STEP = 4  # from the side's message before, which no constant overhead changes
    MESSAGE_PAIR = 5
    BURST = 6
    BURST_PAIR = 7
    BURST_NEAR_AT = 8
    BURST_ROUGH_AT = 9
    BURST_ROUGH = 10  # wherever it comes
    BURST_GAP_AT = 11
    TOTALS = 12
    SMALLEST = 13  # message: mostly an alert or a keep-alive, which shows the protocol's framing
    MESSAGE_AT = 14
    REPLY = 15  # a server's message with the client's last
    BURST_ROUGH_PAIR = 16
    BURSTS_SO_FAR = 17


# What a key is hashed from, by kind. Released models have counted tokens by these.
SALTS = np.array([0, 2, 3, 4, 7, 8, 10, 13, 11, 12, 19, 17, 18, 20, 5, 9, 14, 16], np.int8)


class Shape(IntEnum):
    """What sort of flow a token is in. A certificate is worth more than a first datagram."""

    HANDSHAKE = 0  # a hello, its answer and more
    STREAM = 1
    DATAGRAMS = 2
    LONG = 3


LONG_FLOW = 100  # messages
SHORTEST_ANSWER = 80  # a ServerHello
HANDSHAKE_BURSTS = 3

RELATED = 64  # of a side's messages, and of the bursts: those that make pairs and steps
EARLY = 12  # those whose position is worth a token
SMALLEST_SCALES = 4
# The most that there can be.
TOKENS_A_PACKET = 4
TOKENS_A_FLOW = 6 * RELATED + 13 * EARLY + 2 * SMALLEST_SCALES + 9

# A token's weight depends on its cell: the flow's shape, and its kind, position, side and size.
POSITION_BINS = 16
SIZE_BINS = 16
CELL_AXES = {
    "shape": len(Shape),
    "kind": len(Kind),
    "position": POSITION_BINS,
    "side": 2,
    "size": SIZE_BINS,
}
CELLS_A_KIND = POSITION_BINS * 2 * SIZE_BINS

_positions = np.arange(MAX_PACKETS)
_late_positions = 8 + 2 * np.log2(_positions.clip(8) / 8)
POSITION_BIN = np.minimum(_positions, _late_positions).clip(max=POSITION_BINS - 1).astype(np.int8)
_sizes = 4 * np.arange(4096) + 2  # a size is looked up by its quarter
SIZE_BIN = (1.5 * np.log2(_sizes) - 6).clip(0, SIZE_BINS - 1).astype(np.int8)

TOKEN = np.dtype(
    [
        ("key", "u4"),
        ("cell", "i4"),  # where its weight is
        ("repeats", "i4"),  # how often its flow has it again
        ("size", "i4"),  # the signed size that it stands for in an explanation, or 0
    ]
)
TokenArray = Annotated[Array, TOKEN]
RUN = np.dtype([("bytes", "i8"), ("shown", "i8"), ("gap", "f4")], align=True)
Runs = Annotated[Array, RUN]
WORK = np.dtype(
    [
        ("first", "i8"),  # of the flow's tokens
        ("end", "i8"),
        ("first_cell", "i8"),  # of the flow's shape
        ("cell", "i8"),  # of what the next tokens describe, but for their kind
        ("shown", "i8"),
        ("seen", "i4", SEEN_SLOTS),
    ]
)


class Tokens(NamedTuple):
    """Flow i has the items from offsets[i] to offsets[i + 1], each with a key of its own."""

    offsets: Int64s
    items: TokenArray


def tokenise(flows: Flows, shown: Array | None = None) -> Tokens:
    """`shown` has the packets' sizes as an explanation is to give them, if they were changed."""
    room = TOKENS_A_PACKET * len(flows.sizes) + TOKENS_A_FLOW * len(flows)
    tokens = Tokens(np.zeros(len(flows) + 1, np.int64), np.empty(room, TOKEN))
    messages, bursts = np.empty((2, MAX_PACKETS), RUN)
    shown = flows.sizes if shown is None else shown
    _tokenise(flows.series, shown, flows.protocols, np.zeros(1, WORK), messages, bursts, tokens)
    return tokens._replace(items=tokens.items[: tokens.offsets[-1]])


@entry
def _tokenise(
    series: Series,
    shown: Int32s,
    protocols: Int32s,
    scratch: Annotated[Array, WORK],
    messages: Runs,
    bursts: Runs,
    out: Tokens,
) -> int:
    work = scratch[0]
    for flow in range(len(protocols)):
        start = series.offsets[flow]
        end = min(series.offsets[flow + 1], start + MAX_PACKETS)
        sizes = series.sizes[start:end]
        gaps = series.gaps[start:end]
        protocol = widen(protocols[flow])
        is_timed = has_times(gaps)
        work.first = work.end
        full = full_segment(sizes, protocol)
        own_messages = messages[: _join(sizes, shown[start:end], gaps, full, messages)]
        own_bursts = bursts[: _join(sizes, shown[start:end], gaps, 0, bursts)]
        shape = _shape_of(len(own_messages), own_bursts, protocol)
        work.first_cell = shape * len(SALTS) * CELLS_A_KIND
        _add_messages(work, out.items, own_messages, is_timed)
        _add_bursts(work, out.items, own_bursts, is_timed)
        _describe(work, 0, 0, 0)
        _add_new(work, out.items, Kind.TOTALS, protocol, 0)
        out.offsets[flow + 1] = work.end
    return 0


@kernel
def _shape_of(message_count: int, bursts: Runs, protocol: int) -> int:
    if message_count > LONG_FLOW:
        return Shape.LONG.value
    if protocol == UDP:
        return Shape.DATAGRAMS.value
    if len(bursts) <= HANDSHAKE_BURSTS:
        return Shape.STREAM.value
    has_hellos = bursts[0].bytes >= SHORTEST_HELLO and -bursts[1].bytes >= SHORTEST_ANSWER
    return Shape.HANDSHAKE.value if has_hellos else Shape.STREAM.value


@kernel
def _join(sizes: Int32s, shown: Int32s, gaps: Floats, full: int, runs: Runs) -> int:
    """Join each packet of at least `full` bytes to the next of its side, and count the runs."""
    count = 0
    previous = 0
    for position in range(len(sizes)):
        size = widen(sizes[position])
        if size == 0:
            continue
        if not continues_message(size, previous, full):
            runs[count].bytes = 0
            runs[count].shown = 0
            runs[count].gap = gaps[position]
            count += 1
        runs[count - 1].bytes += size
        runs[count - 1].shown += shown[position]
        previous = size
    return count


@kernel
def _add_messages(work: Record, out: TokenArray, messages: Runs, is_timed: bool) -> None:
    sent = 0
    received = 0
    last_sent = 0
    last_received = 0
    smallest = 0
    for message in messages:
        size = widen(message.bytes)
        smallest = min(smallest, abs(size)) if smallest else abs(size)
        position = sent if size > 0 else received
        before = last_sent if size > 0 else last_received
        _describe(work, position, size, message.shown)
        _add(work, out, Kind.MESSAGE, size, 0)
        _add(work, out, Kind.MESSAGE_NEAR, size // 8, 0)
        _add(work, out, Kind.MESSAGE_ROUGH, size // 48, 0)
        if is_timed and sent + received:
            _add(work, out, Kind.MESSAGE_GAP, rough(size, 2), int(log_gap(message.gap)))
        if position < EARLY:
            _add_new(work, out, Kind.MESSAGE_AT, size, position)
        if position < RELATED and size < 0 < last_sent:
            _add(work, out, Kind.REPLY, size, last_sent)
        if 0 < position < RELATED:
            _add(work, out, Kind.MESSAGE_STEP, size - before, 1 if size > 0 else -1)
            _add(work, out, Kind.MESSAGE_PAIR, size, before)
        if size > 0:
            sent += 1
            last_sent = size
        else:
            received += 1
            last_received = size
    _add_total(work, out, 1, sent + 1)
    _add_total(work, out, 2, received + 1)
    _add_smallest(work, out, smallest)


@kernel
def _add_smallest(work: Record, out: TokenArray, smallest: int) -> None:
    for scale in range(SMALLEST_SCALES):
        _describe(work, scale, smallest, 0)
        width = 3 << scale  # in 24ths of a doubling
        for shift in range(2):
            steps = log_steps(smallest, 24) + shift * width // 2
            _add_new(work, out, Kind.SMALLEST, steps // width, 2 * scale + shift)


@kernel
def _add_bursts(work: Record, out: TokenArray, bursts: Runs, is_timed: bool) -> None:
    sent = 0
    received = 0
    so_far = 0
    for position, burst in enumerate(bursts):
        size = widen(burst.bytes)
        sent += max(size, 0)
        received += min(size, 0)
        _describe(work, position, size, burst.shown)
        if position < RELATED:
            _add(work, out, Kind.BURST, size, 0)
        if position < EARLY:
            so_far = key_of(0, so_far, rough(size, 4))
            _add_new(work, out, Kind.BURSTS_SO_FAR, so_far, 0)
            _add_early_burst(work, out, bursts, position, is_timed)
    _add_total(work, out, 3, sent)
    _add_total(work, out, 4, received)


@kernel
def _add_early_burst(
    work: Record, out: TokenArray, bursts: Runs, position: int, is_timed: bool
) -> None:
    size = widen(bursts[position].bytes)
    steps = log_steps(size, 24)
    pause = log_gap(bursts[position].gap)
    if position:
        before = widen(bursts[position - 1].bytes)
        _add(work, out, Kind.BURST_PAIR, size, before)
        _add(work, out, Kind.BURST_ROUGH_PAIR, rough(size, 6), rough(before, 6))
    for shift in range(2):
        place = 2 * position + shift
        _add_new(work, out, Kind.BURST_NEAR_AT, (size + 20 * shift) // 40, place)
        _add_new(work, out, Kind.BURST_ROUGH_AT, (size + 100 * shift) // 200, place)
        _add(work, out, Kind.BURST_ROUGH, (steps + 2 * shift) // 4, shift)
        if is_timed and position:
            _add_new(work, out, Kind.BURST_GAP_AT, int(pause + shift / 2), place)


@kernel
def _add_total(work: Record, out: TokenArray, number: int, total: int) -> None:
    _describe(work, number, 0, 0)
    for shift in range(2):
        steps = log_steps(total, 4) + shift
        _add_new(work, out, Kind.TOTALS, steps // 2, 2 * number - 1 + shift)


@kernel
def _describe(work: Record, position: int, size: int, shown: int) -> None:
    """Say which message or burst the next tokens are of."""
    place = 2 * widen(POSITION_BIN[unsigned(position)]) + widen(size < 0)
    size_bin = widen(SIZE_BIN[unsigned(min(abs(size) >> 2, len(SIZE_BIN) - 1))])
    work.cell = work.first_cell + place * SIZE_BINS + size_bin
    work.shown = clipped_size(shown)


@kernel
def _add(work: Record, out: TokenArray, kind: Kind, first: int, second: int) -> None:
    """Add the token that `first` and `second` make, or count that the flow repeats it."""
    key = key_of(widen(SALTS[kind.value]), first, second)
    index = index_of(key, out, work.first, work.end, work.seen)
    if index == work.end:
        _add_new(work, out, kind, first, second)
    else:
        out[unsigned(index)].repeats += 1


@kernel
def _add_new(work: Record, out: TokenArray, kind: Kind, first: int, second: int) -> None:
    """Add a token that the flow cannot have yet, such as one that holds its position."""
    token = out[unsigned(work.end)]
    token.key = key_of(widen(SALTS[kind.value]), first, second)
    token.cell = work.cell + kind.value * CELLS_A_KIND
    token.repeats = 0
    token["size"] = work.shown
    work.end += 1
