"""Says of each group what would let a person name it."""

import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.models.unlabelled.encoding import host_names
from trafficfsl.table.schema import SCHEMA

MOST_LISTED = 4
LEAST_LISTED_SHARE = 0.03  # of a group's flows
LEAST_FILLED_SHARE = 0.1
PROTOCOL_NAMES = {1: "icmp", 2: "igmp", 6: "tcp", 17: "udp", 47: "gre", 50: "esp", 58: "icmpv6"}
DESCRIBED = ("client_ip", "server_ip", "server_port", "protocol", "start_time")


def describe_groups(grouped: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each group. Its lists hold the commonest values first."""
    if "group" not in grouped.columns:
        raise TrafficError("These flows have no column 'group'. `discover` adds it.")
    blank = pl.DataFrame(SCHEMA.empty_table()).select(DESCRIBED)
    wanted = [name for name in ("group", "known_as", *DESCRIBED) if name in grouped.columns]
    named = grouped.select(wanted).with_columns(name=host_names(grouped))
    flows = pl.concat([named, blank], how="diagonal_relaxed").drop_nulls("group")
    known_as = [pl.col("known_as").first()] if "known_as" in flows.columns else []
    return (
        flows.with_columns(service=_service())
        .group_by("group")
        .agg(
            pl.lit(None, pl.String).alias("label"),
            *known_as,
            flows=pl.len().cast(pl.Int64),
            names=_commonest("name"),
            ports=_commonest("service"),
            servers=_commonest("server_ip"),
            hosts=_commonest("client_ip"),
            host_count=pl.col("client_ip").drop_nulls().n_unique().cast(pl.Int64),
            first_seen=pl.col("start_time").min(),
            last_seen=pl.col("start_time").max(),
        )
        .sort("group")
    )


def _service() -> pl.Expr:
    """Such as 443/tcp, or icmp."""
    number = pl.col("protocol").cast(pl.Int32)
    protocol = number.replace_strict(PROTOCOL_NAMES, default=pl.format("protocol {}", number))
    port = pl.when(pl.col("server_port") > 0).then(pl.col("server_port").cast(pl.Int32))
    return pl.concat_str(port, protocol, separator="/", ignore_nulls=True).replace("", None)


def _commonest(column: str) -> pl.Expr:
    """The commonest value is listed however rare it is, unless few flows have any."""
    values = pl.col(column).cast(pl.String).drop_nulls().sort()
    counts = values.unique_counts()
    is_common = (counts >= LEAST_LISTED_SHARE * pl.len()) | (counts == counts.max())
    is_common &= counts.sum() >= LEAST_FILLED_SHARE * pl.len()
    distinct = values.unique(maintain_order=True).filter(is_common)
    ranked = distinct.sort_by(counts.filter(is_common), descending=True, maintain_order=True)
    return ranked.head(MOST_LISTED)
