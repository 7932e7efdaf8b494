"""Finds the enrolled flow of a class that a flow matches best."""

import math
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, entry, widen
from trafficfsl.models.methods.fingerprint.evidence_index import (
    LEAST_LENGTH,
    LENGTH_POWER,
    MOST_MEMBERS,
    SHARED,
    STEPS,
    FlowIndex,
)
from trafficfsl.models.methods.fingerprint.hashing import Tokens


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
    _search(tokens, weight_by_cell, index, shift, labels.astype(np.int32), overlaps, matches)
    return matches


@entry
def _search(
    tokens: Tokens,
    weight_by_cell: Floats,
    index: FlowIndex,
    shift: int,
    labels: Int32s,
    overlaps: Floats,
    out: Matches,
) -> int:
    for flow, label in enumerate(labels):
        total = 0.0
        length = LEAST_LENGTH
        for token in tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]:
            weight = weight_by_cell[token.cell]
            if weight == 0:
                continue
            largest_share = 1.0
            key_range = widen(token.key) >> shift
            for at in range(index.ranges[key_range], index.ranges[key_range + 1]):
                posting = index.postings[at]
                if posting.key != token.key:
                    continue
                if posting.label == label:
                    overlaps[posting.member] += weight * index.values[at] / STEPS
                elif posting.label == SHARED:
                    largest_share = index.values[at] / STEPS
            total += weight * largest_share
            length += weight * largest_share**LENGTH_POWER
        first = index.first_members[label]
        best = 0.0
        out.closest[flow] = -1
        for member in range(index.first_members[label + 1] - first):
            overlap = overlaps[member] * index.scales[first + member]
            overlaps[member] = 0
            if overlap > best:
                best = overlap
                out.closest[flow] = member
        out.match[flow] = min(best / math.sqrt(length), 1.0)
        out.weight[flow] = total
    return 0
