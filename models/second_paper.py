"""Tables IV to VI and figure 2 of "Many or few samples?", in balanced accuracy.

    python models/second_paper.py mirage.parquet appclassnet.parquet

Any table of about 40 classes can stand in for the first, and of about 500 for the second.
"""

import functools
import itertools
from collections.abc import Iterable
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
    print_table,
    scores,
    trained_model,
)
from sklearn.metrics import silhouette_score

import trafficfsl
from trafficfsl.evaluation.metrics import margin
from trafficfsl.evaluation.trainer import Trainer
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.data.labelled import examples_of, labelled_flows
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import new_learner, options_for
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
PAPER_REPEATS = 10
PAPER_DRAWS = 300  # of four rare classes
SHORT_DRAWS = 5
NORMAL_QUANTILE = 1.96

# The paper's figures, for its first data set and then its second.
TABLE_IV = {
    ("random-forest", "max_depth", None): ((86.3, 83.3, 96.8), (66.7, 56.0, 95.9)),
    ("random-forest", "max_depth", 10): ((57.6,), (8.7,)),
    ("random-forest", "max_depth", 30): ((86.3,), (52.6,)),
    ("monolithic", "network", "cnn2"): ((79.7, 74.5, 84.4), (83.9, 76.2, 91.3)),
    ("monolithic", "network", "cnn4"): ((79.8, 73.4, 84.9), (84.6, 75.1, 91.9)),
}
TABLE_V = {
    "baseline": ((60.2, 72.6, 82.3, 86.1, 88.7), (77.3, 85.4, 90.1, 91.5, 93.0)),
    "baseline-classemb": ((60.0, 70.8, 79.0, 82.2, 84.5), (76.5, 84.4, 89.2, 91.4, 92.3)),
    "baseline-lr": ((65.5, 75.3, 82.4, 85.9, 88.0), (77.4, 84.0, 88.8, 90.5, 91.8)),
    "baseline-nn": ((65.5, 77.1, 86.4, 90.3, 92.8), (76.9, 84.8, 90.2, 92.3, 93.8)),
    "rfs-distill-lr": ((64.6, 75.1, 82.9, 86.1, 88.5), (77.1, 83.7, 88.7, 90.6, 92.1)),
    "rfs-distill-nn": ((64.9, 77.4, 86.8, 90.1, 92.5), (76.7, 85.0, 89.8, 92.5, 93.8)),
    "maml-cnn": ((57.1, 65.2, 70.7, 73.9, 74.0), (61.9, 72.6, 75.6, 77.5, 78.3)),
    "protonet-cnn": ((62.6, 67.1, 69.9, 70.7, 72.1), (69.9, 77.8, 80.3, 81.1, 81.9)),
    "relationnet": ((54.3, 58.7, 57.7, 63.0, 61.6), (68.7, 72.2, 77.2, 78.5, 75.1)),
    "simclr": ((64.0, 74.6, 79.3, 80.9, 81.5), (77.9, 86.7, 91.1, 91.2, 91.7)),
    "supcon": ((64.7, 77.6, 86.6, 90.1, 91.0), (81.7, 89.3, 91.7, 92.0, 93.3)),
    "simclr-classemb": ((62.8, 76.5, 86.9, 89.9, 91.0), (78.3, 84.7, 92.1, 92.4, 93.4)),
    "supcon-classemb": ((66.4, 77.7, 87.0, 90.3, 91.9), (81.1, 89.6, 93.8, 95.2, 95.9)),
}
TABLE_VI = {"baseline-tl": (86.6, 95.5, 78.7), "baseline-classemb-tl": (82.9, 94.7, 71.1)}
REFERENCES = ("input-nn", "random-forest", "fingerprint")
# A method for each encoder whose silhouette is measured.
ENCODERS = ("baseline", "baseline-classemb", "rfs-distill-nn", "simclr", "supcon", "protonet-cnn")
FIGURE_METHODS = ("protonet-cnn", "baseline-nn")
SHORT_TEST_WAYS = (2, 4, 8)
SHORT_MOST_EPISODE_WAYS = 32
PARTS = ("table5", "silhouettes", "table6", "figure2", "table4")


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
    """The protocol on one data set: its classes, folds, schedule and episodes."""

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
    """Table IV: forests and CNNs that are trained on the classes they must name."""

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
        megabytes = sum(array.nbytes for array in head.values()) / 1e6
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


def chosen(experiment: Experiment, methods: Iterable[str]) -> list[str]:
    return [method for method in methods if method in experiment.given.methods]


def percent(accuracy: Accuracy) -> str:
    return f"{100 * accuracy.mean:.1f}"


def with_interval(accuracy: Accuracy, published: float | None = None) -> str:
    own = f"{percent(accuracy)} ± {100 * accuracy.margin:.1f}"
    return own if published is None else f"{own} ({published})"


def print_table_5(data: DataSet, number: int) -> None:
    rows = []
    for method in chosen(data.experiment, [*TABLE_V, *REFERENCES]):
        found = [data.accuracy(method, shots) for shots in data.shots]
        cells = [percent(accuracy) for accuracy in found]
        if method in TABLE_V:
            cells = [f"{own} ({paper})" for own, paper in zip(cells, TABLE_V[method][number])]
        widest = max(accuracy.margin for accuracy in found)
        rows.append([f"`{method}`", *cells, f"{100 * widest:.1f}"])
    header = ["Method", *(f"{shots}-shot" for shots in data.shots), "± at most"]
    print_table(f"Table V on {data.name} (and the paper's)", header, rows)


def print_silhouettes(first: DataSet, second: DataSet) -> None:
    rows = [
        [f"`{method}`", first.silhouette(method), second.silhouette(method)]
        for method in chosen(first.experiment, ENCODERS)
    ]
    print_table("Silhouettes of the test classes", ["Encoder of", first.name, second.name], rows)


def print_table_6(first: DataSet, second: DataSet) -> None:
    rows = []
    for method in chosen(first.experiment, TABLE_VI):
        found = [
            first.accuracy(method, first.shots[-1]),
            second.accuracy(method, second.shots[-1]),
            second.accuracy(method, first.shots[-1], target=first),
        ]
        rows.append([f"`{method}`", *map(with_interval, found, TABLE_VI[method])])
    header = ["Method", first.name, second.name, f"{second.name} → {first.name}"]
    print_table("Table VI (and the paper's)", header, rows)


def print_figure_2(data: DataSet) -> None:
    shots = data.shots[-1]
    test_ways = data.setting.figure_test_ways if data.is_paper else SHORT_TEST_WAYS
    test_ways = tuple(ways for ways in test_ways if ways <= len(data.test))
    rows = []
    for method in chosen(data.experiment, FIGURE_METHODS):
        most = len(data.base)
        if method == "protonet-cnn" and not data.is_paper:
            most = min(most, SHORT_MOST_EPISODE_WAYS)
        grid = data.setting.figure_train_ways if data.is_paper else (2, 8, most)
        for train_ways in sorted({min(ways, most) for ways in grid}):
            found = [data.accuracy(method, shots, ways, train_ways) for ways in test_ways]
            rows.append([f"`{method}`", train_ways, *map(with_interval, found)])
    for method in chosen(data.experiment, ["random-forest"]):
        found = [data.accuracy(method, shots, ways) for ways in test_ways]
        rows.append([f"`{method}`", "", *map(with_interval, found)])
    header = ["Method", "Training ways", *(f"{ways} test ways" for ways in test_ways)]
    print_table(f"Figure 2 on {data.name}, {shots} shots", header, rows)


def print_table_4(data: DataSet, number: int) -> None:
    rows = []
    for (method, option, value), published in TABLE_IV.items():
        if method not in data.experiment.given.methods:
            continue
        study = MonolithicStudy(data, method, {option: value})
        figures = published[number]
        found = [study.trained_on_all(data.base + data.validation + data.test)]
        if len(figures) > 1:
            found += [study.trained_on_all(data.test), study.trained_on_four()]
        cells = [*map(with_interval, found, figures), "", ""][:3]
        title = f"`{method}`" + (f", {option} {value}" if value else "")
        rows.append([title, *cells, study.size()])
    header = ["Method", "(a) all", "(b) all, tested on rare", "(c) four rare", "Size in (a)"]
    print_table(f"Table IV on {data.name} (and the paper's)", header, rows)


def main() -> None:
    methods = [*TABLE_V, *TABLE_VI, *REFERENCES, "monolithic"]
    experiment = Experiment(
        __doc__, ["first", "second"], PARTS, methods, max_flows="of a class", folds="of the five"
    )
    only = experiment.given.only
    paths = experiment.given.first, experiment.given.second
    stems_differ = paths[0].stem != paths[1].stem  # the names also tell the cached cells apart
    first, second = (
        DataSet(experiment, path, path.stem if stems_differ else str(path)) for path in paths
    )
    if "table5" in only:
        print_table_5(first, 0)
        print_table_5(second, 1)
    if "silhouettes" in only:
        print_silhouettes(first, second)
    if "table6" in only:
        print_table_6(first, second)
    if "figure2" in only:
        print_figure_2(first)
        print_figure_2(second)
    if "table4" in only:
        print_table_4(first, 0)
        print_table_4(second, 1)


if __name__ == "__main__":
    main()
