"""A random forest on the first packets. scikit-learn grows it; plain arrays keep and run it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors, spans
from trafficfsl.models.data.packet_matrix import matrix_requirements, matrix_shape, packet_matrix
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.data.scores import Scores
from trafficfsl.models.options import Options, check_count

TREES = 100
THREADED_FROM = 1000  # flows; below this, threads cost more than they save
FLOWS_AT_ONCE, VALUES_AT_ONCE = 4096, 30_000_000


@dataclass(frozen=True)
class ForestOptions(Options):
    tcp_windows: bool = False
    max_depth: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_depth", self.max_depth)


class Forest(Learner):
    options_type = ForestOptions
    options: ForestOptions

    def requirements(self) -> InputRequirements:
        return matrix_requirements(self.options.tcp_windows, self.settings)

    def embed(self, flows: Flows) -> Array:
        packets, channels = matrix_shape(self.reader.reads)
        return packet_matrix(flows, packets, channels).reshape(len(flows), packets * channels)

    def fit_head(self, examples: Examples) -> Tensors:
        from sklearn.ensemble import RandomForestClassifier

        inputs, trees = self.embed(examples.flows), list[Tensors]()
        random = np.random.RandomState(self.options.seed)
        # scikit-learn keeps a number for every class at every node, so few trees fit in memory.
        at_once = max(VALUES_AT_ONCE // (len(examples) * examples.class_count), 2)
        while len(trees) < TREES:
            forest = RandomForestClassifier(
                min(at_once, TREES - len(trees)),
                max_depth=self.options.max_depth,
                random_state=random,
                n_jobs=-1 if len(examples) >= THREADED_FROM else None,
            ).fit(inputs, examples.labels)
            trees += [_arrays(tree.tree_, forest.classes_) for tree in forest.estimators_]
        head = {name: np.concatenate([tree[name] for tree in trees]) for name in trees[0]}
        head["roots"] = np.cumsum([0] + [len(tree["feature"]) for tree in trees[:-1]])
        head["vote_offsets"] = np.concatenate([[0], np.cumsum(head.pop("vote_counts"))])
        return head

    def check_head(self, head: Tensors, class_count: int) -> None:
        if np.any(head["to_child"][head["feature"] >= 0] <= 0):
            raise ValueError("a tree has a loop")

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        inputs = self.embed(flows)
        parts = np.split(inputs, range(FLOWS_AT_ONCE, len(inputs), FLOWS_AT_ONCE))
        votes = np.concatenate([_votes(head, part, class_count) for part in parts])
        return Scores(_logits(votes))


def _logits(votes: Array) -> Array:
    return np.log(votes + 1 / TREES)


def _arrays(tree: Any, classes: Array) -> Tensors:
    """Describe a tree with relative links, and with only the votes of its leaves that are not 0."""
    nodes, is_leaf = np.arange(tree.node_count), tree.children_left < 0
    leaves, voted = np.nonzero(tree.value[:, 0] * is_leaf[:, None])
    children = np.stack([tree.children_left, tree.children_right], axis=1)
    return {
        "feature": np.where(is_leaf, -1, tree.feature).astype(np.int8),
        "threshold": tree.threshold.copy(),
        "to_child": (children - nodes[:, None]).astype(np.int32),
        "vote_counts": np.bincount(leaves, minlength=len(nodes)),
        "vote_class": classes[voted].astype(np.int32),
        "vote_share": tree.value[leaves, 0, voted].astype(np.float32),
    }


def _votes(head: Tensors, inputs: Array, class_count: int) -> Array:
    trees = len(head["roots"])
    nodes, rows = np.tile(head["roots"], len(inputs)), np.arange(len(inputs)).repeat(trees)
    moving = np.arange(len(nodes))
    while len(moving := moving[head["feature"][nodes[moving]] >= 0]):
        at = nodes[moving]
        goes_right = inputs[rows[moving], head["feature"][at]] > head["threshold"][at]
        nodes[moving] += head["to_child"][at, goes_right.astype(np.intp)]
    starts = head["vote_offsets"][nodes]
    counts = head["vote_offsets"][nodes + 1] - starts
    votes = spans(starts, counts)[1]
    cells = rows.repeat(counts) * class_count + head["vote_class"][votes]
    totals = np.bincount(cells, head["vote_share"][votes], len(inputs) * class_count)
    return (totals.reshape(len(inputs), class_count) / trees).astype(np.float32)
