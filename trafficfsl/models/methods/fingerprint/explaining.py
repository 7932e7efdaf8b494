"""Why a flow got its class: the enrolled flows most like it, and the sizes that counted."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, offsets_of
from trafficfsl.models.methods.fingerprint.head import Head
from trafficfsl.models.methods.fingerprint.tokens import tokenise
from trafficfsl.models.methods.fingerprint.vectors import Vectors, slices_of, weigh
from trafficfsl.models.methods.fingerprint.weight_table import (
    LARGEST_WEIGHT,
    gains_of,
    scores_of,
    table_of,
    weights_of,
)
from trafficfsl.models.tokens.platform import with_standard_overhead
from trafficfsl.threads import in_threads

SIZES = 5
SEARCHED_A_CLASS = 2000
SEARCHED_IN_ALL = 40_000
LEAST_SEARCHED_A_CLASS = 100
SEARCHED_A_GROUP = 500  # small classes share an index, since each search has a fixed cost
NEIGHBOURS = 3
# A larger class keeps only its vectors' stronger tokens: the common ones cost most and tell least.
MOST_KEPT_WHOLE = 256
LEAST_STRENGTH = 1.0  # of a squared value, over its vector's mean
EXCLUDED = -1.0  # below any cosine


class Explanations(NamedTuple):
    nearest_rows: Array  # (flows, 3) of the enrolled flows, the nearest first; then -1
    deciding_sizes: Array  # (flows, 5), signed, the weightiest first; then 0


class ExampleTable:
    """A table of weights in which each vector stands for a class, so that a score is a cosine."""

    def __init__(self, vectors: Vectors, labels: Array) -> None:
        self._labels = labels
        rows = vectors.rows
        strengths = np.square(vectors.values) * np.diff(vectors.offsets)[rows]
        is_whole = np.bincount(labels)[labels] <= MOST_KEPT_WHOLE
        weights = weights_of(vectors.keys, rows, (vectors.values * LARGEST_WEIGHT).round())
        kept = weights[is_whole[rows] | (strengths >= LEAST_STRENGTH)]
        self._table = table_of([kept], len(labels))

    def nearest(self, vectors: Vectors, labels: Array) -> Array:
        """Return (vectors, NEIGHBOURS) of each one's own label, the nearest first; then -1."""
        scores = scores_of(vectors, self._table, len(self._labels))
        np.copyto(scores, EXCLUDED, where=labels[:, None] != self._labels)
        rows = np.arange(len(scores))
        nearest = np.empty((len(scores), NEIGHBOURS), np.int32)
        for rank in range(NEIGHBOURS):
            best = scores.argmax(axis=1)
            nearest[:, rank] = np.where(scores[rows, best] == EXCLUDED, -1, best)
            scores[rows, best] = EXCLUDED
        return nearest


class SearchedRows(NamedTuple):
    rows: Array  # the enrolled flows that are searched
    neighbours: ExampleTable


class Explainer:
    """Indexes a group of classes when a flow first gets one of them, and keeps that index."""

    def __init__(self, head: Head, enrolled: Examples) -> None:
        self._head = head
        self._enrolled = enrolled
        most = max(SEARCHED_IN_ALL // enrolled.class_count, LEAST_SEARCHED_A_CLASS)
        most = min(most, SEARCHED_A_CLASS)
        searched = [_evenly_spaced(rows, most) for rows in enrolled.rows_by_class()]
        self._searched = np.concatenate(searched)
        self._group_of_class = offsets_of(enrolled.counts.clip(max=most))[:-1] // SEARCHED_A_GROUP
        self._groups: dict[int, SearchedRows] = {}

    def __call__(self, flows: Flows, chosen: Array) -> Explanations:
        needed = np.unique(self._group_of_class[chosen]).tolist()
        in_threads(self._index, [number for number in needed if number not in self._groups])
        found = Explanations(
            nearest_rows=np.empty((len(flows), NEIGHBOURS), np.int32),
            deciding_sizes=np.empty((len(flows), SIZES), np.int32),
        )

        def explain(rows: Array) -> None:
            part = flows.take(rows)
            vectors = self._head.space.vectors(part)
            found.nearest_rows[rows] = self._nearest_rows(vectors, chosen[rows])
            found.deciding_sizes[rows] = _deciding_sizes(self._head, part, chosen[rows])

        by_class = np.argsort(chosen)  # so that a slice needs few indexes
        in_threads(explain, [by_class[rows] for rows in slices_of(len(flows))])
        return found

    def _index(self, number: int) -> None:
        labels = self._enrolled.labels[self._searched]
        is_member = self._group_of_class[labels] == number
        rows = self._searched[is_member]
        vectors = self._head.space.vectors(self._enrolled.flows.take(rows))
        self._groups[number] = SearchedRows(rows, ExampleTable(vectors, labels[is_member]))

    def _nearest_rows(self, vectors: Vectors, labels: Array) -> Array:
        found = np.empty((len(labels), NEIGHBOURS), np.int32)
        numbers = self._group_of_class[labels]
        for number in np.unique(numbers):
            group = self._groups[number]
            own = np.flatnonzero(numbers == number)
            nearest = group.neighbours.nearest(vectors.take(own), labels[own])
            found[own] = np.where(nearest < 0, -1, group.rows[nearest])
        return found


def _evenly_spaced(rows: Array, most: int) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(most, len(rows)), dtype=int)])


def _deciding_sizes(head: Head, flows: Flows, labels: Array) -> Array:
    """Return the signed sizes whose tokens add most to each flow's score for its class."""
    flows = head.space.without_hellos(flows)
    tokens = tokenise(with_standard_overhead(flows), shown=flows.sizes)
    vectors = weigh(tokens, head.space.weights)
    gains = gains_of(vectors, head.table, labels)
    items = pl.DataFrame({"flow": vectors.rows, "size": tokens.items["size"].copy(), "gain": gains})
    ranked = (
        items.lazy()
        .filter(pl.col("size") != 0, pl.col("gain") != 0)
        .group_by("flow", "size")
        .agg(pl.col("gain").cast(pl.Float64).sum())
        .filter(pl.col("gain") > 0)
        .sort("flow", "gain", "size", descending=[False, True, True])
        .collect()
    )
    rows = ranked["flow"].to_numpy()
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    is_best = ranks < SIZES
    best = np.zeros((len(labels), SIZES), np.int32)
    best[rows[is_best], ranks[is_best]] = ranked["size"].to_numpy()[is_best]
    return best
