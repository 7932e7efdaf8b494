"""Finds the vectors with the highest cosine to another, among a few thousand."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.methods.fingerprint.vectors import Vectors
from trafficfsl.models.methods.fingerprint.weight_table import (
    LARGEST_WEIGHT,
    scores_of,
    table_of,
    weights_of,
)

NEIGHBOURS = 3
# A larger class keeps only its vectors' stronger tokens: the common ones cost most and tell least.
MOST_KEPT_WHOLE = 256
LEAST_STRENGTH = 1.0  # of a squared value, over its vector's mean
EXCLUDED = -1.0  # below any cosine


class NeighbourIndex:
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
        scores = scores_of(vectors, [self._table], len(self._labels))
        np.copyto(scores, EXCLUDED, where=labels[:, None] != self._labels)
        rows = np.arange(len(scores))
        nearest = np.empty((len(scores), NEIGHBOURS), np.int32)
        for rank in range(NEIGHBOURS):
            best = scores.argmax(axis=1)
            nearest[:, rank] = np.where(scores[rows, best] == EXCLUDED, -1, best)
            scores[rows, best] = EXCLUDED
        return nearest
