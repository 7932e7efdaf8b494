"""A head's weights, by token key and class, and the scores that they give.

Each key has a row of 16-bit numbers. Most tokens speak for a few classes, and their row is pairs of
a class and its weight. That of a common token is `width` long, a weight for every class, which
takes a few vector operations however many classes there are.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int64s, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import prefetch
from trafficfsl.models.data.checking import checked
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.methods.fingerprint.vectors import Vectors

WEIGHT = np.dtype([("value", "i2"), ("label", "u2"), ("key", "u4")])  # sorts as a 64-bit number
WEIGHT_STEPS = 2048  # of `value` in a weight of 1
LARGEST_WEIGHT = 2**15 - 1
MAX_CLASSES = 65_535
LANES = 16  # a full row is a multiple of this
FULL_FROM = 8  # a row is full if it has a weight for one class in this many
SLOTS_A_KEY = 1.5
LAST_KEY = 2**32 - 1
LOOK_AHEAD = 16

# Keys rise with the slots, each at or after its home. Its row ends where the next one's starts,
# and a free slot is a copy of the one after it. The last two have LAST_KEY, which ends any search.
SLOT = np.dtype([("key", "u4"), ("start", "u4")])
Slots = Annotated[Array, SLOT]
Rows = Annotated[Array, np.dtype(np.int16)]


class WeightTable(NamedTuple):
    slots: Slots
    rows: Rows
    homes: int  # the slots over which keys are spread
    width: int

    def tensors(self, name: str) -> Tensors:
        return {
            f"{name}_slots": self.slots.view(np.uint32),
            f"{name}_rows": self.rows,
            f"{name}_shape": np.array([self.homes, self.width], np.int64),
        }

    @staticmethod
    def of(head: Tensors, name: str) -> "WeightTable":
        homes, width = head[f"{name}_shape"].tolist()
        return WeightTable(head[f"{name}_slots"].view(SLOT), head[f"{name}_rows"], homes, width)


def width_for(class_count: int) -> int:
    return -(-class_count // LANES) * LANES


def table_of(weights: Sequence[Array], class_count: int) -> WeightTable:
    """Lay out arrays of WEIGHT."""
    numbers = np.concatenate([np.empty(0, np.uint64), *(w.view(np.uint64) for w in weights)])
    numbers.sort()
    ordered = numbers[: np.searchsorted(numbers, np.uint64(LAST_KEY << 32))].view(WEIGHT)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered["key"][1:] != ordered["key"][:-1]
    firsts = np.flatnonzero(is_first)
    keys = ordered["key"][firsts]
    counts = np.diff(firsts, append=len(ordered))
    width = width_for(class_count)
    lengths = np.where(counts * FULL_FROM >= width, width, 2 * counts)
    starts = np.concatenate([[0], np.cumsum(lengths)])
    rows = np.zeros(starts[-1], np.int16)
    _fill_rows(ordered, counts, starts, width, rows)

    homes = int(SLOTS_A_KEY * len(keys)) + 1
    earlier = np.arange(len(keys))
    places = np.maximum.accumulate((keys.astype(np.int64) * homes >> 32) - earlier) + earlier
    end = max(places.max(initial=0) + 1, homes) + 1
    filled = np.empty(len(keys) + 1, SLOT)
    filled["key"] = np.append(keys, LAST_KEY)
    filled["start"] = starts
    slots = filled.repeat(np.diff(places, prepend=-1, append=end))
    return WeightTable(slots, rows, homes, width)


def check_table(head: Tensors, name: str, class_count: int) -> None:
    checked(head, f"{name}_shape", np.int64, (2,), least=1)
    checked(head, f"{name}_slots", np.uint32, most=LAST_KEY)
    checked(head, f"{name}_rows", np.int16, least=-(2**15))
    table = WeightTable.of(head, name)
    if not (
        table.width <= width_for(class_count)
        and table.homes + 2 <= len(table.slots)
        and table.slots["key"][-2] == LAST_KEY
        and _has_sound_rows(table)
    ):
        raise ValueError("its weights are out of range")


def add_scores(vectors: Vectors, table: WeightTable, scores: Array) -> None:
    """Add to (flows, at least the table's width)."""
    if len(table.rows):
        found = np.empty(np.diff(vectors.offsets).max(initial=0), np.int64)
        _add_scores(vectors, table, found, scores.reshape(-1), scores.shape[1])


def add_gains(vectors: Vectors, table: WeightTable, labels: Array, gains: Array) -> None:
    """Add to `gains` what each item of the vectors gives to its flow's class in `labels`."""
    if len(table.rows):
        _add_gains(vectors, table, labels.astype(np.int64), gains)


@entry
def _fill_rows(
    weights: Annotated[Array, WEIGHT], counts: Int64s, starts: Int64s, width: int, rows: Rows
) -> int:
    first = 0
    for number, count in enumerate(counts):
        row = rows[starts[number] : starts[number + 1]]
        for index in range(count):
            weight = weights[first + index]
            if len(row) == width:
                row[weight.label] = weight.value
            else:
                row[2 * index] = widen(weight.label) - 2**15  # to fit a signed number
                row[2 * index + 1] = weight.value
        first += count
    return 0


@kernel
def _label_at(row: Rows, pair: int) -> int:
    return widen(row[unsigned(2 * pair)]) + 2**15


@entry
def _has_sound_rows(table: WeightTable) -> int:
    for slot in range(len(table.slots) - 1):
        start = _start(table, slot)
        end = _start(table, slot + 1)
        if not start <= end <= len(table.rows):
            return 0
        if end - start != table.width:
            for pair in range((end - start) // 2):
                if _label_at(table.rows[start:end], pair) >= table.width:
                    return 0
    return 1


@kernel
def _home(table: WeightTable, key: int) -> int:
    return widen(key) * table.homes >> 32


@kernel
def _slot_of(table: WeightTable, key: int) -> int:
    """Return the first slot whose key is at least this one."""
    slot = _home(table, key)
    # Steps without a branch, which the processor could not predict, end most searches.
    for _ in range(3):
        slot += widen(table.slots[unsigned(slot)].key < key)
    while table.slots[unsigned(slot)].key < key:
        slot += 1
    return slot


@kernel
def _start(table: WeightTable, slot: int) -> int:
    return widen(table.slots[unsigned(slot)].start)


@entry
def _add_scores(
    vectors: Vectors, table: WeightTable, found: Int64s, scores: Floats, stride: int
) -> int:
    """`found` is room for the slots of one flow's tokens."""
    last = len(vectors.keys) - 1
    for flow in range(len(vectors.offsets) - 1):
        own = scores[flow * stride : (flow + 1) * stride]
        # First all searches, and then all rows: the processor overlaps their waits for memory.
        count = 0
        for at in range(vectors.offsets[flow], vectors.offsets[flow + 1]):
            coming = vectors.keys[unsigned(min(at + LOOK_AHEAD, last))]
            prefetch(table.slots[unsigned(_home(table, coming))])
            key = vectors.keys[unsigned(at)]
            slot = _slot_of(table, key)
            found[unsigned(count)] = slot << 32 | at
            count += widen(table.slots[unsigned(slot)].key == key)
        for match in found[:count]:
            value = vectors.values[unsigned(match & LAST_KEY)] / np.float32(WEIGHT_STEPS)
            slot = match >> 32
            row = table.rows[_start(table, slot) : _start(table, slot + 1)]
            if len(row) == table.width:
                for label in range(len(row)):
                    own[label] += value * np.float32(row[label])
            else:
                for pair in range(len(row) // 2):
                    weight = np.float32(row[unsigned(2 * pair + 1)])
                    own[unsigned(_label_at(row, pair))] += value * weight
    return 0


@entry
def _add_gains(vectors: Vectors, table: WeightTable, labels: Int64s, gains: Floats) -> int:
    last = len(vectors.keys) - 1
    for flow, label in enumerate(labels):
        for at in range(vectors.offsets[flow], vectors.offsets[flow + 1]):
            prefetch(table.slots[_home(table, vectors.keys[min(at + LOOK_AHEAD, last)])])
            slot = _slot_of(table, vectors.keys[at])
            if table.slots[slot].key == vectors.keys[at] and label < table.width:
                row = table.rows[_start(table, slot) : _start(table, slot + 1)]
                weight = _weight_in(row, table.width, label)
                gains[at] += vectors.values[at] * weight / WEIGHT_STEPS
    return 0


@kernel
def _weight_in(row: Rows, width: int, label: int) -> int:
    if len(row) == width:
        return widen(row[label])
    for pair in range(len(row) // 2):
        if _label_at(row, pair) == label:
            return widen(row[2 * pair + 1])
    return 0
