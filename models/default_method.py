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

import trafficfsl

TABLES = ["android", "sites", "iscx", "iot", "streams", "pages", "tunnelled"]
PARTS = ["comparison", "closed", "ablation", "use"]
RIVALS = ["bag-of-sizes", "statistics-forest"]
COLUMNS = ["`fingerprint`", "on the base apps", *(f"`{name}`" for name in RIVALS)]
LEAST_ISCX_FLOWS = 100
LEAST_ISCX_PACKETS = 3
IOT_SPLITS = 5
ABLATED_SHARE = 0.25  # of the episodes
HELD_OUT_CAPTURES = 5  # one in this many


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
        return trafficfsl.fit(self.base)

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
            "ISCX": Task(iscx.filter(pl.len().over("label") >= LEAST_ISCX_FLOWS), 5, 5),
            "validation apps": Task(self.validation, 5, 5),
            "test apps": Task(self.test, 5, 5),
        }

    @functools.cached_property
    def light_model(self):
        return trained_model(self.model.state.base, self.base)

    def compared(self, name):
        return macro_f1s(self.tasks[name], ["fingerprint", self.light_model, *RIVALS])

    def ablated(self, variant):
        """The test apps stay out of it. Only apps gain from the base, so only they are on it."""
        found = []
        for name, task in self.tasks.items():
            if name == "test apps":
                continue
            method = self.light_model if name == "validation apps" else "fingerprint"
            shorter = task._replace(episodes=round(task.episodes * ABLATED_SHARE))
            with ablations.VARIANTS[variant]():
                found += macro_f1s(shorter, [method])
        with ablations.VARIANTS[variant]():
            return [*found, closed_set(self.given.iot, "fingerprint", 1, epochs=0)[0]]

    def enrolment(self):
        is_held = pl.col("capture").hash(0) % HELD_OUT_CAPTURES == 0
        model = self.model.enroll(self.base.filter(~is_held), replace=True)
        known = self.base.filter(is_held).sample(5000, seed=0)
        return measures.newcomer(model, known, self.validation)


def _odd_classes(path):
    """The defaults were chosen on the other half."""
    flows = trafficfsl.read_flows(path)
    return of_classes(flows, sorted(flows["label"].unique())[1::2])


def macro_f1s(task, methods):
    protocol = task._asdict()
    flows = protocol.pop("flows")
    found = scores(flows, methods, test_classes=flows["label"].unique().to_list(), **protocol)
    return [row["macro_f1"] for row in found]


def closed_set(path, method, splits, **options):
    runs = [scores(path, method, closed_set=True, seed=n, **options)[0] for n in range(splits)]
    return np.mean([[run["macro_f1"], run["capture_accuracy"]] for run in runs], axis=0).tolist()


def print_comparison(experiment, study):
    rows = [
        [name, task.ways, task.shots, *experiment.cell(name, study.compared, name)]
        for name, task in study.tasks.items()
    ]
    print_table("Macro-F1 on unseen classes", ["Data", "Ways", "Shots", *COLUMNS], rows)


def print_closed_sets(experiment, given):
    rows = []
    for path, splits in ((given.iot, IOT_SPLITS), (given.android, 1)):
        for method in ("fingerprint", *RIVALS, "random-forest"):
            found = experiment.cell(
                f"closed {path.stem} {method}", closed_set, path, method, splits
            )
            rows.append([path.stem, f"`{method}`", *found])
    print_table("Closed sets", ["Data", "Method", "Macro-F1 by flow", "Accuracy by capture"], rows)


def print_ablations(experiment, study):
    rows = [
        [variant, *experiment.cell(f"ablation {variant}", study.ablated, variant)]
        for variant in ablations.VARIANTS
    ]
    names = [name for name in study.tasks if name != "test apps"]
    print_table("Ablations", ["Variant", *names, "devices"], rows)


def print_use(experiment, study):
    for title, compute in {
        "Five flows of a new app beside 24 large classes": study.enrolment,
        "Other networks": lambda: measures.other_networks(study.light_model, study.validation),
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
