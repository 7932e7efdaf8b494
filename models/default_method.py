"""The default method's figures: beside its rivals, after a move, part by part, and on domains.

python models/default_method.py android40.parquet sites500.parquet iscx17.parquet iot.parquet \
    pages25.parquet tunnelled79.parquet streams5.parquet malware4.parquet \
    android5.parquet another_machine.parquet another_city.parquet another_phone.parquet
"""

import contextlib
import functools
from typing import NamedTuple
from unittest import mock

import numpy as np
import polars as pl
import token_weights
from recipe import (
    Experiment,
    by_popularity,
    of_classes,
    place_in_class,
    print_table,
    scores,
    trained_model,
)
from sklearn.metrics import f1_score

import trafficfsl
from trafficfsl.domains import flow_domains
from trafficfsl.evaluation.trainer import Trainer
from trafficfsl.models.methods.fingerprint import Fingerprint, kernel_weights, space, weights
from trafficfsl.models.methods.fingerprint.kernel_weights import choose_shares

MOVES = ["machine", "city", "phone"]
PARTS = ["comparison", "closed", "moves", "ablation", "domains"]
RIVALS = ["bag-of-sizes", "statistics-forest"]
MOST_FOREST_EPISODES = 100  # it takes twenty times as long as the others
IOT_SPLITS = 3
ABLATED_SHARE = 0.3  # of the episodes
NEXT_TO_NOTHING = 1e-9  # a share must be above 0
FULL_SEGMENT = 1300
LARGEST_PACKET = 65535
RECUT_DRAWS = 20
LABEL = pl.col("label")
# The token weights are also fitted without a task's table, and without all of its kind.
KINDS = (
    ("android", "launches", "iscx"),
    ("sites", "pages", "tunnelled"),
    ("streams", "malware", "iot"),
)
LEAST_DOMAIN_FLOWS = 5  # of one that is fitted; the others stand for unknown traffic
HIDDEN_HELLO_BYTES = 700
DOMAIN_METHODS = {
    "`--labels domain`": {},
    "the same, with `ignore_hello=False`": {"ignore_hello": False},
    "`bag-of-sizes`": {"method": "bag-of-sizes"},
    "`statistics-forest`": {"method": "statistics-forest"},
}


class Task(NamedTuple):
    table: str
    flows: pl.DataFrame
    ways: int
    shots: int
    queries: int = 20
    episodes: int = 400

    def macro_f1(self, method, most_episodes=np.inf):
        (found,) = scores(
            self.flows,
            method,
            test_classes=self.flows["label"].unique().to_list(),
            ways=self.ways,
            shots=self.shots,
            queries=self.queries,
            episodes=round(min(self.episodes, most_episodes)),
        )
        return found["macro_f1"]


def with_weights(instead):
    """Let the method ship other token weights."""
    patches = contextlib.ExitStack()
    for module in (space, weights):
        patches.enter_context(mock.patch.object(module, "shipped_weights", lambda: instead))
    return patches


def without_group(group):
    def choose_among_others(grams, labels, captures, prior):
        prior = np.where(np.arange(len(prior)) == group, NEXT_TO_NOTHING, prior)
        return choose_shares(grams, labels, captures, prior / prior.sum())

    return mock.patch.object(kernel_weights, "choose_shares", choose_among_others)


def with_raw_sizes():
    return mock.patch.object(space, "with_standard_overhead", lambda flows: flows)


VARIANTS = {
    "Everything": contextlib.nullcontext,
    **{
        f"No {group.name.lower().replace('_', ' ')}": functools.partial(without_group, group)
        for group in space.Group
        if group != space.Group.NAMES
    },
    "The prior kernel weights": lambda: mock.patch.object(
        kernel_weights, "choose_shares", lambda *given: given[-1]
    ),
    "Equal token weights": lambda: with_weights(weights.equal_weights()),
}


class Study:
    def __init__(self, given):
        self.given = given
        names = [*token_weights.TABLES, *MOVES]
        self.tables = {name: trafficfsl.read_flows(getattr(given, name)) for name in names}

    def classes(self, table):
        """Return the flows of the base, validation and test classes."""
        flows = self.tables[table]
        return [of_classes(flows, names) for names in by_popularity(flows)]

    @functools.cached_property
    def bases(self):
        """Trained on the base classes, with hardly anything enrolled."""
        models = {}
        for table in ("android", "sites"):
            flows = self.classes(table)[0]
            trainer = Trainer(flows, LABEL.is_not_null())
            base = trainer.trained("fingerprint", Fingerprint.options_type())
            models[table] = trained_model(base, flows)
        return models

    @functools.cached_property
    def weights_without(self):
        """Return a function that fits the token weights without some tables."""
        sources = token_weights.sources_of(self.tables)

        @functools.cache
        def fitted(left_out):
            terms = token_weights.fitted_terms(
                [one for one in sources if one.table not in left_out]
            )
            return weights.changed(weights.equal_weights(), weights.zero_terms() | terms)

        return fitted

    @functools.cached_property
    def tasks(self):
        tables = self.tables
        pages = token_weights.every_second_class(tables["pages"], 1)
        tunnelled = token_weights.every_second_class(tables["tunnelled"], 1)
        _, validation, test = self.classes("android")
        sites = self.classes("sites")[2]
        return {
            "streams": Task("streams", tables["streams"], 5, 5, episodes=100),
            "pages": Task("pages", pages, 10, 5, episodes=40),
            "tunnelled sites": Task("tunnelled", tunnelled, 20, 2, queries=2, episodes=60),
            "padded": Task("tunnelled", token_weights.padded(tunnelled), 20, 2, 2, episodes=60),
            "sites": Task("sites", sites, 5, 1),
            "ISCX": Task("iscx", token_weights.cleaned_iscx(tables["iscx"]), 5, 5, episodes=1000),
            "malware": Task("malware", tables["malware"], 4, 5, episodes=200),
            "launches": Task("launches", tables["launches"], 5, 15, episodes=200),
            "validation apps": Task("android", validation, 5, 5),
            "test apps": Task("android", test, 5, 5),
            "test apps, one shot": Task("android", test, 5, 1),
        }

    def compared(self, name):
        task = self.tasks[name]
        (kind,) = (kind for kind in KINDS if task.table in kind)
        unseen = []
        for left_out in ((task.table,), kind):
            with with_weights(self.weights_without(left_out)):
                unseen.append(task.macro_f1("fingerprint"))
        return [
            task.macro_f1("fingerprint"),
            *unseen,
            task.macro_f1(self.bases.get(task.table, self.bases["android"])),
            task.macro_f1("bag-of-sizes"),
            task.macro_f1("statistics-forest", MOST_FOREST_EPISODES),
        ]

    def ablated(self, variant):
        """The test apps stay out of it."""
        tasks = [task for name, task in self.tasks.items() if not name.startswith("test")]
        with VARIANTS[variant]():
            found = [task.macro_f1("fingerprint", task.episodes * ABLATED_SHARE) for task in tasks]
            (devices,) = scores(self.given.iot, "fingerprint", closed_set=True, epochs=0)
        return [*found, devices["macro_f1"]]

    def moved(self, name):
        """Enrol the first captures of each class in one place, and test on the rest of both."""
        flows = self.tables[name].filter(pl.col("sizes").list.len() > 0)
        number = pl.col("capture").rank("dense").over("label", "place")
        is_enrolled = (pl.col("place") == "here") & (number <= (2 if name == "phone" else 5))
        unmoved = flows.filter(~is_enrolled, place="here")
        moved = flows.filter(number <= 10, place="there")
        return after_a_move(flows.filter(is_enrolled), unmoved, moved)

    def recut(self, segment, joined_from):
        flows = self.classes("android")[1]
        found = []
        for seed in range(RECUT_DRAWS):
            is_asked = pl.col("capture").hash(seed) % 2 == 0
            enrolled = flows.filter(~is_asked).filter(place_in_class(seed) < 5)
            asked = flows.filter(is_asked).filter(place_in_class(seed) < 40)
            found.append(after_a_move(enrolled, asked, resegmented(asked, segment, joined_from)))
        return np.mean(found, axis=0).tolist()

    def domains(self, name):
        """Label by domain, fit on the earlier half of each app's flows, and name the later half."""
        flows = self.tables["launches"].filter(pl.col("sizes").list.len() > 0)
        is_early = pl.col("start_time") <= pl.col("start_time").median().over("label")
        flows = flows.with_columns(is_early=is_early, label=flow_domains(flows)).drop_nulls("label")
        earlier = flows.filter("is_early").filter(pl.len().over("label") >= LEAST_DOMAIN_FLOWS)
        later = flows.filter(~pl.col("is_early"))
        model = trafficfsl.fit(earlier, labels="domain", **DOMAIN_METHODS[name])
        return [len(model.classes), named(model, later), named(model, with_one_hello_size(later))]


def with_one_hello_size(flows):
    sizes = pl.col("sizes")
    hidden = pl.concat_list(pl.lit(HIDDEN_HELLO_BYTES, pl.Int32), sizes.list.slice(1))
    has_hello = pl.col("server_name").is_not_null() & (pl.col("directions").list.first() == 1)
    changed = flows.with_columns(sizes=pl.when(has_hello).then(hidden).otherwise(sizes))
    return trafficfsl.import_flows(changed, "sequences", packets=64)  # for its views


def named(model, flows):
    found = model.predict(flows)
    known = found.filter(LABEL.is_in(model.classes))
    others = found.filter(~LABEL.is_in(model.classes))
    nearest = (known["nearest"] == known["label"]).mean()
    right = known["prediction"].eq_missing(known["label"]).mean()
    return f"{nearest:.2f}; {right:.2f}; {others['prediction'].count()} of {len(others)}"


def after_a_move(enrolled, unmoved, moved):
    def macro_f1(model, flows):
        return float(f1_score(flows["label"], model.predict(flows)["nearest"], average="macro"))

    with with_raw_sizes():
        raw = macro_f1(trafficfsl.fit(enrolled), moved)
    model = trafficfsl.fit(enrolled)
    rivals = [macro_f1(trafficfsl.fit(enrolled, method=method), moved) for method in RIVALS]
    return [macro_f1(model, unmoved), macro_f1(model, moved), raw, *rivals]


def recut(packets, segment, joined_from):
    """Join each packet of at least `joined_from` bytes to the next, and cut again at `segment`."""
    messages = []
    goes_on = False
    for size, direction, gap in zip(*packets):
        if goes_on and direction == messages[-1][1]:
            messages[-1][0] += size
        else:
            messages.append([size, direction, gap])
        goes_on = size >= joined_from
    cut = [
        (min(segment, size - at), direction, 0.0 if at else gap)
        for size, direction, gap in messages
        for at in range(0, size, segment)
    ]
    return [list(values) for values in zip(*cut)]


def resegmented(flows, segment, joined_from):
    series = flows.select("sizes", "directions", "gaps")
    changed = [recut(packets, segment, joined_from) for packets in series.iter_rows()]
    return flows.with_columns(pl.DataFrame(changed, series.schema, orient="row"))


def closed_set(path, method, splits):
    runs = [scores(path, method, closed_set=True, seed=n)[0] for n in range(splits)]
    return np.mean([[run["macro_f1"], run["capture_accuracy"]] for run in runs], axis=0).tolist()


def print_comparison(experiment, study):
    rows = [
        [name, task.ways, task.shots, task.episodes, *experiment.cell(name, study.compared, name)]
        for name, task in study.tasks.items()
    ]
    columns = ["`fingerprint`", "other tables' weights", "other kinds'", "on a base", *RIVALS]
    print_table("Few shots", ["Data", "Ways", "Shots", "Episodes", *columns], rows)


def print_closed(experiment, study):
    rows = []
    for path, splits, methods in (
        (study.given.iot, IOT_SPLITS, ["fingerprint", *RIVALS, "random-forest"]),
        (study.given.android, 1, ["fingerprint", "bag-of-sizes"]),
    ):
        for method in methods:
            found = experiment.cell(f"{path.stem} {method}", closed_set, path, method, splits)
            rows.append([path.stem, f"`{method}`", *found])
    print_table("Closed sets", ["Data", "Method", "Macro-F1 by flow", "Accuracy by capture"], rows)


def print_moves(experiment, study):
    rows = [[f"another {name}", *experiment.cell(name, study.moved, name)] for name in MOVES]
    for name, cutting in {
        "segments of 536": (536, FULL_SEGMENT),
        "whole bursts merged": (LARGEST_PACKET, 0),
    }.items():
        rows.append([name, *experiment.cell(name, study.recut, *cutting)])
    print_table("Moves", ["Move", "Unmoved", "`fingerprint`", "with raw sizes", *RIVALS], rows)


def print_ablation(experiment, study):
    rows = [[variant, *experiment.cell(variant, study.ablated, variant)] for variant in VARIANTS]
    names = [name for name in study.tasks if not name.startswith("test")]
    print_table("Ablations", ["Variant", *names, "devices"], rows)


def print_domains(experiment, study):
    rows = [[name, *experiment.cell(name, study.domains, name)] for name in DOMAIN_METHODS]
    columns = ["Method", "Domains", "As recorded", "Every ClientHello one size"]
    print_table("Domains: nearest right; named right; other domains named", columns, rows)


def main():
    experiment = Experiment(__doc__, [*token_weights.TABLES, *MOVES], PARTS)
    study = Study(experiment.given)
    printers = (print_comparison, print_closed, print_moves, print_ablation, print_domains)
    for part, print_part in zip(PARTS, printers):
        if part in experiment.given.only:
            print_part(experiment, study)


if __name__ == "__main__":
    main()
