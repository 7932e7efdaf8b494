"""Says of each group what would let a person name it."""

import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.labels.cells import PROTOCOLS
from trafficfsl.models.unlabelled.vectorising import host_names
from trafficfsl.table.columns import no_rows
from trafficfsl.table.schema import SCHEMA

MOST_LISTED = 4
LEAST_LISTED_SHARE = 0.03  # of a group's flows
LEAST_FILLED_SHARE = 0.1
PROTOCOL_NAMES = {number: name for name, number in PROTOCOLS.items()}
DESCRIBED = ("client_ip", "server_ip", "server_port", "protocol", "start_time")


def describe_groups(grouped: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each group. Its lists hold the commonest values first."""
    if "group" not in grouped.columns:
        raise TrafficError("These flows have no column 'group'. `discover` adds it.")
    blank = pl.DataFrame(no_rows(SCHEMA)).select(DESCRIBED)
    wanted = [name for name in ("group", "known_as", *DESCRIBED) if name in grouped.columns]
    named = grouped.select(wanted).with_columns(name=host_names(grouped))
    flows = pl.concat([named, blank], how="diagonal_relaxed").drop_nulls("group")
    known_as = [pl.col("known_as").first()] if "known_as" in flows.columns else []
    groups = flows.group_by("group").agg(
        pl.lit(None, pl.String).alias("label"),
        *known_as,
        flows=pl.len().cast(pl.Int64),
        host_count=pl.col("client_ip").drop_nulls().n_unique().cast(pl.Int64),
        first_seen=pl.col("start_time").min(),
        last_seen=pl.col("start_time").max(),
    )
    lists = {
        "names": pl.col("name"),
        "ports": _service(),
        "servers": pl.col("server_ip"),
        "hosts": pl.col("client_ip"),
    }
    for title, values in lists.items():
        commonest = _commonest(flows.select("group", value=values.cast(pl.String)))
        groups = groups.join(commonest.rename({"value": title}), on="group", how="left")
    last = ("host_count", "first_seen", "last_seen")
    groups = groups.with_columns(pl.col(*lists).fill_null([]))
    return groups.select(pl.exclude(last), *last).sort("group")


def _service() -> pl.Expr:
    """Such as 443/tcp, or icmp."""
    number = pl.col("protocol").cast(pl.Int32)
    protocol = number.replace_strict(PROTOCOL_NAMES, default=pl.format("protocol {}", number))
    port = pl.when(pl.col("server_port") > 0).then(pl.col("server_port").cast(pl.Int32))
    return pl.concat_str(port, protocol, separator="/", ignore_nulls=True).replace("", None)


def _commonest(flows: pl.DataFrame) -> pl.DataFrame:
    """List each group's values. The commonest is there however rare, unless few flows have any."""
    counts = flows.group_by("group", "value").len()
    shares = counts.with_columns(share=pl.col("len") / pl.col("len").sum().over("group"))
    share = pl.col("share")
    is_common = (share >= LEAST_LISTED_SHARE) | (share == share.max().over("group"))
    is_filled = share.sum().over("group") >= LEAST_FILLED_SHARE
    listed = shares.drop_nulls("value").filter(is_common & is_filled)
    ranked = listed.sort("share", "value", descending=[True, False])
    return ranked.group_by("group").agg(pl.col("value").head(MOST_LISTED))
