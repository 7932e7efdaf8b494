"""The summary of a timeline: the classes that were active at each client, and the rest."""

import polars as pl

from trafficfsl.models.verdicts.naming import Naming
from trafficfsl.network.addresses import in_address_order
from trafficfsl.table.expressions import as_time
from trafficfsl.table.totals import Totals

OWNER = ("client_ip", "nearest")
# A busy client has more tries at a false activity: about one for each app that it runs.
FLOWS_A_LAUNCH = 20
TRIES_POWER = 0.4  # of its launches, most of which repeat an app
MOST_TRIES = 8


class ClientSummary:
    """Its memory grows with the number of clients."""

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        span = (pl.col("start").min(), pl.col("end").max())
        sums = pl.col("flows", "payload_bytes", "confidence").sum()
        self._traffic = Totals(OWNER, *span, sums)
        self._active = Totals(OWNER, *span, sums, pl.sum("activities"), pl.min("chance"))
        self._told = pl.DataFrame(schema={"client_ip": pl.String, "nearest": pl.Int32})

    def add_flows(self, notes: pl.DataFrame) -> None:
        self._traffic.add(notes.with_columns(flows=pl.lit(1, pl.Int64)))

    def add_activities(self, activities: pl.DataFrame) -> None:
        self._active.add(_as_summands(activities))

    def newly_present(self, ongoing: pl.DataFrame) -> pl.DataFrame:
        """Return the rows of classes that no earlier call has returned."""
        present = self._present(self._active.including(_as_summands(ongoing)))
        new = present.join(self._told, OWNER, "anti")
        self._told = pl.concat([self._told, new.select(OWNER)], rechunk=True)
        return self._shown(new)

    def _present(self, active: pl.DataFrame) -> pl.DataFrame:
        """Return the classes whose best activity is better than chance would bring.

        Many activities prove no more than one: an unknown app errs alike at each launch.
        """
        totals = self._traffic.whole().group_by("client_ip").agg(total=pl.col("flows").sum())
        tries = ((pl.col("total") / FLOWS_A_LAUNCH) ** TRIES_POWER).clip(1, MOST_TRIES)
        classes = active.join(totals, on="client_ip").with_columns(pl.col("chance") * tries)
        return classes.filter(self._naming.is_named)

    def rows(self) -> pl.DataFrame:
        present = self._present(self._active.whole())
        return self._shown(pl.concat([present, self._rest(present)], how="diagonal_relaxed"))

    def _shown(self, rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(pl.col("confidence") / pl.col("flows"))
        return rows.select(
            "client_ip",
            as_time("start").alias("first_seen"),
            as_time("end").alias("last_seen"),
            "activities",
            "flows",
            (pl.col("flows") / pl.col("total")).alias("share"),
            "payload_bytes",
            *self._naming.columns,
        ).sort(
            in_address_order("client_ip"),
            "flows",
            "prediction",
            descending=[False, True, False],
            nulls_last=True,
        )

    def _rest(self, present: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each client's other flows, with the class that most of them are near."""
        amounts = ("flows", "payload_bytes", "confidence")
        traffic = self._traffic.whole().join(present, OWNER, "left", suffix="_named")
        return (
            traffic.with_columns(
                *(pl.col(name) - pl.col(f"{name}_named").fill_null(0) for name in amounts),
                total=pl.col("flows").sum().over("client_ip"),
            )
            .filter(pl.col("flows") > 0)
            .sort("flows", "nearest", descending=[True, False])
            .group_by("client_ip")
            .agg(
                pl.col("nearest", "total").first(),
                pl.col("start").min(),
                pl.col("end").max(),
                pl.col(amounts).sum(),
                activities=pl.lit(0, pl.Int64),
                chance=pl.lit(1.0),
            )
        )


def _as_summands(activities: pl.DataFrame) -> pl.DataFrame:
    return activities.with_columns(
        confidence=pl.col("confidence") * pl.col("flows"),
        activities=pl.lit(1, pl.Int64),
    )
