"""Sparse vectors of length 1: tokens with their weights."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Bytes, Floats, Int64s, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import prefetch_byte
from trafficfsl.models.data.flows import gathered, joined_offsets, offsets_of
from trafficfsl.models.methods.fingerprint.tokens import CELLS_A_KIND, Kind, Tokens

FLOWS_AT_ONCE = 1024  # so that their tokens stay in the processor's cache
KIND_COUNT = len(Kind)
REPEAT_BINS = 8
REPEAT_BIN = (1.3 * np.log2(np.arange(64) + 1)).clip(max=REPEAT_BINS - 1).astype(np.int8)
IDF_BINS = 24

Keys = Annotated[Array, np.dtype(np.uint32)]


class Vectors(NamedTuple):
    offsets: Int64s
    keys: Keys
    values: Floats

    @property
    def rows(self) -> Array:
        return np.arange(len(self.offsets) - 1).repeat(np.diff(self.offsets))

    def take(self, rows: Array) -> "Vectors":
        starts = self.offsets[rows]
        offsets = offsets_of(self.offsets[rows + 1] - starts)
        keys = gathered(self.keys, starts, offsets)
        return Vectors(offsets, keys, gathered(self.values, starts, offsets))

    @staticmethod
    def join(parts: Sequence["Vectors"]) -> "Vectors":
        if len(parts) == 1:
            return parts[0]
        keys = np.concatenate([part.keys for part in parts])
        values = np.concatenate([part.values for part in parts])
        return Vectors(joined_offsets([part.offsets for part in parts]), keys, values)


class TokenWeights(NamedTuple):
    """A token's weight is the product of three."""

    by_cell: Floats
    by_repeats: Floats  # (kinds, REPEAT_BINS)
    by_idf: Floats
    idf_bins: Bytes  # by a key's top bits; of length 1 where there is no base


def weigh(tokens: Tokens, weights: TokenWeights, faint: int = 0) -> Vectors:
    """Leave out the tokens whose squared weight is below `faint` percent of their flow's mean."""
    room = len(tokens.items)
    offsets = np.zeros_like(tokens.offsets)
    vectors = Vectors(offsets, np.empty(room, np.uint32), np.empty(room, np.float32))
    end = _weigh(tokens, weights, faint, vectors)
    return Vectors(offsets, vectors.keys[:end], vectors.values[:end])


def blended(first: Vectors, second: Vectors, shares: Array) -> Vectors:
    """Return each flow's two vectors as one, with `shares` of its squared length on the second."""
    room = len(first.keys) + len(second.keys)
    offsets = first.offsets + second.offsets
    vectors = Vectors(offsets, np.empty(room, np.uint32), np.empty(room, np.float32))
    _place(first, np.sqrt(1 - shares, dtype=np.float32), offsets[:-1], vectors)
    starts = offsets[:-1] + np.diff(first.offsets)
    _place(second, np.sqrt(shares, dtype=np.float32), starts, vectors)
    return vectors


def gram_of(rows: Array, keys: Array, values: Array, count: int) -> Array:
    """Return the dot product of each pair of a few hundred vectors, given as their items."""
    _, numbers, uses = np.unique(keys, return_inverse=True, return_counts=True)
    is_shared = uses > 1
    dense = np.zeros((count, np.count_nonzero(is_shared) + 1), np.float32)
    dense[rows, (np.cumsum(is_shared) * is_shared)[numbers]] = values
    dense[:, 0] = 0  # where the tokens of one flow went
    gram = dense @ dense.T
    np.fill_diagonal(gram, np.bincount(rows, np.square(values), count))
    return np.asarray(gram)


def slices_of(count: int) -> list[slice]:
    """Return at least one slice."""
    starts = range(0, max(count, 1), FLOWS_AT_ONCE)
    return [slice(start, min(start + FLOWS_AT_ONCE, count)) for start in starts]


@entry
def _weigh(tokens: Tokens, weights: TokenWeights, faint: int, out: Vectors) -> int:
    end = 0
    for flow in range(len(out.offsets) - 1):
        own = tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]
        for token in own:  # this halves the time: the table is larger than the nearer caches
            prefetch_byte(weights.idf_bins, _bucket_of(widen(token.key), weights.idf_bins))
        values = out.values[end : end + len(own)]
        squares = np.float32(1e-30)
        for index, token in enumerate(own):
            weight = _weight_of(weights, widen(token.key), widen(token.cell), widen(token.repeats))
            values[index] = weight
            squares += weight * weight
        least = np.float32(math.sqrt(faint * squares / max(100 * len(own), 1)))
        factor = np.float32(1 / math.sqrt(squares))
        for index, token in enumerate(own):
            weight = values[index]
            out.keys[unsigned(end)] = token.key
            out.values[unsigned(end)] = weight * factor
            end += widen(weight >= least)
        out.offsets[flow + 1] = end
    return end


@kernel
def _bucket_of(key: int, table: Bytes) -> int:
    return key * len(table) >> 32


@kernel
def _weight_of(weights: TokenWeights, key: int, cell: int, repeats: int) -> np.float32:
    kind = widen(unsigned(cell) // unsigned(CELLS_A_KIND) % unsigned(KIND_COUNT))
    repeat_bin = widen(REPEAT_BIN[unsigned(min(repeats, len(REPEAT_BIN) - 1))])
    idf_bin = widen(weights.idf_bins[unsigned(_bucket_of(key, weights.idf_bins))])
    by_repeats = weights.by_repeats[unsigned(kind * REPEAT_BINS + repeat_bin)]
    return np.float32(weights.by_cell[unsigned(cell)] * by_repeats * weights.by_idf[idf_bin])


@entry
def _place(vectors: Vectors, factors: Floats, starts: Int64s, out: Vectors) -> int:
    for flow, factor in enumerate(factors):
        shift = starts[flow] - vectors.offsets[flow]
        for at in range(vectors.offsets[flow], vectors.offsets[flow + 1]):
            out.keys[unsigned(at + shift)] = vectors.keys[unsigned(at)]
            out.values[unsigned(at + shift)] = vectors.values[unsigned(at)] * factor
    return 0
