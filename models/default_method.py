"""The default method's figures: beside its rivals, part by part, and in use.

python models/default_method.py android40.parquet sites500.parquet iscx17.parquet iot.parquet \
    streams5.parquet pages25.parquet tunnelled79.parquet
"""

import functools
from typing import NamedTuple

import ablations
import measures
import numpy as np
import polars as pl
from recipe import Experiment, by_popularity, of_classes, print_table, scores, trained_model
from trafficfsl.models.training import trained

import trafficfsl
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import new_learner, options_for

TABLES = ["android", "sites", "iscx", "iot", "streams", "pages", "tunnelled"]
PARTS = ["comparison", "closed", "ablation", "use"]
RIVALS = ["bag-of-sizes", "statistics-forest"]
COLUMNS = ["`fingerprint`", "on the base apps", *(f"`{name}`" for name in RIVALS)]
LEAST_ISCX_FLOWS = 100
LEAST_ISCX_PACKETS = 3
MOST_FOREST_EPISODES = 100  # it takes twenty times as long as the others
IOT_SPLITS = 3
ABLATED_SHARE = 0.15  # of the episodes
PADDED_EPISODES = 20
MOST_PADDING = 64  # bytes
FULL_SEGMENT = 1400


class Task(NamedTuple):
    flows: pl.DataFrame
    ways: int
    shots: int
    queries: int = 20
    episodes: int = 400


class Study:
    def __init__(self, given):
        self.given = given
        self.android = trafficfsl.read_flows(given.android)
        self.base, self.validation, self.test = (
            of_classes(self.android, names) for names in by_popularity(self.android)
        )

    @functools.cached_property
    def model(self):
        """Trained on the base apps, with hardly anything enrolled."""
        learner = new_learner(
            "fingerprint", options_for("fingerprint", {}), common_settings(self.base)
        )
        base = trained("fingerprint", learner, *examples_of(self.base, learner.reader))
        return trained_model(base, self.base)

    @functools.cached_property
    def tasks(self):
        given = self.given
        sites = trafficfsl.read_flows(given.sites)
        _, _, test_sites = by_popularity(sites)
        is_long = pl.col("sizes").list.len() >= LEAST_ISCX_PACKETS
        iscx = trafficfsl.read_flows(given.iscx).filter(~pl.col("chatter"), is_long)
        return {
            "streams": Task(trafficfsl.read_flows(given.streams), 5, 5, episodes=100),
            "pages": Task(_odd_classes(given.pages), 10, 5, episodes=40),
            "tunnelled sites": Task(_odd_classes(given.tunnelled), 20, 2, queries=2, episodes=60),
            "sites": Task(of_classes(sites, test_sites), 5, 1),
            "ISCX": Task(
                iscx.filter(pl.len().over("label") >= LEAST_ISCX_FLOWS), 5, 5, episodes=1000
            ),
            "validation apps": Task(self.validation, 5, 5),
            "test apps": Task(self.test, 5, 5),
        }

    def compared(self, name):
        task = self.tasks[name]
        for_forest = task._replace(episodes=min(task.episodes, MOST_FOREST_EPISODES))
        return [
            *macro_f1s(task, ["fingerprint", self.model, "bag-of-sizes"]),
            *macro_f1s(for_forest, ["statistics-forest"]),
        ]

    def ablated(self, variant):
        """The test apps stay out of it. Only apps gain from the base, so only they are on it."""
        found = []
        for name, task in self.tasks.items():
            if name == "test apps":
                continue
            method = self.model if name == "validation apps" else "fingerprint"
            shorter = task._replace(episodes=round(task.episodes * ABLATED_SHARE))
            with ablations.VARIANTS[variant]():
                found += macro_f1s(shorter, [method])
        return found

    def ablated_where_sizes_fail(self, variant):
        task = self.tasks["tunnelled sites"]
        padded = task._replace(flows=_padded(task.flows), episodes=PADDED_EPISODES)
        with ablations.VARIANTS[variant]():
            (devices,) = scores(self.given.iot, "fingerprint", closed_set=True, epochs=0)
            return [*macro_f1s(padded, ["fingerprint"]), devices["macro_f1"]]


def _odd_classes(path):
    """The defaults were chosen on the other half."""
    flows = trafficfsl.read_flows(path)
    return of_classes(flows, sorted(flows["label"].unique())[1::2])


def _padded(flows):
    random = np.random.default_rng(0)
    sizes = [
        np.where(row < FULL_SEGMENT, row + random.integers(MOST_PADDING, size=len(row)), row)
        for row in flows["sizes"].to_numpy()
    ]
    return flows.with_columns(pl.Series("sizes", sizes).cast(flows.schema["sizes"]))


def macro_f1s(task, methods):
    protocol = task._asdict()
    flows = protocol.pop("flows")
    found = scores(flows, methods, test_classes=flows["label"].unique().to_list(), **protocol)
    return [row["macro_f1"] for row in found]


def closed_set(path, method, splits):
    runs = [scores(path, method, closed_set=True, seed=n)[0] for n in range(splits)]
    return np.mean([[run["macro_f1"], run["capture_accuracy"]] for run in runs], axis=0).tolist()


def print_comparison(experiment, study):
    rows = [
        [name, task.ways, task.shots, *experiment.cell(name, study.compared, name)]
        for name, task in study.tasks.items()
    ]
    print_table("Macro-F1 on unseen classes", ["Data", "Ways", "Shots", *COLUMNS], rows)


def print_closed_sets(experiment, given):
    rows = []
    for path, splits, methods in (
        (given.iot, IOT_SPLITS, ["fingerprint", *RIVALS, "random-forest"]),
        (given.android, 1, ["fingerprint", "bag-of-sizes"]),
    ):
        for method in methods:
            found = experiment.cell(
                f"closed {path.stem} {method}", closed_set, path, method, splits
            )
            rows.append([path.stem, f"`{method}`", *found])
    print_table("Closed sets", ["Data", "Method", "Macro-F1 by flow", "Accuracy by capture"], rows)


def print_ablations(experiment, study):
    rows = [
        [
            variant,
            *experiment.cell(f"ablation {variant}", study.ablated, variant),
            *experiment.cell(f"further {variant}", study.ablated_where_sizes_fail, variant),
        ]
        for variant in ablations.VARIANTS
    ]
    names = [name for name in study.tasks if name != "test apps"]
    print_table("Ablations", ["Variant", *names, "padded", "devices"], rows)


def print_use(experiment, study):
    for title, compute in {
        "Other networks": lambda: measures.other_networks(study.model, study.validation),
    }.items():
        print_table(title, ["Measure", "Value"], experiment.cell(title, compute).items())


def main():
    experiment = Experiment(__doc__, TABLES, PARTS)
    given = experiment.given
    study = Study(given)
    if "comparison" in given.only:
        print_comparison(experiment, study)
    if "closed" in given.only:
        print_closed_sets(experiment, given)
    if "ablation" in given.only:
        print_ablations(experiment, study)
    if "use" in given.only:
        print_use(experiment, study)


if __name__ == "__main__":
    main()
