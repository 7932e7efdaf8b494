"""The tokens by which two flows are matched: exact and near sizes of their messages and bursts.

A message is a run of segments joined again, and a burst is all that one side sends before the
other answers. Rough sizes, gaps and totals are left out: any traffic shares those with any other.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.features.series import Series
from trafficfsl.kernels import Array, Int32s, Int64s, Record, entry, kernel, unsigned, widen
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.names import HashedName
from trafficfsl.models.tokens.hashing import (
    SEEN_SLOTS,
    continues_message,
    full_segment,
    index_of,
    key_of,
    log_steps,
)

PACKETS_READ = 64
TOKENS_A_PACKET = 6  # the most that there can be
NEAR_BYTES = 8
PLACED = 12  # the first messages of each side, and bursts, whose position is worth a token


class MessageToken(IntEnum):
    NEAR = 0
    PLACED = 1
    STEP = 2  # from the side's message before, which a cipher's overhead does not change
    BURST = 3
    BURST_PAIR = 4
    AFTER_OPENING = 5  # a rough burst with the exact first one, which is often a ClientHello


WEIGHT_BY_KIND = np.array([1, 1, 1, 1, 1.5, 1.5], np.float32)
# The opening repeats from one flow to the next, and what follows seldom does.
WEIGHT_BY_POSITION = np.interp(np.arange(PACKETS_READ), [3, 6], [1, 0.15]).astype(np.float32)
# Small messages are a protocol's own, and few sizes are small.
SMALL_BYTES = 100
SMALL_WEIGHT = 0.3
# A JA4 tells a TLS library, which unknown applications use too.
WEIGHT_BY_NAME = {
    HashedName.SERVER: 24,
    HashedName.DNS: 24,
    HashedName.DOMAIN: 8,
    HashedName.JA4: 0,
}

TOKEN = np.dtype([("key", "u4"), ("weight", "f4")])
WORK = np.dtype(
    [
        ("first", "i8"),  # of the flow's tokens
        ("end", "i8"),
        ("counts", "i8", 2),  # of each side's messages
        ("last_messages", "i8", 2),
        ("burst_count", "i8"),
        ("first_burst", "i8"),
        ("last_burst", "i8"),
        ("seen", "i4", SEEN_SLOTS),
    ]
)
TokenArray = Annotated[Array, TOKEN]


class WeightedTokens(NamedTuple):
    """Flow i has the items from offsets[i] to offsets[i + 1], each with a key of its own."""

    offsets: Int64s
    items: TokenArray

    @property
    def rows(self) -> Array:
        """The flow of each item."""
        return np.arange(len(self.offsets) - 1, dtype=np.int32).repeat(np.diff(self.offsets))


def tokens_of(flows: Flows) -> list[WeightedTokens]:
    """Return the tokens of the sizes and, if they were read, those of the names."""
    packets = np.diff(flows.offsets).clip(max=PACKETS_READ).sum()
    offsets = np.zeros(len(flows) + 1, np.int64)
    items = np.empty(TOKENS_A_PACKET * packets, TOKEN)
    _tokenise(flows.series, flows.protocols, np.zeros(1, WORK), WeightedTokens(offsets, items))
    sizes = WeightedTokens(offsets, items[: offsets[-1]])
    return [sizes, _name_tokens(flows.names)] if flows.names.shape[1] else [sizes]


def _name_tokens(names: Array) -> WeightedTokens:
    weights = np.array([WEIGHT_BY_NAME[name] for name in HashedName])
    rows, columns = np.nonzero((names != 0) & (weights > 0))
    items = np.empty(len(rows), TOKEN)
    items["key"] = names[rows, columns]
    items["weight"] = weights[columns]
    return WeightedTokens(np.searchsorted(rows, np.arange(len(names) + 1)), items)


@entry
def _tokenise(
    series: Series, protocols: Int32s, scratch: Annotated[Array, WORK], out: WeightedTokens
) -> int:
    work = scratch[0]
    for flow in range(len(protocols)):
        start = series.offsets[flow]
        sizes = series.sizes[start : min(series.offsets[flow + 1], start + PACKETS_READ)]
        if _is_one_size(sizes):  # sent again and again, as in DHCP, it says no more than once
            sizes = sizes[:1]
        full = full_segment(sizes, widen(protocols[flow]))
        work.first = work.end
        work.counts[0] = 0
        work.counts[1] = 0
        work.burst_count = 0
        message = 0
        burst = 0
        previous = 0
        for stored in sizes:
            size = widen(stored)
            if size == 0:
                continue
            if previous and not continues_message(size, previous, full):
                _add_message(work, out.items, message)
                message = 0
            if size * previous < 0:
                _add_burst(work, out.items, burst)
                burst = 0
            message += size
            burst += size
            previous = size
        if previous:
            _add_message(work, out.items, message)
            _add_burst(work, out.items, burst)
        out.offsets[flow + 1] = work.end
    return 0


@kernel
def _is_one_size(sizes: Int32s) -> bool:
    place = 1
    while place < len(sizes) and sizes[place] == sizes[0]:
        place += 1
    return place >= len(sizes)


@kernel
def _add_message(work: Record, out: TokenArray, size: int) -> None:
    side = widen(size < 0)
    position = work.counts[side]
    weight = _weight_of(position, size)
    _add(work, out, MessageToken.NEAR, size // NEAR_BYTES, 0, weight)
    if position < PLACED:
        _add(work, out, MessageToken.PLACED, size, position, weight)
    if position:
        _add(work, out, MessageToken.STEP, size - work.last_messages[side], side, weight)
    work.counts[side] += 1
    work.last_messages[side] = size


@kernel
def _add_burst(work: Record, out: TokenArray, size: int) -> None:
    position = work.burst_count
    weight = _weight_of(position // 2, size)
    _add(work, out, MessageToken.BURST, size, 0, weight)
    if position == 0:
        work.first_burst = size
    elif position < PLACED:
        _add(work, out, MessageToken.BURST_PAIR, size, work.last_burst, weight)
        opening = work.first_burst * PLACED + position
        _add(work, out, MessageToken.AFTER_OPENING, log_steps(size, 4), opening, weight)
    work.burst_count += 1
    work.last_burst = size


@kernel
def _weight_of(position: int, size: int) -> float:
    weight: float = WEIGHT_BY_POSITION[unsigned(position)]
    return weight * (SMALL_WEIGHT if abs(size) <= SMALL_BYTES else 1.0)


@kernel
def _add(
    work: Record, out: TokenArray, kind: MessageToken, first: int, second: int, weight: float
) -> None:
    """Add the token that `first` and `second` make, unless the flow has it already."""
    key = key_of(kind.value, first, second)
    if index_of(key, out, work.first, work.end, work.seen) == work.end:
        token = out[unsigned(work.end)]
        token.key = key
        token.weight = weight * WEIGHT_BY_KIND[unsigned(kind.value)]
        work.end += 1
