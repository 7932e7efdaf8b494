"""Measures context, activities, clients and hosts on mixed traffic.

python models/mixed_traffic.py --apps android40.parquet --devices iot-devices/
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from day_on_a_phone import behind_a_nat, day_on_a_phone, without_truth
from recipe import by_popularity, of_classes, place_in_class, print_table
from sklearn.metrics import f1_score

import trafficfsl
from trafficfsl.evaluation.metrics import calibration_error

DAY_CAPTURES = 25  # of each app
ENROLLED_APPS = 5
ACTIVITY_STRAY_SHARE = 0.05
PLAIN_RUN_PAUSE = pl.duration(seconds=15)
CROWD_LAUNCHES = 300
CROWD_MICROSECONDS = 600_000_000
ENROLLED_DEVICES = 8
ENROLLED_RUNS = 3
# By the start of a device's name. Devices of one maker share firmware, or a gateway.
MAKERS = (
    "Aria",
    "D-Link",
    "Edimax",
    "Ednet",
    "HomeMatic|MAX",
    "Hue",
    "Lightify",
    "Smarter|iKettle",
    "TP-Link",
    "WeMo",
    "Withings",
)

Figures = dict[str, float]


def capture_place(flows: pl.DataFrame, seed: int) -> pl.Series:
    """Number each class's captures from 0, in a random order."""
    captures = flows.select("label", "capture").unique().sort("label", "capture")
    captures = captures.with_columns(place=place_in_class(seed))
    return flows.join(captures, ["label", "capture"], maintain_order="left")["place"]


def context_figures(base: trafficfsl.Model, apps: pl.DataFrame, seed: int) -> Iterator[Figures]:
    """Enrol five flows of every app."""
    is_day = capture_place(apps, seed) < DAY_CAPTURES
    model = base.enroll(apps.filter(~is_day).filter(place_in_class(seed) < 5), replace=True)
    for traffic, day in days(apps.filter(is_day), seed):
        for context in (False, True):
            found = model.predict(without_truth(day), context=context)
            is_right = (found["nearest"] == day["true_label"]).to_numpy()
            yield {
                "traffic": traffic,
                "--context": context,
                "macro-F1": f1_score(day["true_label"], found["nearest"], average="macro"),
                "calibration error": calibration_error(found["confidence"].to_numpy(), is_right),
            }


def days(flows: pl.DataFrame, seed: int, **options: float) -> list[tuple[str, pl.DataFrame]]:
    return [
        ("a phone", day_on_a_phone(flows, seed, **options)),
        ("ten behind a NAT", behind_a_nat(flows, 10, seed, **options)),
    ]


def open_world(
    base: trafficfsl.Model | None, apps: pl.DataFrame, seed: int
) -> tuple[trafficfsl.Model, pl.DataFrame]:
    """Return a model of five apps from one capture each, and other captures of all apps."""
    place = capture_place(apps, seed)
    names = apps["label"].unique().sort()
    chosen = np.random.default_rng(seed).choice(names, ENROLLED_APPS, replace=False)
    support = of_classes(apps.filter(place == DAY_CAPTURES), list(chosen))
    model = base.enroll(support, replace=True) if base else trafficfsl.fit(support)
    return model, apps.filter(place < DAY_CAPTURES)


def naming_figures(model: trafficfsl.Model, flows: pl.DataFrame, seed: int) -> Iterator[Figures]:
    for traffic, day in days(flows, seed):
        for context in (False, True):
            found = model.predict(day.drop("true_capture", "is_stray"), context=context)
            is_known = pl.col("true_label").is_in(model.classes)
            is_right = pl.col("prediction").eq_missing(pl.col("true_label"))
            by_class = found.filter(is_known).group_by("true_label").agg(right=is_right.mean())
            yield {
                "traffic": traffic,
                "--context": context,
                "known flows named right": by_class["right"].mean(),
                "unknown flows named": found.filter(~is_known)["prediction"].is_not_null().mean(),
            }


def plain_runs(model: trafficfsl.Model, day: pl.DataFrame) -> pl.DataFrame:
    """The baseline: two or more flows named alike, with short pauses."""
    named = model.predict(day).drop_nulls("prediction").sort("prediction", "start_time")
    pause = pl.col("start_time").diff().over("prediction")
    return (
        named.group_by("prediction", run=(pause > PLAIN_RUN_PAUSE).fill_null(True).cum_sum())
        .agg(first_seen=pl.min("start_time"), last_seen=pl.max("start_time"), flows=pl.len())
        .filter(pl.col("flows") >= 2)
    )


def activity_figures(model: trafficfsl.Model, flows: pl.DataFrame, seed: int) -> Iterator[Figures]:
    """A row is true, and an activity found, where the two overlap in time and have one class."""
    for traffic, day in days(flows, seed, stray_share=ACTIVITY_STRAY_SHARE):
        launches = (
            day.filter(~pl.col("is_stray"), pl.col("true_label").is_in(model.classes))
            .group_by("true_capture", prediction="true_label")
            .agg(start=pl.min("start_time"), end=pl.max("start_time"))
        )
        hours = (day["start_time"].max() - day["start_time"].min()).total_seconds() / 3600
        answers = {
            "runs of named flows": plain_runs(model, without_truth(day)),
            "--by activity": model.predict(without_truth(day), by="activity"),
        }
        for answer, rows in answers.items():
            pairs = rows.with_row_index("row").join(launches, on="prediction")
            hits = pairs.filter(
                pl.col("first_seen") <= pl.col("end"), pl.col("last_seen") >= pl.col("start")
            )
            yield {
                "traffic": traffic,
                "answer": answer,
                "true activities found": hits["true_capture"].n_unique() / len(launches),
                "rows that are true": hits["row"].n_unique() / max(len(rows), 1),
                "false rows an hour": (len(rows) - hits["row"].n_unique()) / hours,
            }


def client_figures(model: trafficfsl.Model, flows: pl.DataFrame, seed: int) -> Iterator[Figures]:
    """Clients that run one app, or only unknown ones."""
    is_known = pl.col("true_label").is_in(model.classes)
    day = day_on_a_phone(flows, seed, stray_share=0)
    clients = {
        "one launch": pl.col("true_capture"),
        "25 launches of one app": pl.col("true_label"),
        "a day of all 11 unknown apps": pl.when(~is_known).then(pl.lit("day")),
    }
    for kind, client in clients.items():
        traffic = day.with_columns(client_ip=client).drop_nulls("client_ip")
        truth = traffic.select("client_ip", "true_label").unique("client_ip")
        rows = model.predict(without_truth(traffic), by="client").join(truth, on="client_ip")
        found = rows.group_by("client_ip").agg(
            known=is_known.first(),
            named=pl.col("prediction").is_not_null().any(),
            right=(pl.col("prediction") == pl.col("true_label")).any(),
        )
        yield {
            "a client is": kind,
            "its app listed": found.filter("known")["right"].mean(),
            "unknown clients with a class": found.filter(~pl.col("known"))["named"].mean(),
        }


def crowd_figures(model: trafficfsl.Model, flows: pl.DataFrame, seed: int) -> Iterator[Figures]:
    """Launch other apps behind one address, within ten minutes. No enrolled app runs."""
    others = flows.filter(~pl.col("label").is_in(model.classes))
    random = np.random.default_rng(seed)
    captures = others["capture"].unique().sort().to_list()
    launches = pl.DataFrame(
        {
            "capture": random.choice(captures, CROWD_LAUNCHES),
            "delay": random.integers(0, CROWD_MICROSECONDS, CROWD_LAUNCHES),
        }
    )
    since_first = pl.col("start_time") - pl.col("start_time").min().over("capture")
    crowd = others.join(launches, on="capture").with_columns(
        start_time=pl.col("start_time").min() + since_first + pl.duration(microseconds="delay"),
        client_ip=pl.lit("192.0.2.10"),
        capture=pl.lit("crowd"),
        label=None,
    )
    named = model.predict(crowd).drop_nulls("prediction")
    answers = {
        "two named flows": named.filter(pl.len().over("prediction") >= 2),
        "--by client": model.predict(crowd, by="client").drop_nulls("prediction"),
    }
    for answer, rows in answers.items():
        yield {
            "answer": answer,
            "absent apps listed": rows["prediction"].n_unique() / ENROLLED_APPS,
        }


def device_macs(devices: pl.DataFrame) -> dict[str, str]:
    """A device's MAC is the busiest one that the captures of no other maker have."""
    maker = pl.col("label").str.extract(f"^({'|'.join(MAKERS)})")
    ends = devices.select("label", maker=maker, mac=pl.concat_list("client_mac", "server_mac"))
    own = ends.explode("mac").filter(pl.col("maker").n_unique().over("mac") <= 2)
    own = own.filter(pl.col("mac").str.contains("^.[02468ace]"))
    busiest = own.group_by("label", "mac").len().sort("len", "mac").unique("label", keep="last")
    return dict(busiest.select("label", "mac").rows())


def host_figures(devices: pl.DataFrame, seed: int, enrolled_count: int) -> Iterator[Figures]:
    """Play one other run of a device of each maker, all at once."""
    random = np.random.default_rng(seed)
    macs = device_macs(devices)
    runs = devices.group_by("label").agg(pl.col("capture").n_unique()).sort("label")
    names = runs.filter(pl.col("capture") > ENROLLED_RUNS)["label"]
    chosen = [random.choice(names.filter(names.str.contains(f"^({maker})"))) for maker in MAKERS]
    enrolled = list(random.permutation(chosen)[:enrolled_count])
    flows = of_classes(devices, chosen)
    place = capture_place(flows, seed)
    support = of_classes(flows.filter(place < ENROLLED_RUNS), enrolled)
    model = trafficfsl.fit(support, label=enrolled[0] if enrolled_count == 1 else None)

    since_first = pl.col("start_time") - pl.col("start_time").min().over("capture")
    site = flows.filter(place == ENROLLED_RUNS).with_columns(
        start_time=pl.col("start_time").min() + since_first, capture=pl.lit("site"), label=None
    )
    hosts = model.predict(site, by="host")
    named = model.predict(site.with_columns(mac="client_mac")).drop_nulls("prediction")
    votes = named.group_by("mac").agg(pl.col("prediction").mode().min())
    unknown = [name for name in chosen if name not in enrolled]
    others = [
        mac for mac in hosts["mac"].drop_nulls() if mac not in {macs[name] for name in chosen}
    ]
    for answer, rows in (("most named flows of a MAC", votes), ("--by host", hosts)):
        verdicts = dict(rows.select("mac", "prediction").rows())
        yield {
            "devices enrolled": enrolled_count,
            "answer": answer,
            "named right": np.mean([verdicts.get(macs[name]) == name for name in enrolled]),
            "never enrolled, but named": np.mean(
                [bool(verdicts.get(macs[name])) for name in unknown]
            ),
            "router and phones named": np.mean([bool(verdicts.get(mac)) for mac in others]),
        }


def twin_figures(devices: pl.DataFrame, seed: int) -> Iterator[Figures]:
    """Enrol eight of all the devices, twins included, and ask about one other run of each."""
    macs = device_macs(devices)
    enrolled = np.random.default_rng(seed).permutation(sorted(macs))[:ENROLLED_DEVICES].tolist()
    place = capture_place(devices, seed)
    early = devices.filter(place < ENROLLED_RUNS)
    is_enrolled = pl.col("label").is_in(enrolled)
    backgrounds = {"none": None, "the others": early.filter(~is_enrolled).with_columns(label=None)}
    runs = devices.filter(place == ENROLLED_RUNS).partition_by("label", as_dict=True)
    for kind, background in backgrounds.items():
        model = trafficfsl.fit(early.filter(is_enrolled), background=background)
        verdicts = {}
        for (name,), run in runs.items():
            hosts = model.predict(run.with_columns(label=None), by="host")
            verdicts[name] = dict(hosts.select("mac", "prediction").rows()).get(macs[name])
        yield {
            "background": kind,
            "named right": np.mean([verdicts[name] == name for name in verdicts.keys() & enrolled]),
            "others named": np.mean([bool(verdicts[name]) for name in verdicts.keys() - enrolled]),
        }


def print_means(title: str, figures: list[Figures], *keys: str) -> None:
    means = pl.DataFrame(figures).group_by(keys, maintain_order=True).mean()
    print_table(title, means.columns, means.rows())


def measure_phones(table: Path, base_file: Path | None, draws: range) -> None:
    flows = trafficfsl.read_flows(table)
    base_classes, validation, test = by_popularity(flows)
    base = (
        trafficfsl.load_model(base_file)
        if base_file
        else trafficfsl.fit(of_classes(flows, base_classes))
    )
    apps = of_classes(flows, validation + test)

    figures = [row for seed in draws for row in context_figures(base, apps, seed)]
    print_means("All 16 apps, five flows each", figures, "traffic", "--context")
    for title, start in (("on the base model", base), ("with no base model", None)):
        worlds = [(*open_world(start, apps, seed), seed) for seed in draws]
        for measure, keys in (
            (naming_figures, ("traffic", "--context")),
            (activity_figures, ("traffic", "answer")),
            (client_figures, ("a client is",)),
            (crowd_figures, ("answer",)),
        ):
            figures = [row for world in worlds for row in measure(*world)]
            print_means(f"5 of the apps, one capture each, {title}", figures, *keys)


def measure_sites(folder: Path, draws: range) -> None:
    devices = trafficfsl.extract_flows(folder)
    counts = (ENROLLED_DEVICES, 3, 1)
    figures = [
        row for count in counts for seed in draws for row in host_figures(devices, seed, count)
    ]
    print_means("Sites of 11 devices", figures, "devices enrolled", "answer")
    figures = [row for seed in draws for row in twin_figures(devices, seed)]
    print_means("Eight of all devices", figures, "background")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--apps", type=Path, help="the flow table of the 40 Android apps")
    parser.add_argument("--base", type=Path, help="a model of their 24 base classes, if fitted")
    parser.add_argument("--devices", type=Path, help="IoT Sentinel's captures, a folder a device")
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", "The background looks like")  # twins do
    seeds = range(given.first_seed, given.first_seed + given.draws)
    if given.apps:
        measure_phones(given.apps, given.base, seeds)
    if given.devices:
        measure_sites(given.devices, seeds)
