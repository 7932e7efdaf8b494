"""Why a flow got its class: the enrolled flows most like it, and the sizes that counted."""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, Int64s, entry, kernel, unsigned, widen
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.methods.fingerprint.head import Head
from trafficfsl.models.methods.fingerprint.neighbours import NEIGHBOURS, NeighbourIndex
from trafficfsl.models.methods.fingerprint.ranking import insert_ranked
from trafficfsl.models.methods.fingerprint.slicing import in_threads, slices_of
from trafficfsl.models.methods.fingerprint.vectors import Vectors, weigh_with_sizes
from trafficfsl.models.methods.fingerprint.weight_table import gains_of

SIZES = 5
SEARCHED_A_CLASS = 2000
SEARCHED_IN_ALL = 40_000
LEAST_SEARCHED_A_CLASS = 100
TALLY_SLOTS = 4096  # more than the sizes that a flow can have


class Explanations(NamedTuple):
    nearest_rows: Array  # (flows, 3) of the enrolled flows, the nearest first; then -1
    deciding_sizes: Array  # (flows, 5), signed, the weightiest first; then 0


class Tally(NamedTuple):
    """The gains of one flow, by size."""

    sizes: Int32s  # 0 for a free slot
    gains: Floats
    used: Int64s
    best_gains: Floats


def explain(head: Head, enrolled: Examples, flows: Flows, chosen: Array) -> Explanations:
    found = Explanations(
        np.full((len(flows), NEIGHBOURS), -1, np.int32), np.zeros((len(flows), SIZES), np.int32)
    )
    rows_by_class = enrolled.rows_by_class()
    searched = np.clip(
        SEARCHED_IN_ALL // enrolled.class_count, LEAST_SEARCHED_A_CLASS, SEARCHED_A_CLASS
    )

    def explain_class(label: int) -> None:
        members = rows_by_class[label]
        members = members[np.linspace(0, len(members) - 1, min(searched, len(members)), dtype=int)]
        index = NeighbourIndex(head.space.vectors(enrolled.flows.take(members)))
        asked = np.flatnonzero(chosen == label)
        for rows in (asked[part] for part in slices_of(len(asked))):
            vectors, sizes = weigh_with_sizes(head.space.parts(flows.take(rows)))
            found.nearest_rows[rows] = np.append(members, -1)[index.nearest(vectors)]
            found.deciding_sizes[rows] = _deciding_sizes(head, vectors, sizes, chosen[rows])

    in_threads(explain_class, np.unique(chosen).tolist())
    return found


def _deciding_sizes(head: Head, vectors: Vectors, sizes: Array, labels: Array) -> Array:
    """Return the signed sizes whose tokens add most to each flow's score for its class."""
    gains = gains_of(vectors, head.tables, labels)
    tally = Tally(
        sizes=np.zeros(TALLY_SLOTS, np.int32),
        gains=np.zeros(TALLY_SLOTS, np.float32),
        used=np.empty(TALLY_SLOTS, np.int64),
        best_gains=np.empty(SIZES, np.float32),
    )
    best = np.zeros((len(labels), SIZES), np.int32)
    _rank_sizes(vectors.offsets, sizes, gains, tally, best.reshape(-1))
    return best


@entry
def _rank_sizes(offsets: Int64s, sizes: Int32s, gains: Floats, tally: Tally, best: Int32s) -> int:
    for flow in range(len(offsets) - 1):
        count = 0
        for at in range(offsets[flow], offsets[flow + 1]):
            if sizes[at] == 0:
                continue
            slot = _slot_for(tally.sizes, widen(sizes[at]))
            tally.used[count] = slot
            count += widen(tally.sizes[slot] == 0)
            tally.sizes[slot] = sizes[at]
            tally.gains[slot] += gains[at]
        tally.best_gains[:] = 0
        own = best[flow * SIZES : (flow + 1) * SIZES]
        for slot in tally.used[:count]:
            insert_ranked(own, tally.best_gains, widen(tally.sizes[slot]), tally.gains[slot])
            tally.sizes[slot] = 0
            tally.gains[slot] = 0
    return 0


@kernel
def _slot_for(sizes: Int32s, size: int) -> int:
    slot = size & (TALLY_SLOTS - 1)
    while sizes[unsigned(slot)] != 0 and sizes[unsigned(slot)] != size:
        slot = (slot + 1) & (TALLY_SLOTS - 1)
    return slot
