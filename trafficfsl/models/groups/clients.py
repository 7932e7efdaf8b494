"""The summary of a timeline: the classes that were active at each client, and the rest."""

from collections.abc import Iterable

import polars as pl

from trafficfsl.models.groups.activities import OWNER, tries
from trafficfsl.models.groups.coverage import Coverage, Unit
from trafficfsl.models.groups.notes import client_columns, with_machines
from trafficfsl.models.openset.p_values import Naming
from trafficfsl.network.addresses import in_address_order
from trafficfsl.table.expressions import as_time
from trafficfsl.table.totals import Totals

AMOUNTS = ("flows", "payload_bytes", "confidence")
SUMS = (pl.min("start"), pl.max("end"), pl.sum(*AMOUNTS))


def traffic_totals() -> Totals:
    """Return what adds up the notes of all flows, matching or not."""
    return Totals(("client", "nearest"), *SUMS)


def present_classes(
    runs: Iterable[pl.DataFrame], coverage: Coverage, naming: Naming
) -> pl.DataFrame:
    """Return each machine's classes whose best activity is more than all its runs would bring.

    Many activities prove no more than one: an unknown app errs alike at each launch.
    """
    totals = Totals(OWNER, *SUMS, pl.sum("activities", "misses"), pl.max("coverage"))
    for block in runs:
        of_activities = pl.when(naming.is_named).then(pl.col("start", "end", "coverage", *AMOUNTS))
        totals.add(block.with_columns(of_activities, activities=naming.is_named.cast(pl.Int64)))
    active = totals.whole().filter(pl.col("activities") > 0)
    active = active.with_columns(p_value=coverage.p_value(Unit.ACTIVITY, tries()))
    return active.filter(naming.is_named)


def client_rows(
    traffic: pl.DataFrame, present: pl.DataFrame, owners: pl.DataFrame, naming: Naming
) -> pl.DataFrame:
    """`traffic` is from `traffic_totals`, and `present` from `present_classes`."""
    traffic = with_machines(traffic, owners).group_by(OWNER).agg(*SUMS)
    totals = traffic.group_by("machine").agg(total=pl.sum("flows"))
    rows = pl.concat([present, _rest(traffic, present)], how="diagonal_relaxed")
    rows = rows.join(totals, on="machine").join(client_columns(owners), on="machine")
    return (
        rows.with_columns(pl.col("confidence") / pl.col("flows"))
        .sort(in_address_order("client_ip"), "machine", -pl.col("flows"), "p_value", naming.nearest)
        .select(
            "client_ip",
            as_time("start").alias("first_seen"),
            as_time("end").alias("last_seen"),
            "activities",
            "flows",
            (pl.col("flows") / pl.col("total")).alias("share"),
            "payload_bytes",
            *("mac", "vlan", "tunnel_id"),
            *naming.columns,
        )
    )


def _rest(traffic: pl.DataFrame, present: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each client's other flows, with the class that most of them are near."""
    return (
        traffic.join(present, OWNER, "left", suffix="_named")
        .with_columns(pl.col(name) - pl.col(f"{name}_named").fill_null(0) for name in AMOUNTS)
        .filter(pl.col("flows") > 0)
        .sort(-pl.col("flows"), "nearest")
        .group_by("machine")
        .agg(pl.first("nearest"), *SUMS, activities=pl.lit(0, pl.Int64), p_value=pl.lit(1.0))
    )
