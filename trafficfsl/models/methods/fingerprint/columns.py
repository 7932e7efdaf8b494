"""The solver's matrix: the tokens that may get a weight, numbered, and every row's values packed.

A million flows have 200 million tokens, so an item is 32 bits: its column, and its value on a
logarithmic scale.
"""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Int32s, Int64s, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import prefetch
from trafficfsl.models.data.flows import joined_offsets
from trafficfsl.models.methods.fingerprint.vectors import FLOWS_AT_ONCE, Keys, Vectors
from trafficfsl.threads import in_threads

VALUE_BITS = 8
STEPS_A_DOUBLING = 24
VALUES = (0.5 ** (np.arange(1 << VALUE_BITS) / STEPS_A_DOUBLING)).astype(np.float32)
MOST_COLUMNS = 1 << (32 - VALUE_BITS)
LOOK_AHEAD = 16

ITEM = np.dtype([("packed", "u4")])
Items = Annotated[Array, ITEM]
VectorsOf = Callable[[Array], Vectors]  # of the rows with these numbers
SLOT = np.dtype([("key", "u4"), ("number", "u4")])  # its column plus 1, or 0 for a free slot
Slots = Annotated[Array, SLOT]


class Vocabulary(NamedTuple):
    keys: Array
    uses: Array

    def including(self, other: "Vocabulary") -> "Vocabulary":
        """Return this one, whose keys rise, followed by the keys that only the other has."""
        places = np.searchsorted(self.keys, other.keys)
        is_new = np.searchsorted(self.keys, other.keys, "right") == places
        return Vocabulary(*(np.append(own, more[is_new]) for own, more in zip(self, other)))


class Matrix(NamedTuple):
    offsets: Int64s
    items: Items


def vocabulary_of(vectors_of: VectorsOf, rows: Array, is_precious: Array) -> Vocabulary:
    """Return the keys that recur in these rows. Those of a precious row count as recurring."""
    found = []
    for part in _in_parts(rows):
        vectors = vectors_of(part)
        found.append(vectors.keys)
        if is_precious[part].any():
            found.append(vectors.keys[is_precious[part].repeat(np.diff(vectors.offsets))])
    keys, uses = np.unique(np.concatenate(found), return_counts=True)
    return Vocabulary(keys[uses > 1], uses[uses > 1].astype(np.float32))


class Columns:
    """Numbers the keys of some vocabularies, the most used first: those then share cache lines."""

    def __init__(self, vocabularies: Sequence[Vocabulary]) -> None:
        keys = np.concatenate([vocabulary.keys for vocabulary in vocabularies])
        uses = np.concatenate([vocabulary.uses for vocabulary in vocabularies])
        self._slots = np.zeros(1 << math.ceil(math.log2(1.5 * len(keys) + 2)), SLOT)
        rank = (255 - 8 * np.log2(uses)).astype(np.uint8)  # sorts in linear time
        self.count = _number(keys[np.argsort(rank, kind="stable")], self._slots)

    def of(self, keys: Array) -> Array:
        """Return each key's column, or -1."""
        columns = np.empty(len(keys), np.int32)
        _look_up(keys, self._slots, columns)
        return columns

    def places_of(self, vocabulary: Vocabulary) -> tuple[Array, Vocabulary]:
        """Return each column's place in the vocabulary, from 1 or else 0, and it in that order."""
        columns = self.of(vocabulary.keys)
        order = np.argsort(columns)[np.count_nonzero(columns < 0) :]
        places = np.zeros(self.count, np.int32)
        places[columns[order]] = np.arange(1, len(order) + 1)
        return places, Vocabulary(vocabulary.keys[order], vocabulary.uses[order])

    def matrix(self, vectors_of: VectorsOf, row_count: int) -> Matrix:
        parts = in_threads(
            lambda rows: self._pack(vectors_of(rows)), _in_parts(np.arange(row_count))
        )
        offsets = joined_offsets([part.offsets for part in parts])
        items = np.empty(offsets[-1], ITEM)
        end = len(items)
        while parts:  # each is freed as it is copied, so that there are never two of the whole
            last = parts.pop().items
            items[end - len(last) : end] = last
            end -= len(last)
        return Matrix(offsets, items)

    def _pack(self, vectors: Vectors) -> Matrix:
        steps = np.log2(vectors.values.clip(min=VALUES[-1])) * np.float32(-STEPS_A_DOUBLING)
        matrix = Matrix(np.zeros_like(vectors.offsets), np.empty(len(steps) + 1, ITEM))
        _pack(vectors.offsets, self.of(vectors.keys), (steps + 0.5).astype(np.int32), matrix)
        return matrix._replace(items=matrix.items[: matrix.offsets[-1]].copy())


def _in_parts(rows: Array) -> list[Array]:
    return np.array_split(rows, len(rows) // FLOWS_AT_ONCE + 1)


@kernel
def _slot_for(slots: Slots, key: int) -> int:
    slot = widen(key) & (len(slots) - 1)
    while slots[unsigned(slot)].number and slots[unsigned(slot)].key != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@entry
def _number(keys: Keys, slots: Slots) -> int:
    count = 0
    for key in keys:
        slot = slots[_slot_for(slots, key)]
        if slot.number == 0 and count < MOST_COLUMNS:
            count += 1
            slot.key = key
            slot.number = count
    return count


@entry
def _look_up(keys: Keys, slots: Slots, columns: Int32s) -> int:
    for index, key in enumerate(keys):
        coming = widen(keys[unsigned(min(index + LOOK_AHEAD, len(keys) - 1))])
        prefetch(slots[unsigned(coming & (len(slots) - 1))])
        columns[index] = widen(slots[unsigned(_slot_for(slots, key))].number) - 1
    return 0


@entry
def _pack(offsets: Int64s, columns: Int32s, steps: Int32s, out: Matrix) -> int:
    end = 0
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            column = widen(columns[at])
            out.items[end].packed = max(column, 0) << VALUE_BITS | widen(steps[at])
            end += widen(column >= 0)
        out.offsets[row + 1] = end
    return 0
