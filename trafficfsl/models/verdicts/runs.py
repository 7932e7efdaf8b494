"""Runs of flows that speak for one class at one client, and how much a run proves.

One enrolled flow that is matched ten times may be an advertiser's. So a run is judged by how many
different enrolled flows it matches, and how well, beside how many the class has.
"""

import numpy as np
import polars as pl

from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import offsets_of
from trafficfsl.table.expressions import MICROSECONDS

LONGEST_PAUSE = 20 * MICROSECONDS
SUPPORTING_CHANCE = 0.2  # a flow with less evidence takes no part
WORTHLESS_CHANCE = 0.3
SHARED_CHANCE = 0.003  # added to each flow's: apps share some flows outright
MOST_VARIETY = 16  # no run is expected to show more of a class's flows
SAMPLED_A_CLASS = 256  # flows, among which that variety is counted
OPENING_PACKETS = 6  # flows that share these are of one kind
LEAST_DIVERSITY = 0.4
LONG_FLOW = 30 * MICROSECONDS  # a call or a tunnel is one flow, which counts more as it lasts
# Measured on launches of unknown apps: this share makes a run of strength 1, and the share falls
# with this power of the strength.
CHANCE_OF_UNIT_STRENGTH = 0.02
CHANCE_POWER = 3
OWNER = ("client", "nearest")


def varieties_of(enrolled: Examples) -> pl.DataFrame:
    """Return each class's `variety` of flows, and how many `repeats` of one are usual in it."""
    enrolled = enrolled.take(enrolled.sample_rows(SAMPLED_A_CLASS, np.random.default_rng(0)))
    sizes = enrolled.flows.padded(enrolled.flows.sizes, OPENING_PACKETS)
    running_bytes = offsets_of(np.abs(enrolled.flows.sizes))
    flows = pl.DataFrame(
        {
            "nearest": enrolled.labels.astype(np.int32),
            "opening": pl.DataFrame(sizes).hash_rows(),
            "bytes": np.diff(running_bytes[enrolled.flows.offsets]),
        }
    )
    different = flows.unique().sort(pl.col("bytes").hash(), "opening")
    sample = different.group_by("nearest").head(MOST_VARIETY)
    return sample.group_by("nearest").agg(
        variety=pl.len(), repeats=pl.len() / pl.col("opening").n_unique()
    )


def supporting(notes: pl.DataFrame) -> pl.DataFrame:
    return notes.filter(pl.col("chance") <= SUPPORTING_CHANCE)


class Runs:
    """Holds the open runs, as a row for each enrolled flow that one of them matches."""

    def __init__(self, varieties: pl.DataFrame) -> None:
        self._varieties = varieties
        self._matches = pl.DataFrame()

    def __bool__(self) -> bool:
        return len(self._matches) > 0

    def add(self, notes: pl.DataFrame) -> None:
        """Take `supporting` notes, in any order."""
        # Where a method names no closest flow, each flow counts as a different one, up to a limit.
        stand_in = (pl.col("start").hash() % MOST_VARIETY).cast(pl.Int64)
        closest = pl.when(pl.col("closest") >= 0).then("closest").otherwise(stand_in)
        matches = notes.select(
            *OWNER,
            "client_ip",
            "start",
            "end",
            "chance",
            "confidence",
            "payload_bytes",
            closest=closest,
            longest=pl.col("end") - pl.col("start"),
            flows=pl.lit(1, pl.Int64),
            is_told=False,
        )
        self._matches = _linked(pl.concat([matches, self._matches], how="diagonal"))

    def judged(self) -> pl.DataFrame:
        """Return a row for each open run."""
        return self._judged(self._matches)

    def take(self, is_over: pl.Expr) -> pl.DataFrame:
        """Remove the runs that are over, and return a row for each."""
        over = self._matches.filter(is_over)
        self._matches = self._matches.filter(~is_over)
        return self._judged(over)

    def mark_told(self, runs: pl.Series) -> None:
        is_told = pl.col("is_told") | pl.col("run").is_in(runs.implode())
        self._matches = self._matches.with_columns(is_told=is_told)

    def _judged(self, matches: pl.DataFrame) -> pl.DataFrame:
        surprise = (WORTHLESS_CHANCE / (pl.col("chance") + SHARED_CHANCE)).log10()
        variety = pl.col("variety")
        doublings = (pl.col("longest") / LONG_FLOW).clip(lower_bound=1).log(2)
        # At most, a long flow stands for the whole class: it never proves more than its own chance.
        persistence = pl.min_horizontal(1 + 2 * doublings, variety.sqrt())
        counted_flows = pl.min_horizontal("flows", "repeats")
        runs = (
            matches.join(self._varieties, "nearest")
            .group_by("run")
            .agg(
                pl.col(*OWNER, "client_ip", "start", "end", "variety").first(),
                pl.col("flows", "payload_bytes", "confidence").sum(),
                pl.col("is_told").any(),
                matched=counted_flows.sum(),
                surprise=(surprise * persistence * counted_flows).sum(),
            )
        )
        diversity = pl.col("matched") / pl.min_horizontal("flows", variety)
        strength = pl.col("surprise") * (diversity.clip(LEAST_DIVERSITY, 1) / variety).sqrt()
        return runs.with_columns(
            confidence=pl.col("confidence") / pl.col("flows"),
            chance=CHANCE_OF_UNIT_STRENGTH / strength**CHANCE_POWER,
        )


def _linked(matches: pl.DataFrame) -> pl.DataFrame:
    busy_until = pl.col("end").cum_max().shift().over(OWNER)
    starts_a_run = (pl.col("start") > busy_until + LONGEST_PAUSE).fill_null(True)
    return (
        matches.sort(*OWNER, "start")
        .with_columns(run=starts_a_run.cum_sum())
        .group_by("run", "closest", maintain_order=True)
        .agg(
            pl.col(*OWNER, "client_ip").first(),
            pl.col("start", "chance").min(),
            pl.col("end", "longest", "is_told").max(),
            pl.col("flows", "payload_bytes", "confidence").sum(),
        )
        .with_columns(pl.col("start").min().over("run"), pl.col("end").max().over("run"))
    )
