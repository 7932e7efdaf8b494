"""What is kept of each flow for the verdicts that depend on other flows. Times are microseconds."""

from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.models.groups.coverage import credits_of
from trafficfsl.models.openset.p_values import Judgement
from trafficfsl.table.expressions import MICROSECONDS, column_or_null, seconds_of, start_of
from trafficfsl.table.spool import Spool, in_blocks

BYTE_COLUMNS = ("payload_bytes_up", "payload_bytes_down")
PACKET_COLUMNS = ("packets_up", "packets_down")
EVIDENCE_COLUMNS = {
    "server_ip": pl.String,
    "server_port": pl.Int32,
    "protocol": pl.Int32,
    "server_name": pl.String,
    "community_id": pl.String,
}
NOTED_COLUMNS = ("start_time", "duration", *BYTE_COLUMNS, *PACKET_COLUMNS, *EVIDENCE_COLUMNS)
# So that a connection which is only kept alive does not make a day one activity.
BUSY_SECONDS_A_PACKET = 2
PACKETS_WEIGHED = 16
FURTHER_SIZE = 10  # in a flow's variety, where its first size counts 1
SIGNED_SIZES = pl.col("sizes") * pl.col("directions")
FLOWS_AT_ONCE = 262_144


def require(frame: pl.DataFrame, name: str, purpose: str) -> None:
    if name not in frame.columns or 0 < frame[name].null_count() == len(frame):
        raise TrafficError(f"These flows have no {name}, which {purpose} needs.")


def payload_bytes_of(frame: pl.DataFrame) -> pl.Expr:
    up, down = (column_or_null(frame, name, pl.Int64) for name in BYTE_COLUMNS)
    return (up + down).fill_null(pl.col("sizes").list.sum())


def busy_until(frame: pl.DataFrame) -> pl.Expr:
    up, down = (column_or_null(frame, name, pl.Int64) for name in PACKET_COLUMNS)
    seconds = pl.min_horizontal(seconds_of(frame), (up + down) * BUSY_SECONDS_A_PACKET)
    return start_of(frame) + (seconds * MICROSECONDS).round().cast(pl.Int64)


def variety(signed_sizes: pl.Expr) -> pl.Expr:
    """Return how much a flow tells of its host. One size sent again, as in DHCP, tells little."""
    distinct = signed_sizes.list.head(PACKETS_WEIGHED).list.n_unique().cast(pl.Int64)
    return pl.when(distinct > 0).then(1 + FURTHER_SIZE * (distinct - 1)).otherwise(0)


def facts_of(frame: pl.DataFrame, endpoints: pl.DataFrame) -> pl.DataFrame:
    """Return the part of each flow's note that no model has a say in. `row` is its place."""
    return frame.with_columns(endpoints.select("client", "server")).select(
        "client",
        "server",
        *(column_or_null(frame, name, kind) for name, kind in EVIDENCE_COLUMNS.items()),
        row=pl.int_range(pl.len()),
        start=start_of(frame),
        end=busy_until(frame),
        payload_bytes=payload_bytes_of(frame),
        variety=variety(SIGNED_SIZES),
    )


def verdict_notes(judgement: Judgement) -> pl.DataFrame:
    """Return the other part, for the flows that were judged."""
    credits = credits_of(judgement.measures, judgement.open_set)
    return judgement.frame().hstack(credits).with_columns(flows=pl.lit(1, pl.Int64))


def with_machines(notes: pl.DataFrame, owners: pl.DataFrame) -> pl.DataFrame:
    """Add each note's `machine`, from `Network.owners`. Flows that are seen twice count once."""
    clients = owners.lazy().filter(~pl.col("is_copy")).select("machine", client="endpoint")
    return notes.lazy().join(clients, on="client", maintain_order="left").collect()


def by_machine(
    notes: Iterable[pl.DataFrame], owners: pl.DataFrame, order: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """Yield the notes `with_machines`, in that order, in bounded memory."""
    ordered = Spool(order)
    for block in in_blocks(notes, FLOWS_AT_ONCE):
        ordered.add(with_machines(block, owners))
    return iter(ordered)


def client_columns(owners: pl.DataFrame) -> pl.DataFrame:
    """Return what tells a reader which `machine` a row is about."""
    return owners.select("machine", "mac", "vlan", "tunnel_id", client_ip="host").unique("machine")
