"""The columns of `--explain`: for a flow, and for a finding that rests on many flows."""

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows, lists_of, offsets_of
from trafficfsl.models.groups.activities import LEAST_CREDIT
from trafficfsl.models.groups.notes import FLOWS_AT_ONCE, client_columns, with_machines
from trafficfsl.models.state import ModelState
from trafficfsl.table.expressions import as_time
from trafficfsl.table.spool import Spool, in_blocks

SIZES_SHOWN = 10  # of each flow
MOST_DECIDING_FLOWS = 3  # of a finding
MOST_DECIDING_SIZES = 5
CLIENT_COLUMNS = ("client_ip", "mac", "vlan", "tunnel_id")


def explanations_of(state: ModelState, flows: Flows, nearest: Array) -> pl.DataFrame:
    neighbours, sizes = state.explainer(flows, nearest)
    is_listed = neighbours >= 0
    rows, places = np.unique(neighbours[is_listed], return_inverse=True)
    described = _described(state, rows)[places]
    return pl.DataFrame(
        {
            "nearest_flows": lists_of(offsets_of(is_listed.sum(axis=1)), described),
            "deciding_sizes": lists_of(offsets_of((sizes != 0).sum(axis=1)), sizes[sizes != 0]),
        }
    )


def _described(state: ModelState, rows: Array) -> pl.Series:
    """Describe enrolled flows by their class, their number in it, and their first sizes."""
    enrolled = state.enrolled
    names = pl.Series(state.classes, dtype=pl.String).gather(enrolled.labels[rows])
    numbers = pl.Series(enrolled.places_in_class[rows] + 1).cast(pl.String)
    return names + " #" + numbers + " " + _first_sizes(enrolled.flows.take(rows, SIZES_SHOWN))


def _first_sizes(flows: Flows) -> pl.Series:
    flows = flows.take(slice(None), SIZES_SHOWN)
    sizes = lists_of(flows.offsets, flows.sizes)
    return "[" + sizes.cast(pl.List(pl.String)).list.join(" ") + "]"


def reasons_of(state: ModelState, flows: Flows, notes: pl.DataFrame) -> pl.DataFrame:
    """Explain those of the judged flows, each with its note, that a finding may rest on."""
    counts = notes.select((pl.col("credit") >= LEAST_CREDIT) | state.naming.is_named).to_series()
    notes = notes.filter(counts)
    flows = flows.take(counts.to_numpy())
    server = pl.format("{}:{}", pl.coalesce("server_name", "server_ip"), "server_port")
    facts = (as_time("start").dt.to_string("%F %T"), server, "sizes")
    explained = notes.with_columns(
        *explanations_of(state, flows, notes["nearest"].to_numpy()), sizes=_first_sizes(flows)
    )
    return explained.select(
        *("capture", "client", "server", "credit", "p_value", "deciding_sizes"),
        pl.col("nearest_flows").list.first(),
        deciding_flows=pl.concat_str(facts, separator=" ", ignore_nulls=True),
        prediction=state.naming.nearest,
        first_seen=as_time("start"),
    )


class Reasons:
    """Keeps `reasons_of` each batch, and gives each finding that has a class its strongest."""

    def __init__(self) -> None:
        self._reasons = Spool()

    def add(self, reasons: pl.DataFrame) -> None:
        self._reasons.add(reasons)

    def explained(self, rows: pl.DataFrame, unit: str, owners: pl.DataFrame) -> pl.DataFrame:
        findings = rows.with_row_index("finding").drop_nulls("prediction")
        best = [
            _strongest(_behind(findings, unit, reasons, owners))
            for reasons in in_blocks(self._reasons, FLOWS_AT_ONCE)
        ]
        sizes = pl.col("deciding_sizes").list.explode(empty_as_null=False)
        places = pl.int_ranges(pl.col("deciding_sizes").list.len()).list.explode(
            empty_as_null=False
        )
        columns = (
            _strongest(pl.concat(best))
            .group_by("finding")
            .agg(
                "deciding_flows",
                "nearest_flows",
                sizes.sort_by(places, maintain_order=True)
                .unique(maintain_order=True)
                .head(MOST_DECIDING_SIZES),
            )
        )
        numbered = rows.with_row_index("finding")
        return numbered.join(columns, "finding", "left", maintain_order="left").drop("finding")


def _behind(
    findings: pl.DataFrame, unit: str, reasons: pl.DataFrame, owners: pl.DataFrame
) -> pl.DataFrame:
    """Return the reasons that belong to a `finding`, with its number."""
    if unit == "capture":
        key = ["capture", "prediction"]
        return reasons.join(findings.select("finding", *key), key, nulls_equal=True)
    reasons = with_machines(reasons, owners)
    if unit == "host":  # which may be known by what it serves
        served = with_machines(reasons.drop("machine").with_columns(client="server"), owners)
        key = ["machine", "prediction"]
        return pl.concat([reasons, served]).join(findings.select("finding", *key), key)

    machines = findings.join(client_columns(owners), CLIENT_COLUMNS, nulls_equal=True)
    key = ["machine", "prediction"]
    if unit == "client":
        spans = machines.select("finding", *key, "last_seen", since="first_seen")
        found = reasons.join(spans, key)
    else:
        spans = machines.select("finding", *key, "last_seen", since="first_seen").sort("since")
        timed = reasons.drop_nulls("first_seen").sort("first_seen")
        found = timed.join_asof(
            spans, left_on="first_seen", right_on="since", by=key, check_sortedness=False
        )
    is_within = pl.col("first_seen").is_between("since", "last_seen").fill_null(True)
    return found.drop_nulls("finding").filter(is_within)


def _strongest(reasons: pl.DataFrame) -> pl.DataFrame:
    """Each is near another enrolled flow, since a finding rests on how many of those it has."""
    ranked = reasons.sort("finding", -pl.col("credit"), "p_value", "deciding_flows")
    distinct = ranked.unique(["finding", "nearest_flows"], keep="first", maintain_order=True)
    return distinct.filter(pl.int_range(pl.len()).over("finding") < MOST_DECIDING_FLOWS)
