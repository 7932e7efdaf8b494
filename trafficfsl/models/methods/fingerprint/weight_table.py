"""A head's weights, by token key and class, and the scores that they give.

Most tokens speak for a few classes, and have a list of those. A common token has a full row
instead, with a weight for every class, which takes one vector operation for each 16 of them.
"""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int64s, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import add_scaled_shorts, prefetch
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.data.tensors import checked_tensor
from trafficfsl.models.methods.fingerprint.vectors import Vectors

# Sixteen numbers, one for each class of a block: a cache line, and one vector operation.
LANE_COUNT = 16
LANES = np.dtype([("lane", "f4", LANE_COUNT)])
Lanes = Annotated[Array, LANES]

WEIGHT = np.dtype([("value", "i2"), ("label", "u2"), ("key", "u4")])  # sorts as a 64-bit number
WEIGHT_STEPS = 2048  # of `value` in a weight of 1
LARGEST_WEIGHT = 2**15 - 1
FULL_FROM = 8  # a row is full if it has a weight for one class in this many
SLOTS_A_KEY = 1.5
LAST_KEY = 2**32 - 1
LOOK_AHEAD = 16
BLOCKS_A_LINE = 2  # of the cache
BLOCKS_FETCHED = 32  # of a row; the processor foresees the rest

# Keys rise with the slots, each at or after its home, and a free slot is a copy of the next. The
# last has LAST_KEY, which ends any search. A `place` below 0 is ~ the first block of a full row.
# Any other is that of a list, whose first pair has the number of the others as its label.
SLOT = np.dtype([("key", "u4"), ("place", "i4")])
PAIR = np.dtype([("value", "i2"), ("label", "u2")])
BLOCK = np.dtype([("values", "i2", LANE_COUNT)])


class WeightTable(NamedTuple):
    slots: Annotated[Array, SLOT]
    pairs: Annotated[Array, PAIR]
    blocks: Annotated[Array, BLOCK]
    homes: int  # the slots over which keys are spread
    blocks_a_row: int

    def tensors(self) -> Tensors:
        return {
            "weight_slots": self.slots.view(np.uint32),
            "weight_pairs": self.pairs.view(np.int16),
            "weight_blocks": self.blocks.view(np.int16),
            "weight_shape": np.array([self.homes, self.blocks_a_row], np.int64),
        }

    @staticmethod
    def of(head: Tensors) -> "WeightTable":
        return WeightTable(
            head["weight_slots"].view(SLOT),
            head["weight_pairs"].view(PAIR),
            head["weight_blocks"].view(BLOCK),
            *head["weight_shape"].tolist(),
        )

    @staticmethod
    def check(head: Tensors, class_count: int) -> None:
        checked_tensor(head, "weight_shape", np.int64, (2,), least=1)
        checked_tensor(head, "weight_slots", np.uint32, most=LAST_KEY)
        checked_tensor(head, "weight_pairs", np.int16, least=-LARGEST_WEIGHT - 1)
        checked_tensor(head, "weight_blocks", np.int16, least=-LARGEST_WEIGHT - 1)
        table = WeightTable.of(head)
        places = table.slots["place"]
        lists = places[places >= 0]
        labels = table.pairs["label"]
        if not (
            table.blocks_a_row <= _blocks_for(class_count)
            and table.homes <= len(table.slots)
            and table.slots["key"][-1] == LAST_KEY
            and np.all(~places[places < 0] <= len(table.blocks) - table.blocks_a_row)
            and np.all(lists < len(labels))
            and np.all(labels[lists] < len(labels) - lists)
            and np.all(labels < table.blocks_a_row * LANE_COUNT)
        ):
            raise ValueError("its weights are out of range")


class Found(NamedTuple):
    """One flow's tokens that have weights. A match is a place, above the item's index."""

    in_rows: Int64s
    in_lists: Int64s


def zero_lanes(count: int) -> Array:
    """Return records that each lie within one cache line."""
    memory = np.zeros((count + 1) * LANES.itemsize, np.uint8)
    start = -memory.ctypes.data % LANES.itemsize
    return memory[start : start + count * LANES.itemsize].view(LANES)


def weights_of(keys: Array, labels: Array, steps: Array) -> Array:
    weights = np.empty(len(keys), WEIGHT)
    weights["key"] = keys
    weights["label"] = labels
    weights["value"] = steps
    return weights


def table_of(weights: Sequence[Array], class_count: int) -> WeightTable:
    """Lay out arrays of WEIGHT."""
    numbers = np.concatenate([part.view(np.uint64) for part in weights])
    numbers.sort()
    ordered = numbers[: np.searchsorted(numbers, np.uint64(LAST_KEY << 32))].view(WEIGHT)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered["key"][1:] != ordered["key"][:-1]
    firsts = np.flatnonzero(is_first)
    counts = np.append(np.diff(firsts, append=len(ordered)), 0)  # LAST_KEY has an empty list
    keys = np.append(ordered["key"][firsts], np.uint32(LAST_KEY))

    blocks_a_row = _blocks_for(class_count)
    is_full = counts * FULL_FROM >= blocks_a_row * LANE_COUNT
    pair_counts = (counts + 1) * ~is_full
    list_places = np.cumsum(pair_counts) - pair_counts
    row_places = (np.cumsum(is_full) - 1) * blocks_a_row
    filled = np.empty(len(keys), SLOT)
    filled["key"] = keys
    filled["place"] = np.where(is_full, ~row_places, list_places)

    homes = int(SLOTS_A_KEY * len(keys))
    earlier = np.arange(len(keys))
    slots = np.maximum.accumulate((keys.astype(np.int64) * homes >> 32) - earlier) + earlier
    table = WeightTable(
        slots=filled.repeat(np.diff(slots, prepend=-1)),
        pairs=np.zeros(pair_counts.sum(), PAIR),
        blocks=np.zeros(np.count_nonzero(is_full) * blocks_a_row, BLOCK),
        homes=homes,
        blocks_a_row=blocks_a_row,
    )
    _fill(ordered, counts, filled, table)
    return table


def scores_of(vectors: Vectors, table: WeightTable, class_count: int) -> Array:
    """Return (flows, classes)."""
    count = len(vectors.offsets) - 1
    stride = _blocks_for(class_count)
    scores = zero_lanes(count * stride)
    longest = np.diff(vectors.offsets).max(initial=0)
    found = Found(*np.empty((2, longest + 1), np.int64))
    _add_scores(vectors, table, found, scores, scores.view(np.float32), stride)
    return scores.view(np.float32).reshape(count, stride * LANE_COUNT)[:, :class_count]


def gains_of(vectors: Vectors, table: WeightTable, labels: Array) -> Array:
    """Return what each item of the vectors gives to its flow's class in `labels`."""
    steps = np.zeros(len(vectors.keys), np.float32)
    _find_weights(vectors, table, labels.astype(np.int64), steps)
    return np.asarray(vectors.values * steps / WEIGHT_STEPS)


def _blocks_for(class_count: int) -> int:
    return -(-class_count // LANE_COUNT)


@entry
def _fill(
    weights: Annotated[Array, WEIGHT],
    counts: Int64s,
    filled: Annotated[Array, SLOT],
    table: WeightTable,
) -> int:
    first = 0
    for number, count in enumerate(counts):
        place = widen(filled[number].place)
        if place >= 0:
            table.pairs[place].label = count
        for index in range(count):
            weight = weights[first + index]
            label = widen(weight.label)
            if place >= 0:
                table.pairs[place + 1 + index].label = label
                table.pairs[place + 1 + index].value = weight.value
            else:
                block = table.blocks[~place + label // LANE_COUNT]
                block["values"][label % LANE_COUNT] = weight.value
        first += count
    return 0


@kernel
def _end_of_list(table: WeightTable, place: int) -> int:
    return place + 1 + widen(table.pairs[unsigned(place)].label)


@kernel
def _place_of(match: int) -> int:
    return match >> 32


@kernel
def _value_of(match: int, vectors: Vectors) -> float:
    """Return the matched item's value, divided for weights that are in steps."""
    value: float = vectors.values[unsigned(match & LAST_KEY)] * np.float32(1 / WEIGHT_STEPS)
    return value


@kernel
def _slot_of(table: WeightTable, vectors: Vectors, at: int) -> int:
    """Return the first slot whose key is at least that of the item `at`."""
    coming = vectors.keys[unsigned(min(at + LOOK_AHEAD, len(vectors.keys) - 1))]
    prefetch(table.slots[unsigned(widen(coming) * table.homes >> 32)])
    key = vectors.keys[unsigned(at)]
    slot = widen(key) * table.homes >> 32
    # Steps without a branch, which the processor could not predict, end most searches.
    for _ in range(3):
        slot += widen(table.slots[unsigned(slot)].key < key)
    while table.slots[unsigned(slot)].key < key:
        slot += 1
    return slot


@kernel
def _find(table: WeightTable, vectors: Vectors, flow: int, found: Found) -> tuple[int, int]:
    """Sort a flow's tokens into those with full rows and those with lists, and count them."""
    rows = 0
    lists = 0
    for at in range(vectors.offsets[flow], vectors.offsets[flow + 1]):
        slot = table.slots[unsigned(_slot_of(table, vectors, at))]
        place = widen(slot.place)
        has_weights = widen(slot.key == vectors.keys[unsigned(at)])
        found.in_rows[unsigned(rows)] = ~place << 32 | at
        found.in_lists[unsigned(lists)] = place << 32 | at
        rows += has_weights * widen(place < 0)
        lists += has_weights * widen(place >= 0)
    for match in found.in_lists[:lists]:
        prefetch(table.pairs[unsigned(_place_of(match))])
    return rows, lists


@entry
def _add_scores(
    vectors: Vectors, table: WeightTable, found: Found, lanes: Lanes, scores: Floats, stride: int
) -> int:
    """`lanes` and `scores` are one array. A flow has `stride` of the first."""
    for flow in range(len(vectors.offsets) - 1):
        rows, lists = _find(table, vectors, flow, found)
        for match in found.in_rows[:rows]:
            for block in range(0, min(table.blocks_a_row, BLOCKS_FETCHED), BLOCKS_A_LINE):
                prefetch(table.blocks[unsigned(_place_of(match) + block)])
        for match in found.in_rows[:rows]:
            value = _value_of(match, vectors)
            for block in range(table.blocks_a_row):
                weights = table.blocks[unsigned(_place_of(match) + block)]
                add_scaled_shorts(weights, value, lanes[unsigned(flow * stride + block)])
        own = scores[flow * stride * LANE_COUNT :]
        for match in found.in_lists[:lists]:
            value = _value_of(match, vectors)
            place = _place_of(match)
            for pair in table.pairs[place + 1 : _end_of_list(table, place)]:
                own[pair.label] += value * np.float32(pair.value)
    return 0


@entry
def _find_weights(vectors: Vectors, table: WeightTable, labels: Int64s, steps: Floats) -> int:
    for flow, label in enumerate(labels):
        for at in range(vectors.offsets[flow], vectors.offsets[flow + 1]):
            slot = table.slots[unsigned(_slot_of(table, vectors, at))]
            place = widen(slot.place)
            if slot.key != vectors.keys[at] or label >= table.blocks_a_row * LANE_COUNT:
                continue
            if place < 0:
                steps[at] = table.blocks[~place + label // LANE_COUNT]["values"][label % LANE_COUNT]
                continue
            for pair in table.pairs[place + 1 : _end_of_list(table, place)]:
                steps[at] += widen(pair.value) * widen(pair.label == label)
    return 0
