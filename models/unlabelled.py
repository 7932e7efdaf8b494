"""Measures `adapt`, `discover` and drift on apps that the base model has not seen.

    python models/unlabelled.py android40.parquet

The table needs 40 apps with 100 captures each. In a draw, each app's captures are dealt out: 25 are
played as an unlabelled day on a phone, and others give the labels and the test.
"""

import argparse
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from day_on_a_phone import behind_a_nat, day_on_a_phone, without_truth
from recipe import by_popularity, of_classes, place_in_class, print_table
from sklearn.cluster import KMeans
from sklearn.metrics import f1_score

import trafficfsl
from trafficfsl import Model
from trafficfsl.models.enrolment import with_adapted
from trafficfsl.models.unlabelled import pseudo_labels
from trafficfsl.models.unlabelled.adaptation import learned_from
from trafficfsl.models.unlabelled.communities import NO_GROUP
from trafficfsl.models.unlabelled.survey import survey_of

UNLABELLED_CAPTURES = 25
LABELLED_CAPTURES = 10
TEST_CAPTURES = 15
TUNING_BASE_APPS = 16
ENROLLED_APPS = 5
GROUPS_AN_APP = 3
ADDED_BYTES = 9
LARGEST_GROWN = 1200  # a full segment stays one


@dataclass(frozen=True)
class Draw:
    """The flows of the unseen apps, each app's captures numbered in a random order as `turn`."""

    flows: pl.DataFrame
    seed: int

    @classmethod
    def of(cls, flows: pl.DataFrame, seed: int) -> "Draw":
        captures = flows.select("label", "capture").unique().sort("capture")
        turns = captures.select("capture", turn=place_in_class(seed))
        return cls(flows.join(turns, on="capture", maintain_order="left"), seed)

    def captures(self, first: int, count: int) -> pl.DataFrame:
        return self.flows.filter(pl.col("turn").is_between(first, first + count - 1))

    @property
    def test(self) -> pl.DataFrame:
        return self.captures(0, TEST_CAPTURES)

    def labelled(self, captures: int = LABELLED_CAPTURES) -> pl.DataFrame:
        return self.captures(TEST_CAPTURES, captures)

    def shots(self, count: int) -> pl.DataFrame:
        return self.labelled().filter(place_in_class(self.seed) < count)

    def unlabelled(self, captures: int = UNLABELLED_CAPTURES) -> pl.DataFrame:
        return self.captures(TEST_CAPTURES + LABELLED_CAPTURES, captures)

    def day(self, flows: pl.DataFrame | None = None) -> pl.DataFrame:
        return without_truth(
            day_on_a_phone(self.unlabelled() if flows is None else flows, self.seed)
        )

    def some_apps(self, count: int) -> list[str]:
        apps = self.flows["label"].unique().sort()
        return apps.sample(count, seed=self.seed).to_list()


def macro_f1(model: Model, test: pl.DataFrame) -> float:
    return f1_score(test["label"], model.predict(test)["nearest"], average="macro")


def open_rates(model: Model, test: pl.DataFrame) -> list[float]:
    """Return the known flows named right, as a mean over classes, and the unknown flows named."""
    verdicts = model.predict(test)
    is_right = pl.col("prediction").eq_missing(pl.col("label"))
    by_class = of_classes(verdicts, model.classes).group_by("label").agg(is_right.mean())
    unknown = verdicts.filter(~pl.col("label").is_in(model.classes))
    return [by_class["prediction"].mean(), unknown["prediction"].is_not_null().mean()]


def self_trained(model: Model, day: pl.DataFrame, column: str, **choices: bool) -> Model:
    """The simple baseline: learn the model's own verdicts, at the weight that `adapt` gives."""
    survey = survey_of(model.state, day)
    verdicts = model.predict(survey.frame, **choices)[column]
    labels = verdicts.replace_strict(model.classes, range(len(model.classes)), default=NO_GROUP)
    learned = learned_from(model.state, survey, labels.to_numpy(), None)
    return Model(with_adapted(model.state, learned))


def from_claims(model: Model, day: pl.DataFrame, with_background: bool) -> Model:
    """The default of `adapt` without its check, and perhaps without the unknown groups."""
    survey = survey_of(model.state, day)
    unknown = pseudo_labels.unknown_flows(survey) if with_background else None
    learned = learned_from(model.state, survey, pseudo_labels.claimed_flows(survey), unknown)
    return Model(with_adapted(model.state, learned))


def all_known(base: Model, draw: Draw) -> dict[str, list[float]]:
    def row(labelled: pl.DataFrame, day: pl.DataFrame) -> list[float]:
        model = base.enroll(labelled, replace=True)
        baseline = self_trained(model, day, "nearest", context=True)
        adapted = model.adapt(day, all_known=True)
        return [macro_f1(each, draw.test) for each in (model, baseline, adapted)]

    nat = without_truth(behind_a_nat(draw.unlabelled(), seed=draw.seed))
    ceiling = macro_f1(base.enroll(draw.unlabelled(), replace=True), draw.test)
    return {
        "One flow each": [*row(draw.shots(1), draw.day()), ceiling],
        "Five flows each": [*row(draw.shots(5), draw.day()), ceiling],
        "Five, behind a NAT of ten phones": [*row(draw.shots(5), nat), ceiling],
        "Ten captures each": [*row(draw.labelled(), draw.day()), ceiling],
    }


def ideas(base: Model, draw: Draw) -> dict[str, list[float]]:
    model = base.enroll(of_classes(draw.labelled(1), draw.some_apps(ENROLLED_APPS)), replace=True)
    day = draw.day()
    models = {
        "Not adapted": model,
        "Learns the flows that it names": self_trained(model, day, "prediction"),
        "Learns those that it names in context": self_trained(
            model, day, "prediction", context=True
        ),
        "Classes claim groups": from_claims(model, day, with_background=False),
        "and the other groups are background": from_claims(model, day, with_background=True),
        "and it checks itself: `adapt`": model.adapt(day),
    }
    return {name: open_rates(each, draw.test) for name, each in models.items()}


def hard_cases(base: Model, draw: Draw) -> dict[str, list[float]]:
    apps = draw.some_apps(ENROLLED_APPS)
    one_capture = of_classes(draw.labelled(1), apps)
    model = base.enroll(one_capture, replace=True)
    unlabelled = draw.unlabelled()
    is_enrolled = pl.col("label").is_in(apps)
    half_of_strangers = [app for app in draw.some_apps(16) if app not in apps][::2]
    cases = {
        "No base model": (trafficfsl.fit(one_capture), draw.day()),
        "Five flows each": (base.enroll(of_classes(draw.shots(5), apps), replace=True), draw.day()),
        "Ten captures each": (base.enroll(of_classes(draw.labelled(), apps), True), draw.day()),
        "No enrolled app runs": (model, draw.day(unlabelled.filter(~is_enrolled))),
        "Half of the unknown apps never ran": (
            model,
            draw.day(of_classes(unlabelled, apps + half_of_strangers)),
        ),
        "Five unlabelled captures an app": (model, draw.day(draw.unlabelled(5))),
        "A NAT of ten phones": (model, without_truth(behind_a_nat(unlabelled, seed=draw.seed))),
    }
    return {
        name: [*open_rates(before, draw.test), *open_rates(before.adapt(day), draw.test)]
        for name, (before, day) in cases.items()
    }


def grouping_figures(groups: pl.Series, truth: pl.Series) -> list[float]:
    """Return purity, the share grouped, the groups, their apps, and the most of one app."""
    flows = pl.DataFrame({"group": groups, "app": truth}).drop_nulls()
    counts = flows.group_by("group", "app").len().sort("len", descending=True)
    leading = counts.unique("group", keep="first")
    purity = leading["len"].sum() / len(flows)
    by_app = leading["app"].unique_counts()
    return [purity, len(flows) / len(groups), len(leading), len(by_app), by_app.max()]


def k_means(base: Model, flows: pl.DataFrame, count: int, share: float) -> pl.Series:
    """The simple baseline: cluster the embeddings, and keep this share of the most central."""
    distances = KMeans(count, n_init=1, random_state=0).fit_transform(base.embed(flows))
    closest = distances.min(axis=1)
    is_far = closest > np.quantile(closest, share)
    return pl.Series(distances.argmin(axis=1)).set(pl.Series(is_far), None)


def discovery(base: Model, draw: Draw) -> dict[str, list[float]]:
    def row(day: pl.DataFrame, model: Model | None = None) -> list[float]:
        groups = trafficfsl.discover(without_truth(day), model)["group"]
        return grouping_figures(groups, day["true_label"])

    day = day_on_a_phone(draw.unlabelled(), draw.seed)
    plain = row(day)
    clusters = k_means(base, day, GROUPS_AN_APP * day["true_label"].n_unique(), share=plain[1])
    return {
        "`discover`": plain,
        "with `--model`": row(day, base),
        "k-means on the base model's embeddings": grouping_figures(clusters, day["true_label"]),
        "`discover`, five captures an app": row(day_on_a_phone(draw.unlabelled(5), draw.seed)),
        "`discover`, a NAT of ten phones": row(behind_a_nat(draw.unlabelled(), seed=draw.seed)),
        "`discover`, no times": row(day.drop("start_time")),
    }


def marks(base: Model, draw: Draw) -> dict[str, list[float]]:
    model = base.enroll(of_classes(draw.labelled(1), draw.some_apps(ENROLLED_APPS)), replace=True)
    day = day_on_a_phone(draw.unlabelled(), draw.seed)
    grouped = trafficfsl.discover(without_truth(day), model).with_columns(label=day["true_label"])
    groups = grouped.drop_nulls("group").group_by("group")
    found = groups.agg(pl.col("label").mode().first(), pl.col("known_as").first(), pl.len())
    is_known = pl.col("label").is_in(model.classes)
    is_right = pl.col("known_as").eq_missing(pl.when(is_known).then("label"))
    share = (pl.col("len") * is_right).sum() / pl.col("len").sum()
    return {
        "Groups of enrolled apps": [found.filter(is_known).select(share).item()],
        "Groups of unknown apps": [found.filter(~is_known).select(share).item()],
    }


def with_longer_requests(flows: pl.DataFrame) -> pl.DataFrame:
    """Stand in for an update that changes a header or the TLS library."""
    packets = flows.select("sizes", "directions").with_row_index().explode("sizes", "directions")
    grows = (pl.col("directions") > 0) & (pl.col("sizes") < LARGEST_GROWN)
    sizes = (pl.col("sizes") + ADDED_BYTES * grows).cast(pl.Int32)
    return flows.with_columns(packets.group_by("index", maintain_order=True).agg(sizes)["sizes"])


def drift(base: Model, draw: Draw) -> dict[str, list[float]]:
    def row(model: Model, flows: pl.DataFrame, judged: pl.DataFrame) -> list[float]:
        """`judged` are the flows whose apps are counted."""
        found = trafficfsl.drift(model, draw.day(flows))
        statuses = found.filter(pl.col("class").is_in(judged["label"].unique().implode()))["status"]
        shares = [(statuses == status).mean() for status in ("as enrolled", "changed", "not seen")]
        return [*shares, model.predict(judged)["prediction"].eq_missing(judged["label"]).mean()]

    model = base.enroll(draw.labelled(1), replace=True)
    flows = draw.unlabelled()
    is_picked = pl.col("label").is_in(draw.some_apps(8))
    others = flows.filter(~is_picked)
    updated = with_longer_requests(flows.filter(is_picked))
    date = pl.col("start_time").min().over("capture").dt.date()
    turn = pl.col("turn").rank("dense").over("label")
    first_day = draw.flows.filter(date == date.min()).filter(turn == 1)
    last_day = draw.flows.filter(date == date.max())
    return {
        "Other captures of the same days": row(model, flows, flows),
        "Enrolled on the first day, seen on the last": row(
            base.enroll(first_day, replace=True), last_day, last_day
        ),
        f"Requests {ADDED_BYTES} bytes longer": row(model, pl.concat([others, updated]), updated),
        "The app does not run": row(model, others, flows.filter(is_picked)),
    }


RATES = ("Named right", "False alarms")
PARTS: dict[str, tuple[Callable[[Model, Draw], dict[str, list[float]]], tuple[str, ...]]] = {
    "all-known": (all_known, ("Enrolled", "Before", "Self-trained", "Adapted", "With the labels")),
    "ideas": (ideas, ("", *RATES)),
    "hard-cases": (
        hard_cases,
        ("", *(f"{when}: {rate}" for when in ("Before", "After") for rate in RATES)),
    ),
    "discover": (discovery, ("", "Purity", "Grouped", "Groups", "Apps with one", "Most an app")),
    "marks": (marks, ("", "Marked right, by their flows")),
    "drift": (drift, ("", "as enrolled", "changed", "not seen", "Named right")),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flows", type=Path, help="a flow table")
    parser.add_argument("--model", type=Path, help="fitted on the base apps, to save that time")
    parser.add_argument("--tuning", action="store_true", help="leave the test apps untouched")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--draws", type=int, default=5)
    given = parser.parse_args()

    flows = trafficfsl.read_flows(given.flows)
    base_apps, validation, test = by_popularity(flows)
    unseen = validation + test
    if given.tuning:
        unseen = base_apps[TUNING_BASE_APPS:] + validation
        base_apps = base_apps[:TUNING_BASE_APPS]
    if given.model:
        base = trafficfsl.load_model(given.model)
    else:
        base = trafficfsl.fit(of_classes(flows, base_apps))
    draws = [Draw.of(of_classes(flows, unseen), seed) for seed in range(given.draws)]
    for part in given.only:
        measure, header = PARTS[part]
        results = list(map(functools.partial(measure, base), draws))
        rows = [[name, *np.mean([each[name] for each in results], axis=0)] for name in results[0]]
        print_table(f"{part}, mean of {len(draws)} draws", header, rows)


if __name__ == "__main__":
    main()
