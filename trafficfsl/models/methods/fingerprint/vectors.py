"""Weighs tokens, and joins them with the dense view into sparse vectors of length 1."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Bytes, Floats, Int64s, entry
from trafficfsl.models.data.flows import spans
from trafficfsl.models.methods.fingerprint.tokens import CELL_SHAPE, Tokens

BUCKET_BITS = 22
BUCKET_SHIFT = 32 - BUCKET_BITS
# A token's commonness is one byte: how rare it is among the training flows, and how many of
# their classes have it. Ad and analytics servers are in many.
RARITY_BINS, SPREAD_BINS = 24, 10
COMMONNESS_BINS = RARITY_BINS * SPREAD_BINS
CELLS_A_KIND = math.prod(CELL_SHAPE[1:])
DENSE_KEY_STEP = 0x9E3779B1  # spreads the dense view's keys over the key space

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


class TokenWeights(NamedTuple):
    by_cell: Floats
    by_commonness: Floats  # (kinds, COMMONNESS_BINS)
    commonness: Bytes  # by a key's top bits; of length 1 if there was nothing to count


def commonness_of(flow_counts: Array, class_counts: Array, flows: int) -> Array:
    rarity = (1.5 * np.log2((flows + 1) / (flow_counts + 1), dtype=np.float32)).astype(np.uint8)
    spread = (2 * np.log2(class_counts + 1, dtype=np.float32)).astype(np.uint8)
    return np.asarray(
        rarity.clip(max=RARITY_BINS - 1) * SPREAD_BINS + spread.clip(max=SPREAD_BINS - 1)
    )


def weigh(tokens: Tokens, weights: TokenWeights, dense: Array) -> Vectors:
    """`dense` is (flows, width), with rows whose squared length is the dense view's share."""
    offsets = tokens.offsets + dense.shape[1] * np.arange(len(tokens.offsets))
    vectors = Vectors(offsets, np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32))
    _weigh(tokens, weights, dense.reshape(-1), dense.shape[1], vectors)
    return vectors


@entry
def _weigh(tokens: Tokens, weights: TokenWeights, dense: Floats, width: int, out: Vectors) -> int:
    mask = len(weights.commonness) - 1
    for flow in range(len(tokens.offsets) - 1):
        start = at = out.offsets[flow]
        squares = dense_share = 0.0
        for token in tokens.items[tokens.offsets[flow] : tokens.offsets[flow + 1]]:
            commonness = weights.commonness[token.key >> BUCKET_SHIFT & mask]
            by_commonness = weights.by_commonness[
                token.cell // CELLS_A_KIND * COMMONNESS_BINS + commonness
            ]
            out.keys[at], out.values[at] = token.key, weights.by_cell[token.cell] * by_commonness
            squares += out.values[at] ** 2
            at += 1
        for index in range(width):
            out.keys[at + index], out.values[at + index] = (
                index * DENSE_KEY_STEP,
                dense[flow * width + index],
            )
            dense_share += dense[flow * width + index] ** 2
        factor = np.float32(math.sqrt(max(1 - dense_share, 0.0) / max(squares, 1e-30)))
        for index in range(start, at):
            out.values[index] *= factor
    return 0
