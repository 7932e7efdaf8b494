"""Tables IV to VI and figure 2 of "Many or few samples?", in balanced accuracy.

    python models/second_paper.py mirage.parquet appclassnet.parquet

Any table of about 40 classes can stand in for the first, and of about 500 for the second.
"""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from recipe import Experiment, by_popularity, of_classes, print_table, scores

import trafficfsl
from trafficfsl.evaluation.metrics import confusions, scores_of
from trafficfsl.evaluation.splits import closed_split
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.options import Options

WAYS, QUERIES, SHOTS = 4, 15, (5, 15, 50, 100, 200)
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
# Methods that share an encoder run together, so that it is trained once.
RUN_TOGETHER = (
    ("baseline", "baseline-lr", "baseline-nn", "baseline-tl"),
    ("baseline-classemb", "baseline-classemb-tl"),
    ("rfs-distill-lr", "rfs-distill-nn"),
    ("simclr", "simclr-classemb"),
    ("supcon", "supcon-classemb"),
    ("protonet-cnn",),
    ("relationnet",),
    ("maml-cnn",),
    ("fingerprint",),
)


def beside(own: float, published: float) -> str:
    return f"{100 * own:.1f} ({published})"


class DataSet:
    def __init__(self, experiment: Experiment, path: Path) -> None:
        self.experiment, self.name, self.flows = experiment, path.stem, trafficfsl.read_flows(path)
        self.base, self.validation, self.test = by_popularity(self.flows)
        fewest = of_classes(self.flows, self.test)["label"].value_counts()["count"].min()
        self.shots = [shots for shots in SHOTS if shots + QUERIES <= fewest]
        self.paper = experiment.given.paper
        self.options: dict[str, Any] = {"tcp_windows": True, "epochs": "paper" if self.paper else 5}
        self.options |= {} if self.paper else {"max_flows": 2000}
        self.protocol = {"ways": WAYS, "queries": QUERIES, "split": "flow", "shots": self.shots}
        self.protocol["episodes"] = 1000 if self.paper else 200

    def few_shot(self, method: str) -> list[float]:
        together = next(group for group in RUN_TOGETHER if method in group)
        options = self.options | self.protocol
        if method == "fingerprint":
            options |= {"epochs": None}
        elif method == "maml-cnn" and not self.paper:
            options |= {"episodes": 30, "epochs": 3}
        elif method != "maml-cnn" and self.paper:
            options |= {"train_ways": 16 if len(self.base) < 100 else 64}
        counts = len(self.base), len(self.validation), len(self.test)
        name = f"{self.name} {together[0]}"
        found = self.experiment.cell(
            name, scores, self.flows, together, class_counts=counts, **options
        )
        return [row["balanced_accuracy"] for row in found if row["method"] == method]

    def recalls(self, method: str, classes: list[str], **option: Any) -> dict[str, float]:
        """Train on four fifths of these classes' flows, and return each class's recall."""
        frame = of_classes(self.flows, classes)
        frame = frame.filter(
            pl.int_range(pl.len()).shuffle(0).over("label") < self.options.get("max_flows", 10**9)
        )
        learner = new_learner(method, Options.of(**self.options | option), common_settings(frame))
        names, examples = examples_of(frame, learner.reader)
        held = closed_split(examples, by_capture=False, seed=0)[0]
        head, asked = learner.fit_head(examples.take(~held)), examples.take(held)
        predicted = learner.scores(head, asked.flows, len(names)).argmax(axis=1)
        return dict(zip(names, scores_of(confusions(asked.labels, predicted, len(names)))[1]))

    def monolithic(self, method: str, everything: bool, **option: Any) -> list[float]:
        """The paper's scenarios: all classes; all, tested on rare ones; four rare ones alone."""
        recalls = self.recalls(method, [*self.base, *self.validation, *self.test], **option)
        found = [np.mean([*recalls.values()]), np.mean([recalls[name] for name in self.test])]
        random = np.random.default_rng(0)
        draws = [
            random.choice(self.test, WAYS, replace=False) for _ in range(300 if self.paper else 5)
        ]
        if everything:
            found.append(
                np.mean([[*self.recalls(method, list(d), **option).values()] for d in draws])
            )
        return [float(value) for value in found]

    def by_ways(self, method: str, train_ways: int) -> list[float]:
        is_episodic = method == "protonet-cnn"
        base = of_classes(self.flows, self.base if is_episodic else self.base[:train_ways])
        options = self.options | ({} if self.paper else {"epochs": 3})
        model = trafficfsl.fit(base, method, train_ways=train_ways, **options)
        tested, protocol = (
            of_classes(self.flows, self.test),
            self.protocol | {"shots": self.shots[-1]},
        )
        return [
            scores(tested, model, **protocol | {"ways": n})[0]["balanced_accuracy"]
            for n in (2, 4, 8)
        ]


def transfer(source: DataSet, target: DataSet, method: str) -> float:
    model = trafficfsl.fit(of_classes(source.flows, source.base), method, **source.options)
    protocol = target.protocol | {"shots": target.shots[-1]}
    return scores(of_classes(target.flows, target.test), model, **protocol)[0]["balanced_accuracy"]


def main() -> None:
    experiment = Experiment(__doc__, ["first", "second"], ["table5", "table6", "table4", "figure2"])
    data = [DataSet(experiment, path) for path in (experiment.given.first, experiment.given.second)]
    only, cell = experiment.given.only, experiment.cell
    for number, own in enumerate(data if "table5" in only else ()):
        rows = [
            [f"`{m}`", *map(beside, own.few_shot(m), paper[number])] for m, paper in TABLE_V.items()
        ]
        rows.append(
            ["`fingerprint`", *(f"{100 * value:.1f}" for value in own.few_shot("fingerprint"))]
        )
        header = ["Method", *(f"{shots}-shot" for shots in own.shots)]
        print_table(f"Table V on {own.name} (and the paper's)", header, rows)
    if "table6" in only:
        rows = []
        for method, published in TABLE_VI.items():
            across = cell(
                f"{data[1].name} to {data[0].name} {method}", transfer, *data[::-1], method
            )
            found = [*(own.few_shot(method)[-1] for own in data), across]
            rows.append([f"`{method}`", *map(beside, found, published)])
        header = ["Method", data[0].name, data[1].name, f"{data[1].name} → {data[0].name}"]
        print_table("Table VI (and the paper's)", header, rows)
    for number, own in enumerate(data if "table4" in only else ()):
        rows = []
        for (method, option, value), published in TABLE_IV.items():
            name, figures = f"{own.name} {method} {value}", published[number]
            found = cell(name, own.monolithic, method, len(figures) > 1, **{option: value})
            rows.append([f"`{method}` {value or ''}", *[*map(beside, found, figures), "", ""][:3]])
        header = ["Method", "(a) all", "(b) all, tested on rare", "(c) four rare"]
        print_table(f"Table IV on {own.name} (and the paper's)", header, rows)
    for own in data if "figure2" in only else ():
        rows = []
        for method in ("protonet-cnn", "baseline-nn"):
            most = len(own.base) if method == "baseline-nn" or own.paper else min(len(own.base), 32)
            for ways in (2, 8, most):
                found = cell(f"{own.name} {method} {ways} ways", own.by_ways, method, ways)
                rows.append([f"`{method}`", ways, *(f"{100 * value:.1f}" for value in found)])
        header = ["Method", "Training ways", "2 test ways", "4", "8"]
        print_table(f"Figure 2 on {own.name}, {own.shots[-1]} shots", header, rows)


if __name__ == "__main__":
    main()
