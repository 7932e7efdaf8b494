"""Test traffic from labelled captures: a day on one phone, or on several behind one address."""

import numpy as np
import polars as pl

OVERLAPPING_SHARE = 1 / 3  # of captures, which start before the last has ended
MEAN_PAUSE_SECONDS = 20.0
STRAY_SHARE = 0.15  # of flows, which move to a random time, as background traffic does
FIRST_MOMENT = np.datetime64("2024-03-01T08:00:00", "us")
MICROSECONDS = 1_000_000


def day_on_a_phone(
    flows: pl.DataFrame,
    seed: int = 0,
    stray_share: float = STRAY_SHARE,
    client_ip: str = "192.0.2.10",
) -> pl.DataFrame:
    """Play the captures one after another, in random order, and return the flows in time order.

    `capture` and `label` are erased. The truth stays in `true_capture`, `true_label` and
    `is_stray`: pass the result through `without_truth` before a model sees it.
    """
    random = np.random.default_rng(seed)
    since_first = pl.col("start_time") - pl.col("start_time").min().over("capture")
    seconds = (
        flows.select(since_first.dt.total_microseconds()).to_series().to_numpy() / MICROSECONDS
    )
    captures = flows["capture"].rank("dense").to_numpy() - 1
    lengths = np.zeros(captures.max() + 1)
    np.maximum.at(lengths, captures, seconds)

    seconds = seconds + _starts(lengths, random)[captures]
    is_stray = random.random(len(flows)) < stray_share
    seconds[is_stray] = random.uniform(0, seconds.max(), is_stray.sum())
    times = FIRST_MOMENT + (seconds * MICROSECONDS).astype("timedelta64[us]")
    return flows.with_columns(
        true_capture="capture",
        true_label="label",
        is_stray=pl.Series(is_stray),
        capture=pl.lit("day"),
        label=pl.lit(None, pl.String),
        client_ip=pl.lit(client_ip),
        start_time=pl.Series(times).dt.replace_time_zone("UTC"),
    ).sort("start_time", maintain_order=True)


def behind_a_nat(
    flows: pl.DataFrame, phones: int = 10, seed: int = 0, stray_share: float = STRAY_SHARE
) -> pl.DataFrame:
    """Deal the captures out to phones whose days run side by side, at one address."""
    captures = flows["capture"].rank("dense").to_numpy() - 1
    owners = np.random.default_rng(seed).permutation(captures.max() + 1)[captures] % phones
    days = (
        day_on_a_phone(flows.filter(owners == phone), seed * phones + phone, stray_share)
        for phone in range(phones)
    )
    return pl.concat(days).sort("start_time", maintain_order=True)


def without_truth(day: pl.DataFrame) -> pl.DataFrame:
    return day.drop("true_capture", "true_label", "is_stray")


def _starts(lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the second at which each capture starts."""
    starts = np.zeros(len(lengths))
    last_start = 0.0
    last_end = 0.0
    for capture in random.permutation(len(lengths)):
        if random.random() < OVERLAPPING_SHARE:
            starts[capture] = random.uniform(last_start, last_end)
        else:
            starts[capture] = last_end + random.exponential(MEAN_PAUSE_SECONDS)
        last_start = starts[capture]
        last_end = max(last_end, last_start + lengths[capture])
    return starts
