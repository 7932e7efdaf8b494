"""Two forests as baselines. scikit-learn grows them, and plain arrays hold them without pickle."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner, Scores
from trafficfsl.models.data import scaling
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors, offsets_of, spans
from trafficfsl.models.data.packet_matrix import matrix_requirements, matrix_shape, packet_matrix
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.data.tensors import checked_tensor
from trafficfsl.models.options import Options, check_count

TREES = 100
TIE_BREAK = 5e-6  # a share of the votes
THREADED_FROM = 1000  # flows; below this, threads cost more than they save
FLOWS_AT_ONCE = 4096
VALUES_AT_ONCE = 30_000_000
LEAF = -1  # in place of a feature


@dataclass(frozen=True)
class TreeOptions(Options):
    max_depth: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("max_depth", self.max_depth)


@dataclass(frozen=True)
class ForestOptions(TreeOptions):
    tcp_windows: bool = False


class Trees(Learner):
    """Trees on what `embed` gives. They take no notice of background."""

    options_type = TreeOptions
    options: TreeOptions

    @property
    @abstractmethod
    def input_width(self) -> int:
        pass

    @abstractmethod
    def classifier_type(self) -> Any:
        """Import scikit-learn only here: it takes a second, and predicting does without."""

    def fit_head(self, examples: Examples) -> Tensors:
        examples, numbers = examples.renumbered()  # which decides between equal splits
        inputs = self.embed(examples.flows)
        random = np.random.RandomState(self.options.seed)
        weights = None if np.all(examples.weights == 1) else examples.weights
        # scikit-learn keeps a number for every class at every node, so few trees fit in memory.
        at_once = max(VALUES_AT_ONCE // (len(examples) * examples.class_count), 2)
        grown: list[Tensors] = []
        while len(grown) < TREES:
            forest = self.classifier_type()(
                min(at_once, TREES - len(grown)),
                max_depth=self.options.max_depth,
                random_state=random,
                n_jobs=-1 if len(examples) >= THREADED_FROM else None,
            )
            with warnings.catch_warnings():  # its threads race to reset the process's filters
                forest.fit(inputs, examples.labels, weights)
            classes = numbers.argsort()[forest.classes_]
            grown += [arrays_of(tree.tree_, classes) for tree in forest.estimators_]
        return joined(grown)

    def check_head(self, head: Tensors, class_count: int) -> None:
        check(head, self.input_width, class_count)

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        inputs = self.embed(flows)
        parts = np.split(inputs, range(FLOWS_AT_ONCE, len(inputs), FLOWS_AT_ONCE))
        shares = np.concatenate([votes(head, part, class_count) for part in parts])
        # A tie goes to the class with more leaves, and not to the one that was enrolled first.
        ranks = np.bincount(head["vote_class"], minlength=class_count).argsort().argsort()
        return Scores(np.log(shares + 1 / TREES + TIE_BREAK * ranks / class_count))


class Forest(Trees):
    """A random forest on the first packets, as in the second paper."""

    options_type = ForestOptions
    options: ForestOptions

    def requirements(self) -> InputRequirements:
        return matrix_requirements(self.options.tcp_windows, self.settings)

    @property
    def input_width(self) -> int:
        packets, channels = matrix_shape(self.reader.reads)
        return packets * channels

    def embed(self, flows: Flows) -> Array:
        matrix = packet_matrix(flows, *matrix_shape(self.reader.reads))
        return matrix.reshape(len(flows), self.input_width)

    def classifier_type(self) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        return RandomForestClassifier


class StatisticsForest(Trees):
    """Extra trees on the four views. They draw thresholds evenly, so the views are logarithms."""

    @property
    def input_width(self) -> int:
        return scaling.FEATURE_COUNT

    def embed(self, flows: Flows) -> Array:
        return scaling.compressed(self.reader.views(flows)).reshape(len(flows), self.input_width)

    def classifier_type(self) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier

        return ExtraTreesClassifier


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
    features = checked_tensor(forest, "feature", np.int8, least=LEAF, most=feature_count - 1)
    nodes = len(features)
    vote_count = len(checked_tensor(forest, "vote_class", np.int32, most=class_count - 1))
    checked_tensor(forest, "vote_share", np.float32, (vote_count,), most=1)
    checked_tensor(forest, "threshold", np.float64, (nodes,), least=-np.inf, most=np.inf)
    offsets = checked_tensor(forest, "vote_offsets", np.int64, (nodes + 1,), most=vote_count)
    if (
        len(checked_tensor(forest, "roots", np.int64, most=nodes - 1)) == 0
        or np.diff(offsets).min() < 0
    ):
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
