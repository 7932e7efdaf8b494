"""How much speaks for a flow's best class.

The head's score ranks the classes, but proves nothing: coarse tokens add up in any traffic. So it
is multiplied by the flow's match with the closest enrolled flow of that class. There are two
measures. The first rests on the match, and suits traffic whose sizes repeat. The second rests on
the head's lead over the next class, and suits traffic whose sizes do not.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, entry
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.methods.fingerprint.evidence_index import (
    LEAST_LENGTH,
    MOST_MEMBERS,
    SHARE_STEPS,
    SHARED,
    WEIGHT_BY_CELL,
    FlowIndex,
)
from trafficfsl.models.methods.fingerprint.tokens import Tokens
from trafficfsl.models.verdicts.calibration import Prior

HIGHEST_SCORE = 1.2
SCORE_POWER = 0.4
MATCH_FLOORS = (0.03, 0.2)  # of each measure: what a flow with no size in common still counts
# A flow whose tokens weigh less, as one packet or two small ones do, can match and prove nothing.
ENOUGH_WEIGHT = 9.0

# What unknown flows reached, for each of `thresholds.LEVELS`, beside a few enrolled phone apps.
# Devices, tunnels and chatter reached less.
PRIOR = Prior(
    sharpness=4.0,
    curves=np.array(
        [
            [0, 0.08, 0.14, 0.19, 0.26, 0.35, 0.46, 0.60, 0.76, 0.90, 1.15, 1.6],
            [0, 0.08, 0.14, 0.19, 0.26, 0.39, 0.50, 0.64, 0.80, 0.95, 1.30, 1.8],
        ]
    ),
)


class Matches(NamedTuple):
    match: Floats  # from 0 to 1: like a cosine of weighted tokens
    weight: Floats  # of all the flow's tokens, however common they are
    closest: Int32s  # the member of the class that matched best, or -1


def evidence_of(tokens: Tokens, head: Tensors, scores: Array) -> tuple[Array, Array]:
    """Return (flows, 2) of evidence and the closest members, given the head's (flows, classes)."""
    rows = np.arange(len(scores))
    labels = scores.argmax(axis=1)
    rivals = scores.copy()
    rivals[rows, labels] = 0
    top = scores[rows, labels].clip(0, HIGHEST_SCORE)
    lead = (top - rivals.max(axis=1)).clip(min=0)
    matches = closest_matches(tokens, FlowIndex.of(head), labels)
    substance = np.square((matches.weight / ENOUGH_WEIGHT).clip(max=1))
    by_head = np.column_stack([top**SCORE_POWER, lead])
    by_match = matches.match[:, None] + np.array(MATCH_FLOORS, np.float32)
    return by_head * by_match * substance[:, None], matches.closest


def closest_matches(tokens: Tokens, index: FlowIndex, labels: Array) -> Matches:
    """Search, for each flow, the class that `labels` gives."""
    count = len(labels)
    matches = Matches(
        np.empty(count, np.float32), np.empty(count, np.float32), np.empty(count, np.int32)
    )
    shift = 32 - int(math.log2(len(index.ranges) - 1))
    overlaps = np.zeros(MOST_MEMBERS, np.float32)
    _search(tokens, WEIGHT_BY_CELL, index, shift, labels.astype(np.int32), overlaps, matches)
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
            total += weight
            length += weight
            key_range = token.key >> shift
            for at in range(index.ranges[key_range], index.ranges[key_range + 1]):
                posting = index.postings[at]
                if posting.key != token.key:
                    continue
                share = weight * index.shares[at] / SHARE_STEPS
                if posting.label == label:
                    overlaps[posting.member] += share
                elif posting.label == SHARED:
                    length -= weight - share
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
