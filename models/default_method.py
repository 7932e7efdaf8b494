"""The default method's figures: beside other methods, part by part, and in use.

python models/default_method.py android.parquet sites.parquet iscx.parquet iot.parquet
"""

import copy
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import measures
import numpy as np
import polars as pl
from recipe import Experiment, by_popularity, of_classes, print_table, scores

import trafficfsl
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.methods.fingerprint import defaults
from trafficfsl.models.methods.fingerprint.tokens import CELL_SHAPE, Kind

RIVALS = ("random-forest", "input-nn", "cl-metaflow", "baseline-nn", "supcon-classemb")


def without_kinds(word: str) -> Callable[[Tensors], Tensors]:
    def change(weights: Tensors) -> Tensors:
        by_cell = weights["by_cell"].reshape(CELL_SHAPE).copy()
        by_cell[[kind for kind in Kind if word in kind.name]] = 0
        return weights | {"by_cell": by_cell.ravel()}

    return change


def without_dense(weights: Tensors) -> Tensors:
    return {name: value for name, value in weights.items() if name != "dense_share"}


def without_episodes(weights: Tensors) -> Tensors:
    untrained = {"by_cell": defaults.by_cell(), "by_commonness": defaults.by_commonness()}
    return without_dense(weights) | {name: table.ravel() for name, table in untrained.items()}


ABLATIONS: dict[str, Callable[[Tensors], Tensors]] = {
    "Everything": dict,
    "No dense view": without_dense,
    "No learned weights, only rarity": without_episodes,
    "No base data at all": lambda w: without_episodes(w) | {"commonness": np.zeros(1, np.uint8)},
    "No burst tokens": without_kinds("BURST"),
    "No message tokens": without_kinds("MESSAGE"),
    "No packet tokens": without_kinds("PACKET"),
    "No gap tokens": without_kinds("GAP"),
    "A ridge of 10, which is nearly a prototype head": lambda w: w | {"ridge": np.float32([10])},
}


def f1s(*arguments: object, **options: object) -> list[float]:
    return [row["macro_f1"] for row in scores(*arguments, **options)]


class Study:
    def __init__(self, android: Path, sites: Path, iscx: Path, iot: Path) -> None:
        self.android, self.sites, self.iot = android, sites, iot
        flows = trafficfsl.read_flows(android)
        self.base, self.validation, self.test = (of_classes(flows, n) for n in by_popularity(flows))
        applications = trafficfsl.read_flows(iscx).filter(
            ~pl.col("chatter"), pl.col("sizes").list.len() >= 3
        )
        self.iscx = applications.filter(pl.len().over("label") >= 100)

    @functools.cache  # noqa: B019
    def model(self, method: str = "fingerprint") -> trafficfsl.Model:
        briefly = {} if method == "fingerprint" else {"epochs": 5, "max_flows": 2000}
        return trafficfsl.fit(self.base, method, **briefly)

    def few_shot(self, method: str) -> list[float]:
        model, is_default = self.model(method), method == "fingerprint"
        episodes = {"episodes": 200 if method == "random-forest" else 1000}
        on_sites = {"class_counts": (320, 80, 100), "shots": 1, "epochs": None if is_default else 5}
        return [
            *f1s(self.test, model, shots=(1, 5, 15), **episodes),
            *f1s(self.validation, model, shots=5, **episodes),
            *f1s(self.sites, method, **on_sites, **episodes),
            *f1s(self.iscx, model, shots=5, **episodes),
        ]

    def ablated(self, name: str) -> list[float]:
        learner = copy.copy(self.model().learner)
        learner.restore(ABLATIONS[name](learner.weights()))
        return f1s(self.validation, dataclasses.replace(self.model(), learner=learner))

    def closed_set(self, path: Path, method: str, seeds: int) -> list[float]:
        runs = [scores(path, method, closed_set=True, seed=seed)[0] for seed in range(seeds)]
        return np.mean(
            [[run["macro_f1"], run["capture_accuracy"]] for run in runs], axis=0
        ).tolist()

    def newcomer(self) -> dict[str, float]:
        is_held = pl.col("capture").hash(0) % 5 == 0
        known = self.base.filter(is_held).sample(5000, seed=0)
        return measures.newcomer(trafficfsl.fit(self.base.filter(~is_held)), known, self.test)


def main() -> None:
    parts = ["comparison", "closed", "ablation", "use"]
    experiment = Experiment(__doc__, ["android", "sites", "iscx", "iot"], parts)
    given, cell = experiment.given, experiment.cell
    study = Study(given.android, given.sites, given.iscx, given.iot)
    if "comparison" in given.only:
        methods = ("fingerprint", *RIVALS)
        rows = [[f"`{m}`", *cell(f"few-shot {m}", study.few_shot, m)] for m in methods]
        header = [
            "Method",
            "Apps, 1",
            "Apps, 5",
            "Apps, 15",
            "Validation apps, 5",
            "Sites, 1",
            "ISCX, 5",
        ]
        print_table("Macro-F1 on unseen classes, by shots", header, rows)
    if "closed" in given.only:
        rows = [
            [
                path.stem,
                f"`{method}`",
                *cell(f"closed {path.stem} {method}", study.closed_set, path, method, seeds),
            ]
            for path, seeds in ((given.android, 1), (given.iot, 5))
            for method in ("fingerprint", "random-forest")
        ]
        print_table(
            "Closed set", ["Data", "Method", "Macro-F1 by flow", "Accuracy by capture"], rows
        )
    if "ablation" in given.only:
        rows = [[name, *cell(f"ablation {name}", study.ablated, name)] for name in ABLATIONS]
        print_table("Ablation on the validation apps", ["Variant", "1 shot", "5 shots"], rows)
    if "use" in given.only:
        found = [
            cell(
                f"rejection {shots}",
                lambda k: measures.rejection(study.model(), study.test, k),
                shots,
            )
            for shots in (1, 5, 50)
        ]
        rows = [[name, *(column[name] for column in found)] for name in found[0]]
        print_table(
            "Five test apps enrolled, three unknown", ["Measure", "1 shot", "5", "50"], rows
        )
        unseen = pl.concat([study.validation, study.test])
        for title, compute in {
            "One capture of each of 16 unseen apps": lambda: measures.whole_captures(
                study.model(), unseen
            ),
            "Five flows of a test app beside 24 large classes": study.newcomer,
            "Other networks, 5 shots": lambda: measures.other_networks(study.model(), study.test),
        }.items():
            print_table(title, ["Measure", "Value"], cell(title, compute).items())


if __name__ == "__main__":
    main()
