"""Weighs the tokens of each aspect, and joins them into sparse vectors of length 1."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Bytes, Floats, Int32s, Int64s, entry, unsigned, widen
from trafficfsl.models.data.flows import spans
from trafficfsl.models.methods.fingerprint.hashing import Tokens
from trafficfsl.models.methods.fingerprint.tokens import CELL_SHAPE

BUCKET_BITS = 22
BUCKET_SHIFT = 32 - BUCKET_BITS
# A token's commonness is one byte: how rare it is among the training flows, and how many of
# their classes have it. Ad and analytics servers are in many.
RARITY_BINS = 24
SPREAD_BINS = 10
COMMONNESS_BINS = RARITY_BINS * SPREAD_BINS
CELLS_A_KIND = math.prod(CELL_SHAPE[1:])

Keys = Annotated[Array, np.dtype(np.uint32)]


class Vectors(NamedTuple):
    offsets: Int64s
    keys: Keys
    values: Floats

    @property
    def rows(self) -> Array:
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))

    def take(self, rows: Array) -> "Vectors":
        offsets, at = spans(self.offsets[rows], self.offsets[rows + 1] - self.offsets[rows])
        return Vectors(offsets, self.keys[at], self.values[at])

    @staticmethod
    def join(parts: Sequence["Vectors"]) -> "Vectors":
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        keys = np.concatenate([part.keys for part in parts])
        values = np.concatenate([part.values for part in parts])
        return Vectors(np.cumsum(lengths), keys, values)


class TokenWeights(NamedTuple):
    """A token's weight is the product of three. A table by key has 2**n items, by its top bits."""

    by_cell: Floats
    by_commonness: Floats = np.ones(1, np.float32)  # (kinds, COMMONNESS_BINS)
    commonness: Bytes = np.zeros(1, np.uint8)  # by key, among the base classes
    by_rarity: Floats = np.ones(1, np.float32)
    rarity: Bytes = np.zeros(1, np.uint8)  # by key, in the background


class Part(NamedTuple):
    """One aspect of some flows."""

    tokens: Tokens
    weights: TokenWeights
    share: Array | float  # of a vector's squared length, for all flows or for each


def weigh(parts: Sequence[Part]) -> Vectors:
    """A flow that has no token in a part gives that part's share to the others."""
    counts = np.stack([np.diff(part.tokens.offsets) for part in parts])
    shares = np.stack([(count > 0) * part.share for count, part in zip(counts, parts)])
    lengths = np.sqrt(shares / shares.sum(axis=0).clip(min=1e-30)).astype(np.float32)
    offsets = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
    vectors = Vectors(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32))
    ends = offsets[:-1].copy()
    for part, length in zip(parts, lengths):
        _append(part.tokens, part.weights, length, ends, vectors)
    return vectors


def sizes_in(parts: Sequence[Part], vectors: Vectors) -> Array:
    """Return the size that each item of the parts' vectors stands for."""
    sizes = np.empty(len(vectors.keys), np.int32)
    ends = vectors.offsets[:-1].copy()
    for part in parts:
        _append_sizes(part.tokens, ends, sizes)
    return sizes


def gram_of(vectors: Vectors) -> Array:
    """Return the dot product of each pair of a few hundred vectors."""
    count = len(vectors.offsets) - 1
    rows = vectors.rows
    _, numbers, uses = np.unique(vectors.keys, return_inverse=True, return_counts=True)
    columns = np.cumsum(uses > 1) - 1
    is_shared = uses[numbers] > 1
    dense = np.zeros((count, np.count_nonzero(uses > 1)), np.float32)
    dense[rows[is_shared], columns[numbers[is_shared]]] = vectors.values[is_shared]
    gram = dense @ dense.T
    np.fill_diagonal(gram, np.bincount(rows, np.square(vectors.values), count))
    return np.asarray(gram)


@entry
def _append(
    tokens: Tokens, weights: TokenWeights, lengths: Floats, ends: Int64s, out: Vectors
) -> int:
    """Write each flow's tokens from its `ends` on, scaled to its `lengths`."""
    for flow in range(len(lengths)):
        own = tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]
        keys = out.keys[ends[flow] : ends[flow] + len(own)]
        values = out.values[ends[flow] : ends[flow] + len(own)]
        squares = np.float32(1e-30)
        for index in range(len(own)):
            key = widen(own[index].key)
            cell = widen(own[index].cell)
            commonness = widen(weights.commonness[unsigned(key * len(weights.commonness) >> 32)])
            rarity = weights.rarity[unsigned(key * len(weights.rarity) >> 32)]
            value = weights.by_cell[unsigned(cell)] * weights.by_rarity[rarity]
            kind_row = cell // CELLS_A_KIND * COMMONNESS_BINS
            value *= weights.by_commonness[unsigned(kind_row + commonness)]
            keys[index] = key
            values[index] = value
            squares += value * value
        factor = np.float32(lengths[flow] / math.sqrt(squares))
        for index in range(len(values)):
            values[index] *= factor
        ends[flow] += len(own)
    return 0


@entry
def _append_sizes(tokens: Tokens, ends: Int64s, sizes: Int32s) -> int:
    for flow in range(len(ends)):
        for token in tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]:
            sizes[ends[flow]] = token["size"]
            ends[flow] += 1
    return 0
