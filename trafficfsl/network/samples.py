"""A few flows of each client, which show when it paused, and whether it repeats other clients.

A client keeps the flows with the least digests, as in MinHash. So if its flows were captured a
second time, past a NAT or a router, the ones that it keeps are kept by the other clients too.
"""

import polars as pl

from trafficfsl.table.totals import Totals

SAMPLE_SIZE = 16
LEAST_COPIES = 2
LONGEST_PASSAGE = 10_000  # microseconds
SHORTEST_PAUSE = 60_000_000
PAUSE_SHARE = 1 / 3  # of a client's span; the sample of a steady one seldom has such a gap


class Samples:
    def __init__(self) -> None:
        self.totals = Totals(
            ["endpoint", "bucket"],
            pl.min("digest"),
            pl.col("start", "end", "server").min_by("digest"),
        )

    def add(self, ends: pl.DataFrame) -> None:
        flows = ends.select("digest", "start", "end", "server", endpoint="client").drop_nulls()
        self.totals.add(flows.with_columns(bucket=pl.col("digest") % SAMPLE_SIZE))

    def pauses(self, endpoints: pl.Series) -> pl.DataFrame:
        """Return when each of these `left` and came `back`, if it was away for long."""
        samples = self.totals.whole().filter(pl.col("endpoint").is_in(endpoints.implode()))
        gaps = samples.sort("start", "digest").select(
            "endpoint",
            left=pl.col("end").cum_max().shift().over("endpoint"),
            back="start",
            span=(pl.max("end") - pl.min("start")).over("endpoint"),
        )
        pause = pl.col("back") - pl.col("left")
        long = gaps.filter(pause >= SHORTEST_PAUSE, pause >= PAUSE_SHARE * pl.col("span"))
        return long.sort(pause, "left").unique("endpoint", keep="last").drop("span")

    def copies(self, local: pl.DataFrame) -> pl.Series:
        """Return the endpoints of `local` whose flows mostly repeat those of others."""
        facts = local.select("endpoint", "address", "network", "nic", "is_private", "is_carriers")
        samples = self.totals.whole().join(facts, on="endpoint")
        sizes = samples["endpoint"].value_counts(name="size")
        # More than two alike are machines that keep the same hours.
        twice = samples.filter(pl.len().over("digest") == 2)
        pairs = twice.join(twice, on="digest", suffix="_inner").filter(
            pl.col("endpoint") != pl.col("endpoint_inner")
        )
        delay = pl.col("start") - pl.col("start_inner")
        has_moved = (delay != 0) | (pl.col("server") != pl.col("server_inner"))
        pairs = pairs.filter(has_moved, delay.abs() < LONGEST_PASSAGE)

        is_routed = (
            (pl.col("address") == pl.col("address_inner"))
            & pl.col("nic").is_null()
            & pl.col("nic_inner").is_not_null()
        )
        # A NAT's address is the more public one, else the one with more behind it, else the later.
        is_outer = pl.coalesce(
            _exceeds(pl.col("is_private_inner"), pl.col("is_private")),
            _exceeds(pl.col("is_carriers"), pl.col("is_carriers_inner")),
            _exceeds(
                pl.col("endpoint_inner").n_unique().over("endpoint"),
                pl.col("endpoint").n_unique().over("endpoint_inner"),
            ),
            delay > 0,
        )
        is_translated = pl.col("is_private_inner") & (pl.col("network") != pl.col("network_inner"))
        copied = pairs.filter(is_routed | (is_translated & is_outer))
        counts = copied["endpoint"].value_counts().join(sizes, on="endpoint")
        count = pl.col("count")
        return counts.filter(count >= LEAST_COPIES, count > pl.col("size") / 2)["endpoint"]


def _exceeds(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    return pl.when(one != other).then(one > other)
