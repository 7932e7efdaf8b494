"""Two forests as baselines. scikit-learn grows them; `trees` keeps and runs them."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data import scaling
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.packet_matrix import matrix_requirements, matrix_shape, packet_matrix
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.data.scores import Scores
from trafficfsl.models.methods import trees
from trafficfsl.models.options import Options, check_count

TREES = 100
THREADED_FROM = 1000  # flows; below this, threads cost more than they save
FLOWS_AT_ONCE = 4096
VALUES_AT_ONCE = 30_000_000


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
            grown += [trees.arrays_of(tree.tree_, forest.classes_) for tree in forest.estimators_]
        return trees.joined(grown)

    def check_head(self, head: Tensors, class_count: int) -> None:
        trees.check(head, self.input_width, class_count)

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        inputs = self.embed(flows)
        parts = np.split(inputs, range(FLOWS_AT_ONCE, len(inputs), FLOWS_AT_ONCE))
        votes = np.concatenate([trees.votes(head, part, class_count) for part in parts])
        return Scores(np.log(votes + 1 / TREES))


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
