"""Verdicts on all the traffic of a host or a capture, which has one class.

It must do much of what the class does, and little else. So its coverage is mutual: the geometric
mean of how much of the class it covers, and of how much of it the class covers.
"""

import polars as pl

from trafficfsl.models.groups.coverage import NULL_SCALES, Coverage, Unit
from trafficfsl.models.groups.notes import with_machines
from trafficfsl.models.openset.p_values import Naming
from trafficfsl.models.tokens.index import STEPS
from trafficfsl.table.totals import Totals

ADDED_VARIETY = 15  # unexplained, so that a host which has said next to nothing gets no name
MIXED_SHARE = 0.6  # of the best class's coverage: with a rival above it, no one class is named
CONTACT = ("client", "server", "nearest")
CAPTURE = ("capture", "label", "nearest")
SUMMED = ("landmarks", "flows", "variety", "explained", "confidence")
# These merge `summable` notes into one, and can be applied again to notes so merged.
MERGED = (pl.col("landmarks").list.explode(empty_as_null=False).unique(), pl.sum(*SUMMED[1:]))


def summable(notes: pl.DataFrame) -> pl.DataFrame:
    return notes.with_columns(explained=pl.col("likeness") * pl.col("variety"))


def mutual_coverage(notes: pl.DataFrame, key: str, coverage: Coverage) -> pl.DataFrame:
    """Return a row for each `key` and `nearest` class of `summable` or merged notes."""
    merged = notes.group_by(key, "nearest").agg(*MERGED)
    explained = pl.col("explained") / STEPS / (pl.sum("variety").over(key) + ADDED_VARIETY)
    return merged.with_columns(coverage=(explained * coverage.of(merged)).sqrt()).drop("landmarks")


def best_classes(notes: pl.DataFrame, key: str, coverage: Coverage, unit: Unit) -> pl.DataFrame:
    """Return for each `key` its `judged_flows`, and the columns that `Naming` reads.

    A class's odds are its flows' summed confidence, over the null's p-value of its coverage.
    """
    odds = pl.col("confidence") * (pl.col("coverage") / NULL_SCALES[unit]).exp()
    doubt = pl.col("flows") - pl.col("confidence")
    best = (
        mutual_coverage(notes, key, coverage)
        .with_columns(odds=odds)
        .sort(-pl.col("odds"), "nearest")
        .group_by(key)
        .agg(
            pl.first("nearest", "coverage"),
            confidence=pl.first("odds") / (pl.sum("odds") + doubt.sum()),
            judged_flows=pl.sum("flows"),
            rival=pl.col("coverage").slice(1).max().fill_null(0),
        )
    )
    is_mixed = pl.col("rival") > MIXED_SHARE * pl.col("coverage")
    p_value = pl.when(is_mixed).then(1).otherwise(coverage.p_value(unit))
    return best.with_columns(p_value=p_value).drop("rival")


def capture_totals() -> Totals:
    return Totals(CAPTURE, *MERGED, pl.min("place", "p_value"))


def capture_rows(notes: pl.DataFrame, coverage: Coverage, naming: Naming) -> pl.DataFrame:
    """Return a row for each capture of `capture_totals`, in the order in which they came."""
    label = pl.col("label")
    captures = notes.group_by("capture").agg(
        pl.when(label.n_unique() == 1).then(label.first()).alias("label"),
        pl.min("place"),
        pl.sum("flows"),
        own_p_value=pl.min("p_value"),
        own_confidence=pl.max("confidence"),
    )
    best = best_classes(notes.drop_nulls("nearest"), "capture", coverage, Unit.CAPTURE)
    # A capture of one flow is that flow.
    as_one_flow = (
        pl.when(pl.col("flows") == 1).then(f"own_{name}").otherwise(name).alias(name)
        for name in ("p_value", "confidence")
    )
    rows = captures.join(best, on="capture", how="left", nulls_equal=True).sort("place")
    return rows.with_columns(as_one_flow).select("capture", "label", "flows", *naming.columns)


def contact_totals() -> Totals:
    """Return what merges notes until it is known whose flows they are."""
    return Totals(CONTACT, *MERGED)


def host_rows(
    contacts: pl.DataFrame,
    owners: pl.DataFrame,
    hosts: pl.DataFrame,
    coverage: Coverage,
    naming: Naming,
) -> pl.DataFrame:
    """Add a verdict and its `judged_flows` to `Network.hosts`, from `contact_totals`."""
    servers = owners.filter("is_local").select(server="endpoint", peer="machine")
    contacts = with_machines(contacts, owners).join(servers, on="server", how="left")
    best = best_classes(attributed(contacts, coverage), "machine", coverage, Unit.HOST)
    rows = hosts.join(best, on="machine", how="left", maintain_order="left")
    return rows.select(*hosts.drop("served_share").columns, *naming.columns, "judged_flows")


def attributed(notes: pl.DataFrame, coverage: Coverage) -> pl.DataFrame:
    """Give what a `machine` exchanges with a local `peer` to the one that it is typical of.

    That is the one whose other traffic covers more of the class: the bridge, not the phone. Where
    that says nothing, it is the one with fewer peers, and then the server.
    """
    is_shared = pl.col("peer").is_not_null() & (pl.col("peer") != pl.col("machine"))
    alone = notes.filter(~is_shared)
    shared = notes.filter(is_shared)
    merged = alone.group_by("machine", "nearest").agg(*MERGED)
    claims = merged.select("machine", "nearest").with_columns(claim=coverage.of(merged))
    ends = ("machine", "peer")
    pairs = pl.concat(shared.select(machine=one, other=other) for one, other in (ends, ends[::-1]))
    peer_counts = pairs.group_by("machine").agg(peers=pl.n_unique("other"))
    for end in ends:
        shared = shared.join(
            claims.rename({"machine": end, "claim": f"{end}_claim"}), [end, "nearest"], "left"
        ).join(peer_counts.rename({"machine": end, "peers": f"{end}_peers"}), end)
    lead = pl.col("peer_claim").fill_null(0) - pl.col("machine_claim").fill_null(0)
    has_fewer_peers = pl.col("peer_peers") <= pl.col("machine_peers")
    is_servers = (pl.col("explained") > 0) & ((lead > 0) | ((lead == 0) & has_fewer_peers))
    shared = shared.with_columns(machine=pl.when(is_servers).then("peer").otherwise("machine"))
    return pl.concat([alone, shared.select(alone.columns)])
