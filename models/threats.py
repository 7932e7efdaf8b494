"""Measures one-class detectors of threats, on machines that are busy with ordinary traffic.

python models/threats.py threats.parquet ordinary.parquet

Both are tables of sequences with addresses and times. `ordinary` has a column `site`.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from recipe import print_table
from sklearn.feature_extraction.text import TfidfVectorizer

import trafficfsl

ENROLLED = 2  # captures, unless that leaves no other
SOUGHT = 10  # later captures
MOST_DRAWS = 6  # of a threat, spread over its captures
COVER_FLOWS = 150  # ordinary ones, on each infected machine
QUIET = pl.duration(minutes=5)  # a baseline's hits that are closer together make one alert
MARGIN = 1.2  # of the nearest neighbour, over the best match in the background
BEAT_TOLERANCE = 0.1  # in the logarithm of a period
START = pl.col("start_time")

Detector = Callable[[pl.DataFrame], pl.DataFrame]  # flows to alerts, each with a `client_ip`


def as_alerts(hits: pl.DataFrame) -> pl.DataFrame:
    pause = START.diff().over("client_ip")
    return hits.sort(START).filter((pause > QUIET).fill_null(True))


def nearest_neighbour(examples: pl.DataFrame, background: pl.DataFrame) -> Detector:
    """TF-IDF over the first 20 sizes: exact, and by position to 8 and to 64 bytes."""

    def tokens(flows: pl.DataFrame) -> list[list[str]]:
        series = flows.select((pl.col("sizes") * pl.col("directions")).list.head(20)).to_series()
        return [
            [*map(str, sizes)]
            + [f"{at} {size // grid} {grid}" for at, size in enumerate(sizes) for grid in (8, 64)]
            for sizes in series.to_list()
        ]

    tf_idf = TfidfVectorizer(analyzer=iter, binary=True).fit(tokens(background) + tokens(examples))
    enrolled = tf_idf.transform(tokens(examples))

    def best_match(flows: pl.DataFrame) -> np.ndarray:
        return (enrolled @ tf_idf.transform(tokens(flows)).T).max(axis=0).toarray()[0]

    bar = MARGIN * best_match(background).max()
    return lambda flows: as_alerts(flows.filter(best_match(flows) > bar))


def beats(flows: pl.DataFrame) -> pl.DataFrame:
    """Return the flows that end three like pauses between a client's flows to one server."""
    pair = ("capture", "client_ip", "server_ip", "server_port")
    seconds = START.diff().over(pair).dt.total_microseconds() / 1e6
    paused = flows.sort(START).with_columns(pause=seconds.log()).filter(pl.col("pause") >= 0)
    pause = pl.col("pause")
    is_steady = (pause.rolling_max(3) - pause.rolling_min(3)).over(pair) < BEAT_TOLERANCE
    return paused.with_columns(period=pause.rolling_mean(3).over(pair)).filter(is_steady)


def rhythm(examples: pl.DataFrame, background: pl.DataFrame) -> Detector:
    """A beacon's period, unless the background has it too."""

    def is_near(found: pl.DataFrame, others: pl.DataFrame) -> np.ndarray:
        distances = np.subtract.outer(found["period"].to_numpy(), others["period"].to_numpy())
        return (np.abs(distances) < BEAT_TOLERANCE / 2).any(axis=1)

    own = beats(examples)
    own = own.filter(~is_near(own, beats(background)))

    def detect(flows: pl.DataFrame) -> pl.DataFrame:
        found = beats(flows)
        return as_alerts(found.filter(is_near(found, own)))

    return detect


def detectors(examples: pl.DataFrame, background: pl.DataFrame) -> dict[str, Detector]:
    alone = trafficfsl.fit(examples, label=examples["label"][0])
    model = alone.enroll(background=background)
    by_rhythm = rhythm(examples, background)

    def activities(flows: pl.DataFrame, model: trafficfsl.Model = model) -> pl.DataFrame:
        return model.predict(flows, by="activity").select("client_ip")

    return {
        "`--by activity`, no background": lambda flows: activities(flows, alone),
        "`--by activity`": activities,
        "the same, or a beacon's period": lambda flows: pl.concat(
            [activities(flows), by_rhythm(flows).select("client_ip")]
        ),
        "any named flow": lambda flows: as_alerts(model.predict(flows).drop_nulls("prediction")),
        "nearest neighbour": nearest_neighbour(examples, background),
    }


def infected(captures: list[pl.DataFrame], ordinary: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Give each capture a machine, which also sends some ordinary flows at random times."""
    random = np.random.default_rng(seed)
    machines = []
    for number, own in enumerate(captures):
        cover = ordinary.slice(int(random.integers(len(ordinary) - COVER_FLOWS)), COVER_FLOWS)
        first, last = own["start_time"].dt.epoch().sort()[[0, -1]]
        times = np.sort(random.integers(first - 30_000_000, last + 30_000_000, COVER_FLOWS))
        cover = cover.with_columns(start_time=pl.Series(times).cast(own["start_time"].dtype))
        both = pl.concat([own, cover], how="diagonal_relaxed")
        machines.append(both.with_columns(client_ip=pl.lit(f"10.1.0.{number + 1}")))
    return pl.concat(machines).drop("client_mac", "server_mac").with_columns(capture=pl.lit("site"))


def figures(threats: pl.DataFrame, ordinary: pl.DataFrame) -> Iterator[dict[str, object]]:
    """The later half of each site's ordinary traffic is watched, and the rest is background."""
    is_later = START.median().over("site") < START
    background, watched = ordinary.filter(~is_later), ordinary.filter(is_later)
    for (threat,), flows in threats.sort("label", START).group_by("label", maintain_order=True):
        captures = flows.partition_by("capture")
        count = min(ENROLLED, len(captures) - 1)
        firsts = range(0, len(captures) - count, max(count, len(captures) // MOST_DRAWS))
        for first in itertools.islice(firsts, MOST_DRAWS):
            sought = captures[first + count :][:SOUGHT]
            site = infected(sought, watched, first)
            examples = pl.concat(captures[first : first + count])
            for name, detect in detectors(examples, background).items():
                by_cover = {*detect(site.filter(pl.col("label").is_null()))["client_ip"]}
                yield {
                    "Detector": name,
                    "threat": threat,
                    "Machines found": len({*detect(site)["client_ip"]} - by_cover) / len(sought),
                    "False alerts in 10,000 flows": 10_000 * len(detect(watched)) / len(watched),
                }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("threats", type=Path)
    parser.add_argument("ordinary", type=Path)
    given = parser.parse_args()
    warnings.simplefilter("ignore", trafficfsl.TrafficWarning)
    threats, ordinary = (
        trafficfsl.import_flows(path).filter(pl.col("sizes").list.len() > 0)
        for path in (given.threats, given.ordinary)
    )
    ordinary = ordinary.sort("site", START).with_columns(label=pl.lit(None, pl.String))
    draws = pl.DataFrame(figures(threats, ordinary))
    by_threat = draws.group_by("Detector", "threat", maintain_order=True).mean()
    print_table("By threat", by_threat.columns, by_threat.rows())
    means = by_threat.drop("threat").group_by("Detector", maintain_order=True).mean()
    title = f"Means over the threats, from {len(draws) // len(means)} detectors"
    print_table(title, means.columns, means.rows())


if __name__ == "__main__":
    main()
