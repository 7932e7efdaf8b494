"""Fits the head: for each class, least squares towards 1 for its flows and 0 for the others.

Scores beyond those targets cost nothing (a squared hinge). With a few flows that is kernel ridge
regression; with many it keeps the weights sparse. It is solved by dual coordinate descent (Hsieh
et al., ICML 2008), whose time and memory are linear in the flows.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.kernels import Array, Floats, Int32s, Int64s, entry
from trafficfsl.kernels.memory import add_scaled, prefetch
from trafficfsl.models.methods.fingerprint.vectors import Keys, Vectors
from trafficfsl.models.methods.fingerprint.weight_table import WEIGHT, WEIGHT_STEPS, sorted_weights
from trafficfsl.threads import usable_cores

BLOCK = 16  # classes solved together: one cache line for each token
LANES = np.dtype([("lane", "f4", BLOCK)])
Lanes = Annotated[Array, LANES]
FEW_FLOWS = 2000
PASSES_WHEN_FEW, PASSES_WHEN_MANY, TOLERANCE = 30, 8, 0.003
MANY_CLASSES, FULL_PASSES = 64, (0, 2, 5)
SMALL_CLASS = 200  # flows; in a larger class, a token seen once is not worth a weight
LEAST_WEIGHTS, WEIGHTS_A_FLOW = 2_500_000, 20
LOOK_AHEAD = 8


class Problem(NamedTuple):
    offsets: Int64s
    columns: Int32s  # column 0 stands for every token that gets no weight
    values: Floats
    labels: Int32s
    ridge: Floats  # one value


def solve(
    vectors: Vectors, labels: Array, class_count: int, ridge: float, given: Array | None = None
) -> Array:
    """Return the weights. With `given`, (flows, classes), they are to be added to those scores."""
    is_few = len(labels) <= FEW_FLOWS
    is_kept = is_few | (np.bincount(labels)[labels] <= SMALL_CLASS)
    keys, columns, uses = _vocabulary(vectors, is_kept)
    problem = Problem(
        vectors.offsets,
        columns,
        vectors.values,
        labels.astype(np.int32),
        np.array([ridge], np.float32),
    )
    blocks = range(0, class_count, BLOCK)
    most = max(LEAST_WEIGHTS, WEIGHTS_A_FLOW * len(labels)) // class_count

    def solve_block(first: int) -> Array:
        width = min(BLOCK, class_count - first)
        weights, duals, start = (
            np.zeros(len(keys), LANES),
            np.zeros(len(labels), LANES),
            np.zeros(len(labels), LANES),
        )
        if given is not None:
            start["lane"][:, :width] = given[:, first : first + width]
        random = np.random.default_rng(first)
        for number in range(PASSES_WHEN_FEW if is_few else PASSES_WHEN_MANY):
            order = random.permutation(len(labels))
            if not is_few and class_count > MANY_CLASSES and number not in FULL_PASSES:
                # Most flows are nothing like this block's classes, and have no say in them.
                order = order[duals["lane"][order].any(axis=1)]
            if not _descend(problem, order, first, start, duals, weights):
                break
        return _strongest(weights["lane"][:, :width], keys, uses, first, most * width)

    if is_few:
        return sorted_weights(list(map(solve_block, blocks)))
    with ThreadPoolExecutor(usable_cores()) as pool:
        return sorted_weights(list(pool.map(solve_block, blocks)))


def _vocabulary(vectors: Vectors, is_kept: Array) -> tuple[Array, Array, Array]:
    """Number the keys that recur or are in a kept flow. Also return how much each matters."""
    keys, uses = np.unique(vectors.keys, return_counts=True)
    slots = np.zeros(4 << int(np.log2(len(keys) + 1)), np.int32)
    columns = np.empty(len(vectors.keys), np.int32)
    _look_up(keys, slots, vectors.keys, columns)
    importance = np.sqrt(uses, dtype=np.float32) * (uses > 1)
    importance[columns[is_kept.repeat(np.diff(vectors.offsets))]] += 2
    has_weight = importance > 0
    renumbered = (np.cumsum(has_weight) * has_weight).astype(np.int32)
    for part in np.array_split(columns, len(columns) // 2**22 + 1):
        part[:] = renumbered[part]
    return np.insert(keys[has_weight], 0, 0), columns, np.insert(importance[has_weight], 0, 0)


@entry
def _look_up(distinct: Keys, slots: Int32s, keys: Keys, columns: Int32s) -> int:
    mask = len(slots) - 1
    for index, key in enumerate(distinct):
        slot = key & mask
        while slots[slot]:
            slot = (slot + 1) & mask
        slots[slot] = index + 1
    for index, key in enumerate(keys):
        slot = key & mask
        while distinct[slots[slot] - 1] != key:
            slot = (slot + 1) & mask
        columns[index] = slots[slot] - 1
    return 0


@entry
def _descend(
    problem: Problem, order: Int64s, first: int, start: Lanes, duals: Lanes, weights: Lanes
) -> int:
    """Make one pass, and return the number of flows whose step was past the tolerance."""
    ridge, unsettled, steps = problem.ridge[0], 0, weights[0].lane
    for flow in order:
        begin, end = problem.offsets[flow], problem.offsets[flow + 1]
        for lane in range(BLOCK):  # the row of column 0 serves as room to add up in
            steps[lane] = start[flow].lane[lane]
        for at in range(begin, end):
            prefetch(weights[problem.columns[min(at + LOOK_AHEAD, end - 1)]])
            if problem.columns[at]:
                add_scaled(weights[problem.columns[at]], problem.values[at], weights[0])
        largest = 0.0
        for lane in range(BLOCK):
            is_own, dual = problem.labels[flow] == first + lane, duals[flow].lane[lane]
            moved = dual + (is_own - steps[lane] - ridge * dual) / (1 + ridge)
            duals[flow].lane[lane] = max(moved, 0.0) if is_own else min(moved, 0.0)
            steps[lane] = duals[flow].lane[lane] - dual
            largest = max(largest, abs(steps[lane]))
        unsettled += largest > TOLERANCE
        for at in range(begin, end if largest > 0 else begin):
            if problem.columns[at]:
                add_scaled(weights[0], problem.values[at], weights[problem.columns[at]])
    return unsettled


def _strongest(weights: Array, keys: Array, importance: Array, first: int, most: int) -> Array:
    """Keep the weights that do most: the large ones of tokens that come up often."""
    effect = np.abs(weights) * importance[:, None]
    sample = effect[:: len(effect) // 100_000 + 1]
    floor = np.quantile(sample, 1 - most / effect.size) if np.count_nonzero(effect) > most else 0
    tokens, classes = np.nonzero(effect > floor)
    kept = np.empty(len(tokens), WEIGHT)
    kept["key"], kept["label"] = keys[tokens], first + classes
    kept["value"] = (weights[tokens, classes] * WEIGHT_STEPS).round().clip(-32767, 32767)
    return kept
