"""Tokens of a whole series, in no order: which sizes and pauses occur in it, and how often."""

import numpy as np

from trafficfsl.features.series import Series
from trafficfsl.kernels import Int32s, entry, kernel, widen
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.methods.fingerprint.aspects import Aspect
from trafficfsl.models.tokens.hashing import (
    SEEN_SLOTS,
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
    shown_size,
)
from trafficfsl.table.settings import MAX_PACKETS

FIRST_KIND = 100  # of the keys, past those of the exchanges
NEAR_BYTES = 16
# A token's cell is its count less 1. A size that fills a transfer must not drown the others.
WEIGHT_BY_COUNT = np.sqrt(1 + np.log2(np.arange(1, MAX_PACKETS + 1, dtype=np.float32)))


def bag_of(flows: Flows, aspect: Aspect) -> Tokens:
    tokens = room_for_tokens(len(flows), len(flows.sizes))
    seen = np.zeros(SEEN_SLOTS, np.int32)
    if aspect == Aspect.TIMING:
        _count_pauses(flows.series, seen, tokens)
    else:
        _count_messages(flows.series, flows.protocols, aspect, seen, tokens)
    return filled_part(tokens)


@entry
def _count_messages(
    series: Series, protocols: Int32s, aspect: int, seen: Int32s, out: Tokens
) -> int:
    for flow in range(len(protocols)):
        out.offsets[flow + 1] = out.offsets[flow]
        sizes = series.sizes[series.offsets[flow] : series.offsets[flow + 1]]
        full = full_segment(sizes, widen(protocols[flow]))
        message = 0
        previous = 0
        for stored in sizes:
            size = widen(stored)
            if size == 0:
                continue
            if not continues_message(size, previous, full):
                _count_message(out, flow, aspect, message, seen)
                message = 0
            message += size
            previous = size
        _count_message(out, flow, aspect, message, seen)
    return 0


@kernel
def _count_message(out: Tokens, flow: int, aspect: int, size: int, seen: Int32s) -> None:
    if size == 0:
        return
    if aspect == Aspect.NEAR_SIZES.value:
        _count(out, flow, key_of(FIRST_KIND + aspect, size // NEAR_BYTES, 0), size, seen)
    elif (size > 0) == (aspect == Aspect.SENT.value):
        _count(out, flow, key_of(FIRST_KIND + aspect, size, 0), size, seen)


@entry
def _count_pauses(series: Series, seen: Int32s, out: Tokens) -> int:
    for flow in range(len(series.offsets) - 1):
        out.offsets[flow + 1] = out.offsets[flow]
        start = series.offsets[flow]
        end = series.offsets[flow + 1]
        if not has_times(series.gaps[start:end]):
            continue
        for at in range(start + 1, end):
            size = widen(series.sizes[at])
            pause = int(log_gap(series.gaps[at]))
            key = key_of(FIRST_KIND + Aspect.TIMING.value, log_steps(size, 1), pause)
            _count(out, flow, key, 0, seen)
    return 0


@kernel
def _count(out: Tokens, flow: int, key: int, size: int, seen: Int32s) -> None:
    end = out.offsets[flow + 1]
    index = index_of(key, out.items, out.offsets[flow], end, seen)
    token = out.items[index]
    if index < end:
        token.cell += 1
    else:
        token.key = key
        token.cell = 0
        token["size"] = shown_size(size)
        out.offsets[flow + 1] += 1
