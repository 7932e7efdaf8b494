"""The summary of a timeline: the classes that were active at each client, and the rest."""

import polars as pl

from trafficfsl.models.verdicts.addresses import in_address_order
from trafficfsl.models.verdicts.naming import Naming
from trafficfsl.models.verdicts.notes import as_time
from trafficfsl.models.verdicts.totals import Totals

OWNER = ("client_ip", "nearest")
FLOWS_A_STRETCH = 20
ACTIVITIES_WEIGHED = 10  # the strongest of a class


class ClientSummary:
    """Its memory grows with the number of clients."""

    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        span = (pl.col("start").min(), pl.col("end").max())
        sums = pl.col("flows", "payload_bytes", "confidence").sum()
        self._traffic = Totals(OWNER, *span, sums)
        strongest = pl.col("chances").explode().bottom_k(ACTIVITIES_WEIGHED).sort()
        self._active = Totals(OWNER, *span, sums, pl.col("activities").sum(), strongest)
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
        """Return the classes whose activities are more, or better, than chance would bring."""
        totals = self._traffic.whole().group_by("client_ip").agg(total=pl.col("flows").sum())
        # A busy client has more tries at a false activity, but it mostly repeats itself.
        tries = (pl.col("total") / FLOWS_A_STRETCH).clip(lower_bound=1).sqrt()
        # The Poisson chance of the k strongest, as a product; the best k counts.
        rank = pl.int_range(1, pl.len() + 1)
        chances = (
            active.join(totals, on="client_ip")
            .explode("chances")
            .group_by(OWNER)
            .agg(
                pl.col("total").first(),
                chance=(pl.col("chances") * tries / rank).cum_prod().min().clip(upper_bound=1),
            )
        )
        return active.drop("chances").join(chances, on=OWNER).filter(self._naming.is_named)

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
        chances=pl.concat_list("chance"),
    )
