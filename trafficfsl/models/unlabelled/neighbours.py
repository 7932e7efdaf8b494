"""Finds the flows that are most like each flow, in a time that does not grow with their number.

Tokens are weighted by their IDF among the indexed flows. A flow's rarest tokens propose
candidates through an inverted index, and the best of those are compared with it in full.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, Int64s, entry, kernel, widen
from trafficfsl.models.methods.fingerprint.vectors import Vectors
from trafficfsl.threads import in_threads

NEIGHBOURS = 16
CANDIDATES = 24  # compared in full
FLOWS_A_TOKEN = 32  # that it proposes, at most
PROPOSALS = 1200  # for a flow, by all of its tokens
QUERIES_AT_ONCE = 4096
IDF_LEVELS = 32
KEY_BITS = 32
MOST_BUCKET_BITS = 22
SLOT_SHIFT = 16  # a flow is compared through a table that the top bits of its keys index
# Flows of one occasion are alike whatever they are, so those of other occasions say more.
OCCASION_SECONDS = 40
SAME_OCCASION_DISCOUNT = 0.85
NO_MOMENT = -(1 << 40)  # of a flow that is from other traffic than the indexed flows


class Neighbours(NamedTuple):
    """Both are (flows, NEIGHBOURS), the most similar first. A place left empty has similarity 0."""

    rows: Array
    similarities: Array


class Buckets(NamedTuple):
    starts: Int32s  # of each bucket of keys, and an end
    rows: Int32s
    idf: Floats  # by the number of flows in a bucket
    level: Int32s  # the same as a rank, from 0 for the rarest


class Queries(NamedTuple):
    moments: Int64s
    own_rows: Int64s  # in the index, or -1
    rows: Int32s
    similarities: Floats


class Scratch(NamedTuple):
    overlaps: Floats  # of each indexed flow
    proposed: Int32s
    level_costs: Int32s
    candidates: Int32s
    candidate_overlaps: Floats
    slots: Floats


class NeighbourIndex:
    def __init__(self, vectors: Vectors, moments: Array, idf_power: float) -> None:
        """Index `vectors`, which are reweighted in place."""
        count = len(moments)
        bits = min(len(vectors.keys).bit_length() + 1, MOST_BUCKET_BITS)
        flows_with_token = np.arange(count + 1).clip(min=1)
        self._shift = KEY_BITS - bits
        self._vectors = vectors
        self._moments = moments
        self._buckets = Buckets(
            starts=np.zeros((1 << bits) + 1, np.int32),
            rows=np.empty(len(vectors.keys), np.int32),
            idf=(np.log1p(count / flows_with_token) ** idf_power).astype(np.float32),
            level=(1.5 * np.log2(flows_with_token)).astype(np.int32).clip(max=IDF_LEVELS - 1),
        )
        # Every token lists its flows in one random order, so that cut lists agree.
        order = np.random.default_rng(0).permutation(count)
        _fill(vectors, order, self._shift, self._buckets)
        _reweigh(vectors, self._shift, self._buckets)

    def __len__(self) -> int:
        return len(self._moments)

    def own_neighbours(self) -> Neighbours:
        """Return the neighbours of the indexed flows."""

        def of(start: int) -> Neighbours:
            own_rows = np.arange(start, min(start + QUERIES_AT_ONCE, len(self)))
            return self._search(self._vectors.take(own_rows), self._moments[own_rows], own_rows)

        parts = in_threads(of, range(0, max(len(self), 1), QUERIES_AT_ONCE))
        return Neighbours(*map(np.concatenate, zip(*parts)))

    def neighbours_of(
        self, vectors: Vectors, moments: Array | None = None, own_rows: Array | None = None
    ) -> Neighbours:
        """Return the neighbours of any flows. `vectors` are reweighted in place."""
        count = len(vectors.offsets) - 1
        _reweigh(vectors, self._shift, self._buckets)
        return self._search(
            vectors,
            np.full(count, NO_MOMENT) if moments is None else moments,
            np.full(count, -1) if own_rows is None else own_rows,
        )

    def _search(self, vectors: Vectors, moments: Array, own_rows: Array) -> Neighbours:
        shape = (len(moments), NEIGHBOURS)
        found = Neighbours(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
        queries = Queries(moments, own_rows, found.rows.ravel(), found.similarities.ravel())
        scratch = Scratch(
            overlaps=np.zeros(len(self), np.float32),
            proposed=np.empty(PROPOSALS + FLOWS_A_TOKEN, np.int32),
            level_costs=np.empty(IDF_LEVELS, np.int32),
            candidates=np.empty(CANDIDATES, np.int32),
            candidate_overlaps=np.empty(CANDIDATES, np.float32),
            slots=np.zeros(1 << (KEY_BITS - SLOT_SHIFT), np.float32),
        )
        _search(vectors, queries, self._vectors, self._moments, self._shift, self._buckets, scratch)
        return found


@entry
def _fill(vectors: Vectors, order: Int64s, shift: int, buckets: Buckets) -> int:
    starts = buckets.starts
    for key in vectors.keys:
        starts[widen(key) >> shift] += 1
    for bucket in range(1, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for row in order:  # each bucket fills from its end, which leaves its start behind
        for key in vectors.keys[vectors.offsets[row] : vectors.offsets[row + 1]]:
            bucket = widen(key) >> shift
            starts[bucket] -= 1
            buckets.rows[starts[bucket]] = row
    return 0


@kernel
def _flows_with(key: int, shift: int, buckets: Buckets) -> int:
    bucket = widen(key) >> shift
    entries = widen(buckets.starts[bucket + 1] - buckets.starts[bucket])
    return min(entries, len(buckets.idf) - 1)


@entry
def _reweigh(vectors: Vectors, shift: int, buckets: Buckets) -> int:
    for row in range(len(vectors.offsets) - 1):
        squares = 0.0
        for at in range(vectors.offsets[row], vectors.offsets[row + 1]):
            vectors.values[at] *= buckets.idf[_flows_with(vectors.keys[at], shift, buckets)]
            squares += vectors.values[at] ** 2
        factor = np.float32(1 / math.sqrt(max(squares, 1e-30)))
        for at in range(vectors.offsets[row], vectors.offsets[row + 1]):
            vectors.values[at] *= factor
    return 0


@entry
def _search(
    vectors: Vectors,
    queries: Queries,
    indexed: Vectors,
    moments: Int64s,
    shift: int,
    buckets: Buckets,
    scratch: Scratch,
) -> int:
    for query in range(len(queries.moments)):
        keys = vectors.keys[vectors.offsets[query] : vectors.offsets[query + 1]]
        values = vectors.values[vectors.offsets[query] : vectors.offsets[query + 1]]
        moment = queries.moments[query]

        scratch.candidate_overlaps[:] = 0
        for row in scratch.proposed[: _propose(keys, values, shift, buckets, scratch)]:
            if row != queries.own_rows[query]:
                overlap = scratch.overlaps[row] * _discount(moment, moments[row])
                _rank(row, overlap, scratch.candidates, scratch.candidate_overlaps)
            scratch.overlaps[row] = 0

        for index in range(len(keys)):
            scratch.slots[keys[index] >> SLOT_SHIFT] = values[index]
        rows = queries.rows[query * NEIGHBOURS : (query + 1) * NEIGHBOURS]
        similarities = queries.similarities[query * NEIGHBOURS : (query + 1) * NEIGHBOURS]
        for place in range(CANDIDATES):
            if scratch.candidate_overlaps[place] > 0:
                row = scratch.candidates[place]
                cosine = _cosine(scratch.slots, indexed, row)
                _rank(row, cosine * _discount(moment, moments[row]), rows, similarities)
        for key in keys:
            scratch.slots[key >> SLOT_SHIFT] = 0
    return 0


@kernel
def _propose(keys: Array, values: Floats, shift: int, buckets: Buckets, scratch: Scratch) -> int:
    """Add up the overlaps of the flows that share the rarest tokens, and return their number."""
    scratch.level_costs[:] = 0
    for key in keys:
        flows = _flows_with(key, shift, buckets)
        scratch.level_costs[buckets.level[flows]] += min(flows, FLOWS_A_TOKEN)
    last_level = 0
    left = PROPOSALS  # for the tokens of the last level, once the rarer ones have had theirs
    while last_level < IDF_LEVELS - 1 and scratch.level_costs[last_level] < left:
        left -= widen(scratch.level_costs[last_level])
        last_level += 1

    count = 0
    for index in range(len(keys)):
        flows = _flows_with(keys[index], shift, buckets)
        level = buckets.level[flows]
        if level > last_level or (level == last_level and left <= 0):
            continue
        taken = min(flows, FLOWS_A_TOKEN)
        if level == last_level:
            left -= taken
        start = buckets.starts[widen(keys[index]) >> shift]
        overlap = values[index] ** 2 + np.float32(1e-9)  # never 0, which means "not proposed"
        for row in buckets.rows[start : start + taken]:
            scratch.proposed[count] = row
            count += scratch.overlaps[row] == 0
            scratch.overlaps[row] += overlap
    return count


@kernel
def _discount(moment: int, other: int) -> float:
    return SAME_OCCASION_DISCOUNT if abs(moment - other) < OCCASION_SECONDS else 1.0


@kernel
def _cosine(slots: Floats, indexed: Vectors, row: int) -> float:
    keys = indexed.keys[indexed.offsets[row] : indexed.offsets[row + 1]]
    values = indexed.values[indexed.offsets[row] : indexed.offsets[row + 1]]
    total = np.float32(0)
    for index in range(len(keys)):
        total += slots[keys[index] >> SLOT_SHIFT] * values[index]
    return float(total)


@kernel
def _rank(row: int, score: float, rows: Int32s, scores: Floats) -> None:
    """Insert a row among the best so far, which are in falling order."""
    place = len(scores) - 1
    if score <= scores[place]:
        return
    while place > 0 and scores[place - 1] < score:
        rows[place] = rows[place - 1]
        scores[place] = scores[place - 1]
        place -= 1
    rows[place] = row
    scores[place] = score
