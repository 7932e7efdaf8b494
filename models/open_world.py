"""Known flows named right against unknown flows named, beside the simple baselines.

python models/open_world.py android.parquet sites.parquet pages.parquet streams.parquet \
    tunnelled.parquet iscx.parquet iot.parquet captures/

The folder of captures holds phone-apps/, phone-other/, replay/ and targets/.
"""

import functools
from collections.abc import Callable, Iterator

import polars as pl
from open_world_ablations import ABLATIONS
from open_world_draws import (
    Draw,
    by_captures,
    by_flows,
    detectors,
    half_the_classes,
    phone_apps,
    these_classes,
    with_narrow_background,
    with_other_background,
    with_payload,
)
from open_world_scores import BASELINES, baseline_figure, figures
from recipe import Experiment, by_popularity, of_classes, print_table

import trafficfsl

TABLES = ("android", "sites", "pages", "streams", "tunnelled", "iscx", "iot", "captures")
PARTS = ("apps", "half", "phone", "targets", "backgrounds", "kinds", "ablations")
HEADER = ("", "Known", "Unknown", "Known at 1%", "Unknown", "Captures", "Unknown", "Expected")
# One device of each maker: a maker's devices share their firmware.
IOT_DEVICES = (
    *("Aria", "D-LinkCam", "EdimaxPlug1101W", "EdnetCam1", "HomeMaticPlug", "HueBridge"),
    *("Lightify", "MAXGateway", "SmarterCoffee", "TP-LinkPlugHS100", "WeMoSwitch", "Withings"),
)

Draws = Callable[[], Iterator[Draw]]
Enrol = Callable[[Draw], trafficfsl.Model]
Row = tuple[str, Draws, Enrol]


def fitted(draw: Draw, **options: bool) -> trafficfsl.Model:
    labels = draw.enrolled["label"].unique()
    label = labels[0] if len(labels) == 1 else None
    return trafficfsl.fit(draw.enrolled, label=label, background=draw.background, **options)


def app_rows(android: pl.DataFrame) -> list[Row]:
    base_apps, validation, test = by_popularity(android)
    unseen = of_classes(android, validation + test)
    base = functools.cache(lambda: trafficfsl.fit(of_classes(android, base_apps)))

    def on_base(draw: Draw, replace: bool = True) -> trafficfsl.Model:
        return base().enroll(draw.enrolled, replace, background=draw.background)

    five = functools.partial(by_captures, unseen, ways=5, captures=1, count=24)
    return [
        ("5 of 16 apps, on the base model", five, on_base),
        ("and with background", functools.partial(five, count=10, with_background=True), on_base),
        ("with no base model", five, fitted),
        ("beside the 24 base apps", five, functools.partial(on_base, replace=False)),
        ("all 16, on the base model", functools.partial(five, ways=16, count=5), on_base),
    ]


def capture_rows(part: str, read: Callable[[str], pl.DataFrame]) -> list[Row]:
    others = pl.concat([read("phone-other"), read("replay")])
    if part == "phone":
        draws = functools.partial(phone_apps, read("phone-apps"), others, count=20)
        with_names = functools.partial(fitted, read_names=True)
        return [("4 phone apps", draws, fitted), ("with --read-names", draws, with_names)]
    everything = pl.concat([others, read("phone-apps")])
    alone = functools.partial(detectors, read("targets"), everything, count=1)
    aided = functools.partial(alone, count=6, with_background=True)
    return [("detectors", alone, fitted), ("with background", aided, fitted)]


def background_rows(apps: pl.DataFrame, devices: pl.DataFrame) -> list[Row]:
    alone = functools.partial(by_captures, apps, ways=1, captures=2, count=16)
    aided = functools.partial(alone, with_background=True)
    return [
        ("1 app, two captures", alone, fitted),
        ("with the other apps as background", aided, fitted),
        ("with IoT devices", lambda: with_other_background(alone(), devices), fitted),
        ("with 4 apps, against the others", lambda: with_narrow_background(aided(), 4), fitted),
    ]


def kind_rows(read: Callable[[str], pl.DataFrame]) -> Iterator[Row]:
    for table, shots, all_ways in (
        ("sites", 5, (1, 5, 50)),
        ("pages", 5, (1, 10)),
        ("streams", 20, (1, 3)),
        ("tunnelled", 3, (1, 20)),
        ("iscx", 20, (1, 5)),
    ):
        for ways in all_ways:
            count = 12 if ways <= 10 else 3
            draws = functools.partial(by_flows, read(table), ways, shots, count)
            yield f"{table}, {ways} of {shots} flows", draws, fitted
    cleaned = read("iscx").filter(~pl.col("chatter"), pl.col("sizes").list.len() > 2)
    cleaned = cleaned.filter(pl.len().over("label") >= 40)
    yield "iscx without chatter, 5 of 20 flows", lambda: by_flows(cleaned, 5, 20, 12), fitted
    devices = of_classes(read("iot"), IOT_DEVICES)
    for ways in (1, 6):
        draws = functools.partial(by_captures, devices, ways, captures=2, count=12)
        yield f"iot, {ways} of 2 captures", draws, fitted
    yield "iot with twins, 15 of 2 captures", lambda: by_captures(read("iot"), 15, 2, 6), fitted


@functools.cache
def baseline_figures(draws: Draws) -> list[float | None]:
    return [baseline_figure(method, draws()) for method in BASELINES]


def measured(draws: Draws, enrol: Enrol) -> list[float | None]:
    return [*figures((enrol(draw), draw) for draw in draws()), *baseline_figures(draws)]


def print_ablations(experiment: Experiment, rows: list[Row]) -> None:
    by_name = {name: (draws, enrol) for name, draws, enrol in rows}

    def without(part: str) -> list[float | None]:
        name, taken_out = ABLATIONS[part]
        draws, enrol = by_name[name]
        with taken_out:
            return [name, *figures((enrol(draw), draw) for draw in draws())[:2]]

    cells = ([part, *experiment.cell(f"without {part}", without, part)] for part in ABLATIONS)
    print_table("ablations", ["Without", "Row", "Known", "Unknown"], cells)


def main() -> None:
    experiment = Experiment(__doc__ or "", TABLES, PARTS)
    given = experiment.given

    @functools.cache
    def table(name: str) -> pl.DataFrame:
        return with_payload(trafficfsl.read_flows(getattr(given, name)))

    def captures(folder: str) -> pl.DataFrame:
        return with_payload(trafficfsl.extract_flows(given.captures / folder))

    def half_rows() -> list[Row]:
        draws = functools.partial(half_the_classes, table("android"), count=3)
        most_used = by_popularity(table("android"))[0][:20]
        return [
            ("20 apps, all their training captures", draws, fitted),
            ("the 20 most used", lambda: these_classes(table("android"), most_used), fitted),
        ]

    def unseen_apps() -> pl.DataFrame:
        _, validation, test = by_popularity(table("android"))
        return of_classes(table("android"), validation + test)

    rows_of = {
        "apps": lambda: app_rows(table("android")),
        "half": half_rows,
        "phone": lambda: capture_rows("phone", captures),
        "targets": lambda: capture_rows("targets", captures),
        "backgrounds": lambda: background_rows(unseen_apps(), table("iot")),
        "kinds": lambda: list(kind_rows(table)),
    }
    for part in given.only:
        if part == "ablations":
            print_ablations(experiment, [row for rows in rows_of.values() for row in rows()])
            continue
        rows = (
            [name, *experiment.cell(f"{part} {name}", measured, draws, enrol)]
            for name, draws, enrol in rows_of[part]()
        )
        print_table(part, [*HEADER, *BASELINES], rows)


if __name__ == "__main__":
    main()
