"""The second paper's protocol on one data set: its classes, folds, schedule and episodes."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from recipe import (
    MANY_CLASSES,
    NO_LIMIT,
    Experiment,
    by_popularity,
    of_classes,
    place_in_class,
    scores,
    trained_model,
)
from sklearn.metrics import silhouette_score

import trafficfsl
from trafficfsl.evaluation.metrics import margin
from trafficfsl.evaluation.trainer import Trainer
from trafficfsl.models.data.labelled import labelled_flows
from trafficfsl.models.methods.registry import options_for
from trafficfsl.models.options import Options

WAYS = 4
QUERIES = 15
SHOTS = (5, 15, 50, 100, 200)
FOLDS = 5
EPISODIC_METHODS = ("protonet-cnn", "relationnet", "maml-cnn")
SHORT_FLOWS = 2000  # of a class
SHORT_EPOCHS = 5
SHORT_MAML_EPOCHS = 3
SHORT_EPISODES = 200
SHORT_MAML_EPISODES = 30
PAPER_EPISODES = 1000
SILHOUETTE_FLOWS = 4000


class PaperSetting(NamedTuple):
    """What the paper does differently on its two data sets."""

    batch_size: int
    train_ways: int
    figure_train_ways: tuple[int, ...]
    figure_test_ways: tuple[int, ...]


MIRAGE19 = PaperSetting(64, 16, (2, 4, 8, 12, 16, 20, 24), (2, 4, 8))
APPCLASSNET = PaperSetting(1024, 64, (2, 4, 8, 16, 32, 64, 128, 256, 320), (2, 4, 8, 16, 32, 64))


class Accuracy(NamedTuple):
    mean: float
    margin: float  # half the width of the 95% interval


class Training(NamedTuple):
    """What tells one training of a method from another. None is the table's usual value."""

    fold: int = 0
    ways: int | None = None
    shots: int | None = None


class DataSet:
    def __init__(self, experiment: Experiment, path: Path, name: str) -> None:
        self.experiment = experiment
        self.is_paper = experiment.given.paper
        self.name = name
        flows = labelled_flows(trafficfsl.read_flows(path), Options(max_flows=NO_LIMIT))
        self.base, self.validation, self.test = by_popularity(flows)
        most_flows = experiment.given.max_flows or (NO_LIMIT if self.is_paper else SHORT_FLOWS)
        self.flows = flows.filter(place_in_class() < most_flows)
        self.test_flows = of_classes(self.flows, self.test)
        fewest = min(self.test_flows["label"].value_counts()["count"])
        self.shots = [shots for shots in SHOTS if shots + QUERIES <= fewest]
        self.setting = APPCLASSNET if len(self.base) > MANY_CLASSES else MIRAGE19
        self.folds = range(experiment.given.folds or (FOLDS if self.is_paper else 1))

    def options(self, method: str, **others: Any) -> Options:
        if self.is_paper:
            given = {"epochs": "paper", "batch_size": self.setting.batch_size}
            if method != "maml-cnn":  # the paper's could only train with the ways of its test
                given["train_ways"] = self.setting.train_ways
        else:  # batches of 1,024 would leave a short schedule too few steps
            given = {"epochs": SHORT_EPOCHS, "batch_size": MIRAGE19.batch_size}
        if method == "maml-cnn":
            given["train_ways"] = WAYS
            given["epochs"] = "paper" if self.is_paper else SHORT_MAML_EPOCHS
        if method == "fingerprint":
            given = {}
        chosen = {name: value for name, value in others.items() if value is not None}
        return options_for(method, {"tcp_windows": True, "max_flows": NO_LIMIT} | given | chosen)

    @functools.cache  # noqa: B019
    def _trainer(self, fold: int, class_count: int) -> Trainer:
        """Return the trainer on the most popular classes, which trains each encoder only once."""
        is_base = pl.col("label").is_in(self.base[:class_count])
        if self.is_paper:
            is_base &= place_in_class() % FOLDS != fold
        return Trainer(self.flows, is_base)

    @functools.cache  # noqa: B019
    def model(self, method: str, training: Training) -> trafficfsl.Model:
        """Train on the base classes. Ways are an episode's classes, or else the classifier's."""
        options = self.options(
            method, seed=training.fold, train_ways=training.ways, train_shots=training.shots
        )
        uses_all_classes = method in EPISODIC_METHODS or training.ways is None
        class_count = len(self.base) if uses_all_classes else training.ways
        base = self._trainer(training.fold, class_count).trained(method, options)
        return trained_model(base, of_classes(self.flows, self.base))

    def episodes(self, model: trafficfsl.Model, shots: int, ways: int) -> Accuracy:
        count = SHORT_MAML_EPISODES if model.method == "maml-cnn" else SHORT_EPISODES
        protocol = {"ways": ways, "shots": shots, "queries": QUERIES, "split": "flow"}
        protocol["episodes"] = PAPER_EPISODES if self.is_paper else count
        (found,) = scores(self.test_flows, model, max_flows=NO_LIMIT, **protocol)
        return Accuracy(found["balanced_accuracy"], found["balanced_accuracy_margin"])

    def accuracy(
        self,
        method: str,
        shots: int,
        ways: int = WAYS,
        train_ways: int | None = None,
        target: "DataSet | None" = None,
    ) -> Accuracy:
        """Train here and test on `target`'s rare classes. With folds, the interval is over them."""
        tested = target or self
        matched_shots = shots if self.is_paper and method in EPISODIC_METHODS else None

        def measure(training: Training) -> Accuracy:
            return tested.episodes(self.model(method, training), shots, ways)

        found = []
        for fold in self.folds:
            training = Training(fold, train_ways, matched_shots)
            name = f"{method} {self.name} to {tested.name} {ways} ways {shots} shots {training}"
            found.append(Accuracy(*self.experiment.cell(name, measure, training)))
        means = np.array([accuracy.mean for accuracy in found])
        return found[0] if len(found) == 1 else Accuracy(means.mean(), margin(means))

    def silhouette(self, method: str) -> float:
        """Measure how well the test classes lie apart in the first fold's encoder, by cosine."""

        def measure() -> float:
            a_class = SILHOUETTE_FLOWS // len(self.test)
            sample: pl.DataFrame = self.test_flows.filter(place_in_class() < a_class)
            vectors = self.model(method, Training()).embed(sample)
            return float(silhouette_score(vectors, sample["label"].to_numpy(), metric="cosine"))

        return float(self.experiment.cell(f"{method} {self.name} silhouette", measure))
