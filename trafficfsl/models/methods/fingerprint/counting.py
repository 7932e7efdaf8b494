"""Counts how common each token is: among the training flows and their classes, or in background."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.methods.fingerprint.vectors import (
    BUCKET_BITS,
    BUCKET_SHIFT,
    RARITY_BINS,
    SPREAD_BINS,
)
from trafficfsl.models.tokens.hashing import Tokens

BACKGROUND_BITS = 20


def rarity_of(flow_counts: Array, flows: int) -> Array:
    doublings = np.log2((flows + 1) / (flow_counts + 1), dtype=np.float32)
    return np.asarray((1.5 * doublings).clip(0, RARITY_BINS - 1).astype(np.uint8))


def commonness_of(flow_counts: Array, class_counts: Array, flows: int) -> Array:
    doublings = np.log2(class_counts + 1, dtype=np.float32)
    spread = (2 * doublings).clip(max=SPREAD_BINS - 1).astype(np.uint8)
    return np.asarray(rarity_of(flow_counts, flows) * SPREAD_BINS + spread)


def rarity_table(tokens: Tokens) -> Array:
    """Return the rarity among these flows of every key, by its top bits."""
    flows = len(tokens.offsets) - 1
    buckets, counts = np.unique(tokens.items["key"] >> (32 - BACKGROUND_BITS), return_counts=True)
    table = rarity_of(np.zeros(1), flows).repeat(1 << BACKGROUND_BITS)
    table[buckets] = rarity_of(counts, flows)
    return table


class Census:
    """The tokens of the training flows, numbered, with the counts that each class adds."""

    def __init__(self, tokens: Tokens, labels: Array, class_count: int) -> None:
        buckets = (tokens.items["key"] >> BUCKET_SHIFT).astype(np.int32)
        self._is_used = np.zeros(1 << BUCKET_BITS, bool)
        self._is_used[buckets] = True
        self.offsets = tokens.offsets
        self.cells = tokens.items["cell"].copy()
        self.numbers = (np.cumsum(self._is_used, dtype=np.int32) - 1)[buckets]

        owners = labels.astype(np.int64).repeat(np.diff(tokens.offsets))
        pairs, counts = np.unique(owners << BUCKET_BITS | self.numbers, return_counts=True)
        classes, numbers = np.divmod(pairs, 1 << BUCKET_BITS)
        ends = np.searchsorted(classes, np.arange(1, class_count))
        self._numbers_by_class = np.split(numbers, ends)
        self._counts_by_class = np.split(counts.astype(np.int32), ends)
        self._flows = np.bincount(labels, minlength=class_count)
        self._flow_counts = np.bincount(numbers, counts).astype(np.int32)
        self._class_counts = np.bincount(numbers).astype(np.int32)

    def commonness(self, without: Array) -> Array:
        """Return each numbered token's commonness, as if the classes `without` did not exist."""
        flow_counts = self._flow_counts.copy()
        class_counts = self._class_counts.copy()
        for label in without:
            numbers = self._numbers_by_class[label]
            flow_counts[numbers] -= self._counts_by_class[label]
            class_counts[numbers] -= 1
        flows = self._flows.sum() - self._flows[without].sum()
        return commonness_of(flow_counts, class_counts, flows)

    def table(self) -> Array:
        """Return the commonness of every key, by its top bits."""
        unseen = commonness_of(np.zeros(1), np.zeros(1), self._flows.sum())
        table = unseen.repeat(1 << BUCKET_BITS)
        table[self._is_used] = self.commonness(without=np.empty(0, np.intp))
        return table
