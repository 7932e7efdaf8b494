"""Fits the head: for each class, least squares towards 1 for its flows and 0 for the others.

Scores beyond those targets cost nothing (a squared hinge). With a few flows that is kernel ridge
regression; with many it keeps the weights sparse. It is solved by dual coordinate descent (Hsieh
et al., ICML 2008), whose time and memory are linear in the flows.

A token that gets no weight is treated as its row's own, which is the same as more ridge there.
"""

from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, Int64s, entry, kernel, unsigned, widen
from trafficfsl.kernels.memory import add_scaled, clear_record, prefetch
from trafficfsl.models.methods.fingerprint.columns import (
    VALUE_BITS,
    VALUES,
    Columns,
    Items,
    VectorsOf,
    Vocabulary,
    vocabulary_of,
)
from trafficfsl.models.methods.fingerprint.weight_table import (
    LANE_COUNT,
    LARGEST_WEIGHT,
    WEIGHT_STEPS,
    Lanes,
    WeightTable,
    table_of,
    weights_of,
    zero_lanes,
)
from trafficfsl.models.tokens.hashing import key_of
from trafficfsl.threads import in_threads

SUMS = 4  # a score is added up in as many parts, so that no addition waits for the last
ITEMS_A_LINE = 16
PLACE = np.dtype([("number", "i4")])  # a record, so that it can be prefetched
NO_CLASS = -1  # the label of background

# A block has weights for the tokens of a sample of all flows, for those that recur in the
# background or in its own flows, and for those of its small classes.
SAMPLED_FLOWS = 2000
SMALL_CLASS = 200
LEAST_WEIGHTS = 2_500_000
WEIGHTS_A_FLOW = 20

TOLERANCE = 0.002  # in scores
# A round is one pass over all rows, and some over those that have not settled.
PARTIAL_PASSES = 3
EARLY_OTHERS = 2  # for each of a block's own rows, in a first round on a sample
WORK = 2e8  # items times blocks times rounds
LEAST_ROUNDS = 1
MOST_ROUNDS = 200


class Problem(NamedTuple):
    """What to fit. Each vector has length 1."""

    vectors_of: VectorsOf
    labels: Array
    ridges: Array  # the ridge over the row's weight


class ClassBlock(NamedTuple):
    offsets: Int64s
    items: Items
    labels: Int32s  # as lanes; those of other blocks' classes are outside them
    ridges: Floats
    places: Annotated[Array, PLACE]  # each column's in `weights`, or 0 for none
    duals: Lanes
    weights: Lanes


class WeightedItems(NamedTuple):
    """One row's items that have a weight."""

    places: Int32s
    values: Floats
    sums: Lanes


def solve(rows: Problem, class_count: int) -> WeightTable:
    """The solution depends on the order of the rows, but not on the numbers of their classes."""
    labels, firsts = np.unique(rows.labels[rows.labels != NO_CLASS], return_index=True)
    labels = labels[np.argsort(firsts)]
    lanes = np.full(class_count + 1, NO_CLASS)
    lanes[labels] = np.arange(len(labels))
    # In two steps, so that the matrix is freed before the table is laid out.
    weights = _weights_by_block(rows._replace(labels=lanes[rows.labels]), len(labels))
    for part in weights:
        part["label"] = labels[part["label"]]
    return table_of(weights, class_count)


def _weights_by_block(rows: Problem, class_count: int) -> list[Array]:
    firsts = range(0, class_count, LANE_COUNT)
    vocabularies = _vocabularies(rows, firsts)
    columns = Columns(vocabularies[:1] if vocabularies[0] is vocabularies[-1] else vocabularies)
    matrix = columns.matrix(rows.vectors_of, len(rows.labels))
    work = max(len(matrix.items) * len(firsts), 1)
    rounds = int(np.clip(WORK / work, LEAST_ROUNDS, MOST_ROUNDS))
    most_a_class = max(LEAST_WEIGHTS, WEIGHTS_A_FLOW * len(rows.labels)) // class_count

    def solve_block(first: int) -> Array:
        width = min(LANE_COUNT, class_count - first)
        places, vocabulary = columns.places_of(vocabularies[first // LANE_COUNT])
        block = ClassBlock(
            *matrix,
            labels=(rows.labels - first).astype(np.int32),
            ridges=rows.ridges.astype(np.float32),
            places=places.view(PLACE),
            duals=zero_lanes(len(rows.labels)),
            weights=zero_lanes(len(vocabulary.keys) + 1),
        )
        _descend(block, rounds)
        return _strongest(
            block.weights["lane"][1:, :width], vocabulary, first, most_a_class * width
        )

    return in_threads(solve_block, firsts)


def _vocabularies(rows: Problem, firsts: range) -> list[Vocabulary]:
    labels = rows.labels
    is_enrolled = labels != NO_CLASS
    enrolled = np.flatnonzero(is_enrolled)
    sampled = enrolled[:: -(-len(enrolled) // SAMPLED_FLOWS)]
    shared = np.append(sampled, np.flatnonzero(~is_enrolled))
    common = vocabulary_of(rows.vectors_of, shared, is_enrolled)
    if len(sampled) == len(enrolled):
        return [common] * len(firsts)
    is_small = np.bincount(labels[is_enrolled])[labels] <= SMALL_CLASS

    def of_block(first: int) -> Vocabulary:
        own = np.flatnonzero((labels >= first) & (labels < first + LANE_COUNT))
        return vocabulary_of(rows.vectors_of, own, is_small).including(common)

    return in_threads(of_block, firsts)


def _descend(block: ClassBlock, rounds: int) -> None:
    longest = np.diff(block.offsets).max()
    scratch = WeightedItems(
        np.empty(longest + SUMS, np.int32),
        np.empty(longest + SUMS, np.float32),
        zero_lanes(SUMS),
    )
    # Most rows of other classes have no say once a few like them have had theirs.
    is_own = (block.labels >= 0) & (block.labels < LANE_COUNT)
    draws = np.random.default_rng(0).random(len(is_own))
    _run_rounds(block, np.flatnonzero(is_own | (draws < EARLY_OTHERS * is_own.mean())), 1, scratch)
    _run_rounds(block, np.arange(len(block.labels)), rounds, scratch)


@entry
def _run_rounds(block: ClassBlock, rows: Int64s, rounds: int, scratch: WeightedItems) -> int:
    """Stop early when a pass over all of the rows moves none."""
    count = 0
    for number in range(rounds * (1 + PARTIAL_PASSES)):
        is_full = number % (1 + PARTIAL_PASSES) == 0
        if is_full:
            count = len(rows)
        _shuffle(rows[:count], number)
        count = _one_pass(block, rows[:count], scratch)
        if is_full and count == 0:
            break
    return 0


@kernel
def _shuffle(rows: Int64s, seed: int) -> None:
    for last in range(1, len(rows)):
        _swap(rows, last, key_of(0, seed, last) % (last + 1))


@kernel
def _swap(rows: Int64s, first: int, second: int) -> None:
    rows[first], rows[second] = rows[second], rows[first]


@kernel
def _one_pass(block: ClassBlock, order: Int64s, scratch: WeightedItems) -> int:
    """Visit the rows in `order`. Move those that had not settled to its front, and count them."""
    unsettled = 0
    for index, row in enumerate(order):
        # Rows come in random order, which the processor cannot foresee. Fetching saves a third.
        _fetch_items(block, order[min(index + 2, len(order) - 1)])
        _fetch_places(block, order[min(index + 1, len(order) - 1)])
        count, squares = _gather(block, row, scratch)
        _score(block, row, count, scratch)
        steps = scratch.sums[0]
        if _step(block, row, squares, steps.lane):
            for at in range(count):
                add_scaled(steps, scratch.values[at], block.weights[unsigned(scratch.places[at])])
            _swap(order, unsettled, index)
            unsettled += 1
    return unsettled


@kernel
def _fetch_items(block: ClassBlock, row: int) -> None:
    prefetch(block.duals[row])
    for at in range(block.offsets[row], block.offsets[row + 1], ITEMS_A_LINE):
        prefetch(block.items[unsigned(at)])


@kernel
def _fetch_places(block: ClassBlock, row: int) -> None:
    for item in block.items[block.offsets[row] : block.offsets[row + 1]]:
        prefetch(block.places[unsigned(widen(item.packed) >> VALUE_BITS)])


@kernel
def _gather(block: ClassBlock, row: int, scratch: WeightedItems) -> tuple[int, float]:
    """List the row's items that have a weight. Return their count, and their squared length."""
    items = block.items[block.offsets[row] : block.offsets[row + 1]]
    # Two loops, so that no look-up waits for the one before it to be counted.
    for index in range(len(items)):
        column = widen(items[index].packed) >> VALUE_BITS
        scratch.places[index] = block.places[unsigned(column)].number
    count = 0
    squares = np.float32(0)
    for index in range(len(items)):
        place = scratch.places[index]
        value = VALUES[unsigned(widen(items[index].packed) & (len(VALUES) - 1))]
        prefetch(block.weights[unsigned(place)])
        scratch.places[unsigned(count)] = place
        scratch.values[unsigned(count)] = value
        squares += value * value * np.float32(place != 0)
        count += widen(place != 0)
    for index in range(count, count + SUMS):
        scratch.places[index] = 0
        scratch.values[index] = 0
    return count, float(squares)


@kernel
def _score(block: ClassBlock, row: int, count: int, scratch: WeightedItems) -> None:
    """Leave the row's scores in the first of the sums."""
    for part in range(SUMS):
        clear_record(scratch.sums[part])
    for first in range(0, count, SUMS):
        for part in range(SUMS):
            weights = block.weights[unsigned(scratch.places[unsigned(first + part)])]
            add_scaled(weights, scratch.values[unsigned(first + part)], scratch.sums[part])
    for part in range(1, SUMS):
        add_scaled(scratch.sums[part], 1.0, scratch.sums[0])


@kernel
def _step(block: ClassBlock, row: int, squares: float, scores: Floats) -> bool:
    """Turn `scores` into the best steps of the row's duals. Take them, unless it has settled."""
    ridge = np.float32(block.ridges[row] + max(1 - squares, 0))
    curvature = np.float32(squares + ridge)
    duals = block.duals[row].lane
    largest = np.float32(0)
    for lane in range(LANE_COUNT):
        is_own = block.labels[row] == lane
        slope = np.float32(is_own) - scores[lane] - ridge * duals[lane]
        step = slope / curvature
        # A dual keeps its sign: that is what makes scores beyond the target free.
        scores[lane] = max(step, -duals[lane]) if is_own else min(step, -duals[lane])
        largest = max(largest, abs(scores[lane]))
    if largest * curvature <= TOLERANCE:
        return False
    for lane in range(LANE_COUNT):
        duals[lane] += scores[lane]
    return True


def _strongest(weights: Array, vocabulary: Vocabulary, first: int, most: int) -> Array:
    """Keep the weights that do most: the large ones of tokens that come up often."""
    steps = (weights * WEIGHT_STEPS).round().clip(-LARGEST_WEIGHT, LARGEST_WEIGHT).astype(np.int16)
    effects = np.abs(steps) * np.sqrt(vocabulary.uses)[:, None]
    floor = 0.0
    if np.count_nonzero(effects) > most:
        sample = effects[:: len(effects) // 100_000 + 1]
        floor = np.quantile(sample, 1 - most / effects.size)
    tokens, lanes = np.nonzero(effects > floor)
    return weights_of(vocabulary.keys[tokens], first + lanes, steps[tokens, lanes])
