"""scikit-learn's decision trees as plain arrays, which a model can hold without pickle."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.checking import checked
from trafficfsl.models.data.flows import Tensors, offsets_of, spans

LEAF = -1  # in place of a feature


def arrays_of(tree: Any, classes: Array) -> Tensors:
    """Describe a tree with relative links, and with only the votes of its leaves that are not 0."""
    nodes = np.arange(tree.node_count)
    is_leaf = tree.children_left < 0
    leaves, voted = np.nonzero(tree.value[:, 0] * is_leaf[:, None])
    children = np.stack([tree.children_left, tree.children_right], axis=1)
    return {
        "feature": np.where(is_leaf, LEAF, tree.feature).astype(np.int8),
        "threshold": tree.threshold.copy(),
        "to_child": (children - nodes[:, None]).astype(np.int32),
        "vote_counts": np.bincount(leaves, minlength=len(nodes)),
        "vote_class": classes[voted].astype(np.int32),
        "vote_share": tree.value[leaves, 0, voted].astype(np.float32),
    }


def joined(trees: Sequence[Tensors]) -> Tensors:
    forest = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
    forest["roots"] = np.cumsum([0] + [len(tree["feature"]) for tree in trees[:-1]])
    forest["vote_offsets"] = offsets_of(forest.pop("vote_counts"))
    return forest


def check(forest: Tensors, feature_count: int, class_count: int) -> None:
    """Raise `ValueError` unless every walk down these arrays ends at a leaf with sound votes."""
    features = checked(forest, "feature", np.int8, least=LEAF, most=feature_count - 1)
    nodes = len(features)
    vote_count = len(checked(forest, "vote_class", np.int32, most=class_count - 1))
    checked(forest, "vote_share", np.float32, (vote_count,), most=1)
    checked(forest, "threshold", np.float64, (nodes,), least=-np.inf, most=np.inf)
    offsets = checked(forest, "vote_offsets", np.int64, (nodes + 1,), most=vote_count)
    if len(checked(forest, "roots", np.int64, most=nodes - 1)) == 0 or np.diff(offsets).min() < 0:
        raise ValueError("its trees are inconsistent")
    if forest["to_child"].shape != (nodes, 2) or forest["to_child"].dtype != np.int32:
        raise ValueError("to_child has the wrong shape or type")
    inner = np.flatnonzero(features != LEAF)
    steps = forest["to_child"][inner]
    if np.any(steps <= 0):
        raise ValueError("a tree has a loop")
    if np.any(inner[:, None] + steps >= nodes):
        raise ValueError("a tree has a branch to nowhere")


def votes(forest: Tensors, inputs: Array, class_count: int) -> Array:
    """Return (flows, classes): the mean of the trees' shares."""
    tree_count = len(forest["roots"])
    nodes = np.tile(forest["roots"], len(inputs))
    rows = np.arange(len(inputs)).repeat(tree_count)
    moving = np.arange(len(nodes))
    while len(moving := moving[forest["feature"][nodes[moving]] != LEAF]):
        at = nodes[moving]
        goes_right = inputs[rows[moving], forest["feature"][at]] > forest["threshold"][at]
        nodes[moving] += forest["to_child"][at, goes_right.astype(np.intp)]
    starts = forest["vote_offsets"][nodes]
    counts = forest["vote_offsets"][nodes + 1] - starts
    _, cast = spans(starts, counts)
    cells = rows.repeat(counts) * class_count + forest["vote_class"][cast]
    totals = np.bincount(cells, forest["vote_share"][cast], len(inputs) * class_count)
    return (totals.reshape(len(inputs), class_count) / tree_count).astype(np.float32)
