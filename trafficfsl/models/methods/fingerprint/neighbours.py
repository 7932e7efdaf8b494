"""Finds the vectors with the highest cosine to another, among a few thousand.

A rare token lists the vectors that have it. A common one would list most of them, so those tokens
are columns of a dense matrix instead, which vector operations go through far faster.
"""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, Int64s, entry, unsigned
from trafficfsl.models.methods.fingerprint.columns import Columns, Vocabulary
from trafficfsl.models.methods.fingerprint.ranking import insert_ranked
from trafficfsl.models.methods.fingerprint.vectors import Vectors

NEIGHBOURS = 3
COMMON_FROM = 12  # a token is common if one vector in this many has it


class Postings(NamedTuple):
    """Column i has the items from starts[i] to starts[i + 1]. A common one has every vector."""

    starts: Int64s
    owners: Int32s
    values: Floats


class NeighbourIndex:
    def __init__(self, vectors: Vectors) -> None:
        self._count = len(vectors.offsets) - 1
        keys, uses = np.unique(vectors.keys, return_counts=True)
        self._columns = Columns([Vocabulary(keys, uses)])
        lengths = np.empty(len(keys), np.int64)
        lengths[self._columns.of(keys)] = np.where(
            uses * COMMON_FROM >= self._count, self._count, uses
        )
        starts = np.concatenate([[0], np.cumsum(lengths)])
        self._postings = Postings(
            starts, np.zeros(starts[-1], np.int32), np.zeros(starts[-1], np.float32)
        )
        _post(vectors, self._columns.of(vectors.keys), starts[:-1].copy(), self._postings)

    def nearest(self, vectors: Vectors) -> Array:
        """Return (vectors, NEIGHBOURS), the nearest first, and -1 where there are no more."""
        nearest = np.full((len(vectors.offsets) - 1, NEIGHBOURS), -1, np.int32)
        cosines = np.empty(self._count, np.float32)
        best = np.empty(NEIGHBOURS, np.float32)
        columns = self._columns.of(vectors.keys)
        _search(vectors, columns, self._postings, cosines, best, nearest.reshape(-1))
        return nearest


@entry
def _post(vectors: Vectors, columns: Int32s, ends: Int64s, postings: Postings) -> int:
    count = len(vectors.offsets) - 1
    for row in range(count):
        for at in range(vectors.offsets[row], vectors.offsets[row + 1]):
            column = columns[at]
            start = postings.starts[column]
            end = postings.starts[column + 1]
            if end - start == count:
                postings.values[start + row] += vectors.values[at]
            else:
                postings.owners[ends[column]] = row
                postings.values[ends[column]] = vectors.values[at]
                ends[column] += 1
    return 0


@entry
def _search(
    vectors: Vectors,
    columns: Int32s,
    postings: Postings,
    cosines: Floats,
    best: Floats,
    nearest: Int32s,
) -> int:
    for flow in range(len(vectors.offsets) - 1):
        cosines[:] = 0
        for at in range(vectors.offsets[flow], vectors.offsets[flow + 1]):
            if columns[at] < 0:
                continue
            start = postings.starts[columns[at]]
            end = postings.starts[columns[at] + 1]
            values = postings.values[start:end]
            value = vectors.values[at]
            if len(values) == len(cosines):
                for row in range(len(values)):
                    cosines[row] += value * values[row]
            else:
                owners = postings.owners[start:end]
                for index in range(len(values)):
                    cosines[unsigned(owners[index])] += value * values[index]
        best[:] = -1
        own = nearest[flow * NEIGHBOURS : (flow + 1) * NEIGHBOURS]
        for row in range(len(cosines)):
            insert_ranked(own, best, row, cosines[row])
    return 0
