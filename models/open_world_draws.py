"""Draws of what is enrolled, what is background, and what is asked, for `open_world.py`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from recipe import of_classes

from trafficfsl.models.data.reader import has_payload

MOST_ASKED = 3000  # known flows of a draw, and as many unknown ones


class Draw(NamedTuple):
    enrolled: pl.DataFrame
    known: pl.DataFrame
    unknown: pl.DataFrame
    background: pl.DataFrame | None = None


def with_payload(flows: pl.DataFrame) -> pl.DataFrame:
    return flows.filter(has_payload(flows))


def _shuffled_captures(flows: pl.DataFrame, random: np.random.Generator) -> pl.DataFrame:
    """Number each class's captures from 0, at random, as `place`, out of `places`."""
    captures = flows.select("label", "capture").unique().sort("label", "capture")
    numbered = captures[random.permutation(len(captures))].with_columns(
        place=pl.int_range(pl.len()).over("label"), places=pl.len().over("label")
    )
    plain = flows.drop("place", "places", strict=False)
    return plain.join(numbered, on=["label", "capture"], nulls_equal=True, maintain_order="left")


def _asked(flows: pl.DataFrame) -> pl.DataFrame:
    """Keep about `MOST_ASKED` flows, in whole captures of every class."""
    share = MOST_ASKED / max(len(flows), 1)
    place = pl.col("place").rank("dense").over("label")
    return flows.filter(place <= (share * place.max().over("label")).ceil())


def _split_classes(
    flows: pl.DataFrame, ways: int, random: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    flows = _shuffled_captures(flows, random)
    labels = random.permutation(flows["label"].unique().sort().to_list()).tolist()
    return of_classes(flows, labels[:ways]), of_classes(flows, labels[ways:])


def by_captures(
    flows: pl.DataFrame, ways: int, captures: int, count: int, with_background: bool = False
) -> Iterator[Draw]:
    """The background is every second capture of the unknown classes."""
    random = np.random.default_rng(0)
    for _ in range(count):
        own, others = _split_classes(flows, ways, random)
        is_enrolled = pl.col("place") < captures
        is_background = pl.col("place") % 2 == 0
        yield Draw(
            enrolled=own.filter(is_enrolled),
            known=_asked(own.filter(~is_enrolled)),
            unknown=_asked(others.filter(~is_background)),
            background=others.filter(is_background) if with_background else None,
        )


def by_flows(flows: pl.DataFrame, ways: int, shots: int, count: int) -> Iterator[Draw]:
    """The flows are taken from a class's first captures, and the others are asked."""
    random = np.random.default_rng(0)
    for _ in range(count):
        own, others = _split_classes(flows, ways, random)
        own = own[random.permutation(len(own))].sort("place", maintain_order=True)
        enrolled = own.filter(pl.int_range(pl.len()).over("label") < shots)
        known = own.join(enrolled, on=["label", "capture"], how="anti")
        yield Draw(enrolled, _asked(known), _asked(others))


def with_other_background(draws: Iterator[Draw], background: pl.DataFrame) -> Iterator[Draw]:
    return (draw._replace(background=background) for draw in draws)


def with_narrow_background(draws: Iterator[Draw], classes: int) -> Iterator[Draw]:
    """Keep so many classes in the background, and ask only the others."""
    for seed, draw in enumerate(draws):
        labels = draw.background["label"].unique().sort().shuffle(seed).to_list()
        yield draw._replace(
            unknown=of_classes(draw.unknown, labels[classes:]),
            background=of_classes(draw.background, labels[:classes]),
        )


def these_classes(flows: pl.DataFrame, names: list[str]) -> Iterator[Draw]:
    flows = _shuffled_captures(flows, np.random.default_rng(0))
    yield _most_captures(of_classes(flows, names), flows.filter(~pl.col("label").is_in(names)))


def half_the_classes(flows: pl.DataFrame, count: int) -> Iterator[Draw]:
    random = np.random.default_rng(0)
    for _ in range(count):
        yield _most_captures(*_split_classes(flows, flows["label"].n_unique() // 2, random))


def _most_captures(own: pl.DataFrame, others: pl.DataFrame) -> Draw:
    is_enrolled = pl.col("place") < 0.8 * pl.col("places")
    return Draw(own.filter(is_enrolled), _asked(own.filter(~is_enrolled)), _asked(others))


def phone_apps(apps: pl.DataFrame, others: pl.DataFrame, count: int) -> Iterator[Draw]:
    random = np.random.default_rng(0)
    for _ in range(count):
        own = _shuffled_captures(apps, random)
        is_enrolled = pl.col("place") < 2
        yield Draw(own.filter(is_enrolled), own.filter(~is_enrolled), others)


def detectors(
    targets: pl.DataFrame, others: pl.DataFrame, count: int, with_background: bool = False
) -> Iterator[Draw]:
    """Each capture of `targets` is a class, of which every second flow is enrolled."""
    random = np.random.default_rng(0)
    targets = targets.with_columns(label="capture")
    everything = pl.concat([targets, others]).with_columns(label=pl.lit(None, pl.String))
    for _ in range(count):
        for (name,), own in targets.group_by("capture", maintain_order=True):
            rest = _shuffled_captures(everything.filter(pl.col("capture") != name), random)
            is_background = (pl.col("place") % 2 == 0) & with_background
            yield Draw(
                enrolled=own.gather_every(2),
                known=own.gather_every(2, offset=1),
                unknown=rest.filter(~is_background),
                background=rest.filter(is_background) if with_background else None,
            )
