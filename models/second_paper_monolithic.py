"""The second paper's table IV: forests and CNNs that are trained on the classes they must name."""

import itertools
from typing import Any

import numpy as np
import polars as pl
from recipe import of_classes, place_in_class
from second_paper_data import FOLDS, WAYS, Accuracy, DataSet

from trafficfsl.evaluation.metrics import margin
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.neural.matching import without_index
from trafficfsl.models.methods.registry import new_learner

PAPER_REPEATS = 10
PAPER_DRAWS = 300  # of four rare classes
SHORT_DRAWS = 5
NORMAL_QUANTILE = 1.96


def forest_size(head: Tensors) -> str:
    trees = np.arange(len(head["roots"]))
    depths = np.zeros(len(trees))
    nodes = head["roots"]
    while len(nodes):
        splits = head["feature"][nodes] >= 0
        depths[np.unique(trees[splits])] += 1
        nodes = (nodes[splits, None] + head["to_child"][nodes[splits]]).ravel()
        trees = trees[splits].repeat(2)
    return f"{len(head['feature']):,} nodes, depth {depths.mean():.0f}"


def network_size(head: Tensors) -> str:
    def parameters(prefix: str) -> int:
        learned = [name for name in head if name.endswith(("weight", "bias"))]
        return sum(head[name].size for name in learned if name.startswith(prefix))

    return f"{parameters('0.'):,} + {parameters('1.'):,} parameters"


class MonolithicStudy:
    def __init__(self, data: DataSet, method: str, option: dict[str, Any]) -> None:
        self.data = data
        self.method = method
        self.option = option
        self.name = f"{method} {data.name} {option}"

    def _run(self, classes: list[str], seed: int, fold: int) -> dict[str, Any]:
        """Train on four fifths of these classes' flows, and tally the others by class."""
        frame = of_classes(self.data.flows, classes)
        is_held = frame.select(place_in_class(seed) % FOLDS == fold).to_series().to_numpy()
        options = self.data.options(self.method, seed=seed, **self.option)
        learner = new_learner(self.method, options, common_settings(frame))
        names, examples = examples_of(frame, learner.reader)
        head = learner.fit_head(examples.take(~is_held))
        asked = examples.take(is_held)
        predicted = learner.score(head, asked.flows, len(names)).logits.argmax(axis=1)
        right = np.bincount(asked.labels, predicted == asked.labels, len(names))
        size = forest_size(head) if self.method == "random-forest" else network_size(head)
        megabytes = sum(array.nbytes for array in without_index(head).values()) / 1e6
        tallies = {"label": names, "right": right.tolist(), "asked": asked.counts.tolist()}
        return {"tallies": tallies, "size": f"{size}, {megabytes:,.1f} MB"}

    def _runs_on_all_classes(self) -> list[dict[str, Any]]:
        data = self.data
        classes = data.base + data.validation + data.test
        seeds = range(PAPER_REPEATS if data.is_paper else 1)
        return [
            data.experiment.cell(f"{self.name} {seed} {fold}", self._run, classes, seed, fold)
            for seed, fold in itertools.product(seeds, data.folds)
        ]

    def size(self) -> str:
        return str(self._runs_on_all_classes()[0]["size"])

    def trained_on_all(self, tested: list[str]) -> Accuracy:
        """Scenarios (a) and (b). With a single run, the interval is that of its tested flows."""
        accuracies = []
        for run in self._runs_on_all_classes():
            tallies = of_classes(pl.DataFrame(run["tallies"]), tested)
            recalls = tallies["right"].to_numpy() / tallies["asked"].to_numpy()
            variance = (recalls * (1 - recalls) / tallies["asked"].to_numpy()).sum()
            accuracies.append(recalls.mean())
        if len(accuracies) > 1:
            return Accuracy(float(np.mean(accuracies)), margin(np.array(accuracies)))
        return Accuracy(accuracies[0], NORMAL_QUANTILE * variance**0.5 / len(tested))

    def trained_on_four(self) -> Accuracy:
        """Scenario (c)."""
        random = np.random.default_rng(0)
        accuracies = []
        for draw in range(PAPER_DRAWS if self.data.is_paper else SHORT_DRAWS):
            classes = random.choice(self.data.test, WAYS, replace=False).tolist()
            name = f"{self.name} draw {draw}"
            run = self.data.experiment.cell(name, self._run, classes, draw, draw % FOLDS)
            accuracies.append(np.divide(run["tallies"]["right"], run["tallies"]["asked"]).mean())
        return Accuracy(float(np.mean(accuracies)), margin(np.array(accuracies)))
