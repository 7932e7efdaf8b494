"""Weighs the tokens of each aspect, and joins them into sparse vectors of length 1."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Bytes, Floats, Int32s, Int64s, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import prefetch_byte
from trafficfsl.models.data.flows import gathered, joined_offsets, offsets_of
from trafficfsl.models.tokens.exchanges import CELL_SHAPE
from trafficfsl.models.tokens.hashing import Tokens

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
    """A token's weight is the product of three. A table by key has 2**n items, by its top bits."""

    by_cell: Floats
    by_commonness: Floats = np.ones(1, np.float32)  # (kinds, COMMONNESS_BINS)
    commonness: Bytes = np.zeros(1, np.uint8)  # by key, among the base classes
    by_rarity: Floats = np.ones(1, np.float32)
    rarity: Bytes = np.zeros(1, np.uint8)  # by key, in the background
    faint: int = 0  # a token is left out if its squared weight is below this percentage of the mean


class Part(NamedTuple):
    """One aspect of some flows."""

    tokens: Tokens
    weights: TokenWeights
    share: Array | float  # of a vector's squared length, for all flows or for each


def weigh(parts: Sequence[Part]) -> Vectors:
    return weigh_with_sizes(parts)[0]


def weigh_with_sizes(parts: Sequence[Part]) -> tuple[Vectors, Array]:
    """Return the vectors, and the size that each of their items stands for.

    A flow that has no token in a part gives that part's share to the others.
    """
    counts = [np.diff(part.tokens.offsets) for part in parts]
    shares = np.stack([(count > 0) * part.share for count, part in zip(counts, parts)])
    lengths = np.sqrt(shares / shares.sum(axis=0).clip(min=1e-30)).astype(np.float32)
    # Each flow gets room for all of its tokens, and the gaps that faint ones leave are then closed.
    offsets = offsets_of(np.sum(counts, axis=0))
    room = offsets[-1]
    vectors = Vectors(offsets, np.empty(room, np.uint32), np.empty(room, np.float32))
    sizes = np.empty(room, np.int32)
    ends = offsets[:-1].copy()
    for part, length in zip(parts, lengths):
        _append(part.tokens, part.weights, length, ends, vectors, sizes)
    end = _close_gaps(ends, vectors, sizes)
    return Vectors(offsets, vectors.keys[:end], vectors.values[:end]), sizes[:end]


@entry
def _append(
    tokens: Tokens,
    weights: TokenWeights,
    lengths: Floats,
    ends: Int64s,
    out: Vectors,
    sizes: Int32s,
) -> int:
    """Write each flow's tokens from its `ends` on, scaled to its `lengths`."""
    for flow in range(len(lengths)):
        own = tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]
        for token in own:  # this halves the time: the table is larger than the nearer caches
            prefetch_byte(weights.commonness, _place_of(widen(token.key), weights.commonness))
        end = ends[flow]
        values = out.values[end : end + len(own)]
        squares = np.float32(1e-30)
        for index in range(len(own)):
            values[index] = _weight_of(weights, widen(own[index].key), widen(own[index].cell))
            squares += values[index] * values[index]
        faint = np.float32(math.sqrt(weights.faint * squares / (100 * max(len(own), 1))))
        factor = np.float32(lengths[flow] / math.sqrt(squares))
        for index in range(len(own)):
            value = values[index]
            out.keys[unsigned(end)] = own[index].key
            out.values[unsigned(end)] = value * factor
            sizes[unsigned(end)] = own[index]["size"]
            end += widen(value >= faint)
        ends[flow] = end
    return 0


@kernel
def _place_of(key: int, table: Bytes) -> int:
    return key * len(table) >> 32


@kernel
def _weight_of(weights: TokenWeights, key: int, cell: int) -> np.float32:
    commonness = widen(weights.commonness[unsigned(_place_of(key, weights.commonness))])
    rarity = weights.rarity[unsigned(_place_of(key, weights.rarity))]
    by_commonness = weights.by_commonness[
        unsigned(cell // CELLS_A_KIND * COMMONNESS_BINS + commonness)
    ]
    return np.float32(weights.by_cell[unsigned(cell)] * by_commonness * weights.by_rarity[rarity])


@entry
def _close_gaps(ends: Int64s, vectors: Vectors, sizes: Int32s) -> int:
    end = 0
    for flow in range(len(ends)):
        start = vectors.offsets[flow]
        vectors.offsets[flow] = end
        for at in range(start, ends[flow]):
            vectors.keys[unsigned(end)] = vectors.keys[unsigned(at)]
            vectors.values[unsigned(end)] = vectors.values[unsigned(at)]
            sizes[unsigned(end)] = sizes[unsigned(at)]
            end += 1
    vectors.offsets[len(ends)] = end
    return end
