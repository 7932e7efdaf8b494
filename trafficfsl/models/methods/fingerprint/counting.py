"""Counts how common each token is among the training flows and their classes."""

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.methods.fingerprint.tokens import Tokens
from trafficfsl.models.methods.fingerprint.vectors import BUCKET_BITS, BUCKET_SHIFT, commonness_of


class Census:
    """The tokens of the training flows, numbered, with the counts that each class adds."""

    def __init__(self, tokens: Tokens, labels: Array, class_count: int) -> None:
        buckets = (tokens.items["key"] >> BUCKET_SHIFT).astype(np.int32)
        self._is_used = np.zeros(1 << BUCKET_BITS, bool)
        self._is_used[buckets] = True
        self.offsets, self.cells = tokens.offsets, tokens.items["cell"].copy()
        self.tokens = (np.cumsum(self._is_used, dtype=np.int32) - 1)[buckets]
        owners = labels.astype(np.int64).repeat(np.diff(tokens.offsets))
        pairs, counts = np.unique(owners << BUCKET_BITS | self.tokens, return_counts=True)
        ends = np.searchsorted(pairs >> BUCKET_BITS, np.arange(1, class_count))
        numbers = pairs & (1 << BUCKET_BITS) - 1
        self._by_class = list(zip(np.split(numbers, ends), np.split(counts.astype(np.int32), ends)))
        self._flows = np.bincount(labels, minlength=class_count)
        self._flow_counts = np.bincount(numbers, counts).astype(np.int32)
        self._class_counts = np.bincount(numbers).astype(np.int32)

    def commonness(self, without: Array) -> Array:
        """Return each numbered token's commonness, as if the classes `without` did not exist."""
        flow_counts, class_counts = self._flow_counts.copy(), self._class_counts.copy()
        for label in without:
            numbers, counts = self._by_class[label]
            flow_counts[numbers] -= counts
            class_counts[numbers] -= 1
        flows = self._flows.sum() - self._flows[without].sum()
        return commonness_of(flow_counts.clip(max=flows), class_counts, flows)

    def table(self) -> Array:
        """Return the commonness of every key, by its top bits."""
        table = commonness_of(np.zeros(1), np.zeros(1), self._flows.sum()).repeat(1 << BUCKET_BITS)
        table[self._is_used] = self.commonness(without=np.empty(0, np.intp))
        return table
