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
# Among more vectors, each keeps only its stronger tokens: the common ones cost most and tell least.
MOST_KEPT_WHOLE = 256
LEAST_STRENGTH = 1.0  # of a squared value, over its vector's mean


class NeighbourIndex:
    """A table of weights in which each vector is a class, so that a score is a cosine."""

    def __init__(self, vectors: Vectors) -> None:
        self._count = len(vectors.offsets) - 1
        steps = (vectors.values * LARGEST_WEIGHT).round()
        weights = weights_of(vectors.keys, vectors.rows, steps)
        if self._count > MOST_KEPT_WHOLE:
            token_counts = np.diff(vectors.offsets)[vectors.rows]
            weights = weights[np.square(vectors.values) * token_counts >= LEAST_STRENGTH]
        self._table = table_of([weights], self._count)

    def nearest(self, vectors: Vectors) -> Array:
        """Return (vectors, NEIGHBOURS), the nearest first, and -1 where there are no more."""
        scores = scores_of(vectors, [self._table], self._count)
        nearest = np.full((len(scores), NEIGHBOURS), -1, np.int32)
        for rank in range(min(NEIGHBOURS, self._count)):
            nearest[:, rank] = scores.argmax(axis=1)
            scores[np.arange(len(scores)), nearest[:, rank]] = -1
        return nearest
