"""Finds the enrolled flow of a class that a flow matches best."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, Record, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import prefetch
from trafficfsl.models.methods.fingerprint.evidence_index import (
    LEAST_LENGTH,
    LENGTH_POWER,
    MOST_MEMBERS,
    SHARED,
    STEPS,
    FlowIndex,
)
from trafficfsl.models.tokens.hashing import TokenArray, Tokens

# By a stored share. Looking them up is faster than a division and a power.
SHARE_OF = np.arange(STEPS + 1) / STEPS
LENGTH_OF = SHARE_OF**LENGTH_POWER
LOOKUP = np.dtype([("key", "u4"), ("weight", "f4"), ("start", "u4"), ("end", "u4")])


class Work(NamedTuple):
    lookups: Annotated[Array, LOOKUP]  # a flow's tokens that have weight
    overlaps: Floats  # with each member of the class; all 0 between flows


class Matches(NamedTuple):
    match: Floats  # from 0 to 1: like a cosine of weighted tokens
    weight: Floats  # of the flow's tokens, each by the largest share that a class has of it
    closest: Int32s  # the member of the class that matched best, or -1


def closest_matches(
    tokens: Tokens, weight_by_cell: Array, index: FlowIndex, labels: Array
) -> Matches:
    """Search, for each flow, the class that `labels` gives."""
    count = len(labels)
    matches = Matches(
        np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.int32)
    )
    shift = 32 - int(math.log2(len(index.ranges) - 1))
    overlaps = np.zeros(MOST_MEMBERS, np.float32)
    lookups = np.empty(np.diff(tokens.offsets).max(initial=0), LOOKUP)
    work = Work(lookups, overlaps)
    _search(tokens, weight_by_cell, index, shift, labels.astype(np.int32), work, matches)
    return matches


@entry
def _search(
    tokens: Tokens,
    weight_by_cell: Floats,
    index: FlowIndex,
    shift: int,
    labels: Int32s,
    work: Work,
    out: Matches,
) -> int:
    for flow, label in enumerate(labels):
        own_tokens = tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]
        count = _gather(own_tokens, weight_by_cell, index, shift, work)
        total = 0.0
        length = LEAST_LENGTH
        for lookup in work.lookups[:count]:
            largest_share = _add_overlaps(lookup, index, label, work.overlaps)
            total += lookup.weight * SHARE_OF[largest_share]
            length += lookup.weight * LENGTH_OF[largest_share]
        scales = index.scales[index.first_members[label] : index.first_members[label + 1]]
        best = np.float32(0)
        out.closest[flow] = -1
        for member, scale in enumerate(scales):
            overlap = work.overlaps[unsigned(member)] * scale
            if overlap > best:
                best = overlap
                out.closest[flow] = member
        work.overlaps[: len(scales)] = 0
        out.match[flow] = min(best / STEPS / math.sqrt(length), 1.0)
        out.weight[flow] = total
    return 0


@kernel
def _gather(
    tokens: TokenArray, weight_by_cell: Floats, index: FlowIndex, shift: int, work: Work
) -> int:
    """Find all of a flow's ranges before reading any, so that their cache misses overlap."""
    count = 0
    for token in tokens:
        lookup = work.lookups[unsigned(count)]
        lookup.key = token.key
        lookup.weight = weight_by_cell[unsigned(token.cell)]
        count += widen(lookup.weight > 0)
    for lookup in work.lookups[:count]:
        key_range = widen(lookup.key) >> shift
        lookup.start = index.ranges[unsigned(key_range)]
        lookup.end = index.ranges[unsigned(key_range + 1)]
        if lookup.start < lookup.end:
            prefetch(index.postings[lookup.start])
    return count


@kernel
def _add_overlaps(lookup: Record, index: FlowIndex, label: int, overlaps: Floats) -> int:
    """Credit the members of the class that have the token, and return its stored largest share."""
    key = lookup.key
    weight = lookup.weight
    end = widen(lookup.end)
    at = _first_from(key, label, index, widen(lookup.start), end)
    while at < end:
        posting = index.postings[unsigned(at)]
        if posting.key != key:
            return STEPS
        if posting.label != label:
            break
        overlaps[posting.member] += weight * np.float32(index.values[unsigned(at)])
        at += 1
    at = _first_from(key, SHARED, index, at, end)
    if at < end and index.postings[unsigned(at)].key == key:
        return widen(index.values[unsigned(at)])
    return STEPS


@kernel
def _first_from(key: int, label: int, index: FlowIndex, start: int, end: int) -> int:
    """Bisect for the first posting that is not before this key and label."""
    wanted = widen(key) << 16 | widen(label)
    while start < end:
        middle = (start + end) >> 1
        posting = index.postings[unsigned(middle)]
        if (widen(posting.key) << 16 | widen(posting.label)) < wanted:
            start = middle + 1
        else:
            end = middle
    return start
