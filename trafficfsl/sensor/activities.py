"""One model's activities, told when they become evident and again when they are over.

A flow's note is replaced whenever the flow is reported again. A run is closed only once no open
flow can join or prolong it, so it ends as it would in a file.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl

from trafficfsl.models.groups.activities import (
    LONGEST_PAUSE,
    OWNER,
    activity_rows,
    credited,
    in_runs,
    runs_of,
)
from trafficfsl.models.groups.notes import EVIDENCE_COLUMNS, with_machines
from trafficfsl.models.predicting import needs_whole_flows
from trafficfsl.models.state import ModelState
from trafficfsl.table.expressions import MICROSECONDS
from trafficfsl.table.schema import VIEW_COLUMNS

Row = dict[str, Any]
REPORTING_DELAY = 2 * MICROSECONDS  # within which the meter tells of a flow's payload
LONGEST_WAIT = 86_400 * MICROSECONDS  # for open flows, after a run was last busy
FAR_AHEAD = 600 * MICROSECONDS
MOST_NOTES = 10_000  # of a run, which is ended there
MOST_EVIDENCE = 1000  # flows in an event
NOTED = (
    *("serial", "client", "start", "end", "reach", "is_last", "flows", "payload_bytes"),
    *("nearest", "confidence", "credit", "belief", "landmarks"),
)
EVIDENCE = (
    *("community_id", "start_time", "duration", "client_ip", "client_port", "server_ip"),
    *("server_port", "protocol", "server_name", "dns_name", "http_host", "dns_query", "ja4"),
    *("process", "sizes", "directions", "gaps"),
)


class LiveActivities:
    """It keeps only notes. The `flows` behind them are given, since all models share those."""

    def __init__(self) -> None:
        self._notes = pl.DataFrame()  # of the open runs, each with the id that it was `told` under
        self._is_stale = False
        self._told: dict[str, Row] = {}  # the start of each activity that has not ended
        # Flows that were still open when their activity ended, and must start no other.
        self._spent = pl.Series(dtype=pl.Int64)

    def __bool__(self) -> bool:
        return bool(len(self._notes) or self._told or len(self._spent))

    def revise(self, state: ModelState, revised: pl.Series, notes: pl.DataFrame) -> None:
        """Take all the `notes` that there now are on new flows, and on those that are `revised`."""
        notes = notes.select(
            *NOTED, state.naming.nearest.alias("class"), told=pl.lit(None, pl.String)
        )
        notes = credited(notes, ~is_among(self._spent))
        if len(self._notes):
            replaced = self._notes.filter(is_among(revised)).select("serial", "class", "told")
            if replaced.is_empty() and notes.is_empty():
                return
            if self._told:
                notes = notes.update(replaced, on=["serial", "class"])
            notes = pl.concat([self._notes.select(notes.columns).filter(~is_among(revised)), notes])
        self._notes = notes
        self._is_stale = True

    def forget(self, finished: pl.Series) -> None:
        if len(self._spent):
            self._spent = self._spent.filter(~self._spent.is_in(finished.implode()))

    @property
    def serials(self) -> pl.Series:
        return self._notes.get_column("serial", default=pl.Series(dtype=pl.Int64))

    def starts(self, state: ModelState, owners: pl.DataFrame, flows: pl.DataFrame) -> Iterator[Row]:
        """Yield the activities that have become evident, each as it was at its deciding flow."""
        if not self._is_stale or self._notes.is_empty():
            return
        self._is_stale = False
        notes = with_machines(self._notes.drop("machine", strict=False), owners)
        notes = self._notes = in_runs(notes, state.coverage)
        is_named = state.naming.is_named
        if not (self._told or notes.select(is_named.any()).item()):
            return
        # A run that a revision has split keeps its id in the first part.
        is_heir = pl.col("run") == pl.min("run").over("told")
        notes = notes.with_columns(told=pl.when(is_heir).then("told"))
        is_news = (is_named.any() & pl.col("told").is_null().all()).over("run")
        # It may yet turn out to be part of the activity before it, whose flows are still open.
        notes = notes.with_columns(bound=pl.when(is_named.any().over("run")).then("reach"))
        notes = notes.with_columns(pl.col("bound").fill_null(0).cum_max().shift().over(OWNER))
        may_be_linked = (pl.col("start") <= pl.col("bound") + LONGEST_PAUSE).fill_null(False)
        is_news &= ~may_be_linked.first().over("run")
        is_needed = (is_named.cum_sum() - is_named.cast(pl.UInt32) == 0).over("run")
        rows = _rows(notes.filter(is_news & is_needed), state, owners, flows)
        ids = {row["run"]: row["id"] for row in rows}
        new_id = pl.col("run").replace_strict(ids, default=None, return_dtype=pl.String)
        self._notes = notes.with_columns(told=pl.coalesce("told", new_id))
        for row in rows:
            self._told[row["id"]] = row
            yield row | {"event": "started"}

    def ends(
        self,
        state: ModelState,
        owners: pl.DataFrame,
        flows: pl.DataFrame,
        now: int | None,
        open_serials: pl.Series,
        growing: pl.DataFrame,
    ) -> Iterator[Row]:
        """Close the runs that are over by `now`, or all. Call `starts` first.

        `growing` has the `start` of each `machine`'s earliest flow that may yet come to match.
        """
        alive = {*self._notes.get_column("told", default=pl.Series()).unique()}
        for activity in [each for each in self._told if each not in alive]:
            yield self._told.pop(activity) | {"event": "ended", "prediction": None}
        if self._notes.is_empty():
            return
        is_over = pl.lit(True) if now is None else _is_over(now, open_serials, growing)
        notes = self._notes.with_columns(is_over=is_over)
        if not notes["is_over"].any():
            return
        ended = notes.filter("is_over", pl.col("told").is_not_null().any().over("run"))
        for row in _rows(ended, state, owners, flows):
            for activity in row["told"]:  # several, if a flow has come to link them
                del self._told[activity]
                yield row | {"event": "ended", "id": activity}
        self._spent = pl.concat([self._spent, ended.filter(~pl.col("is_last"))["serial"]])
        self._notes = self._notes.filter(~notes["is_over"])


def _rows(
    notes: pl.DataFrame, state: ModelState, owners: pl.DataFrame, flows: pl.DataFrame
) -> list[Row]:
    """Return the rows of `predict`, with what an event needs besides."""
    if notes.is_empty():
        return []
    columns = [*EVIDENCE, *(VIEW_COLUMNS if needs_whole_flows(state) else ())]
    columns += {"tcp_windows"} & state.learner.reader.reads
    gaps = pl.col("gaps").cast(pl.List(pl.Float64)).list.eval(pl.element().round(6))
    flows = flows.filter(is_among(notes["serial"])).with_columns(gaps)
    flows = flows.select("serial", *EVIDENCE_COLUMNS, evidence=pl.struct(*columns))
    notes = notes.join(flows, on="serial", maintain_order="left")
    is_listed = pl.col("credit").rank("ordinal", descending=True) <= MOST_EVIDENCE
    behind = notes.group_by("run", maintain_order=True).agg(
        pl.col("evidence").filter(is_listed),
        pl.col("told").drop_nulls().unique(maintain_order=True),
        decided=pl.max("start"),
    )
    runs = runs_of(notes)
    rows = activity_rows(runs, owners, state.naming).drop("flows_behind")
    return rows.with_columns(*runs.select("start", "end", "p_value"), *behind).to_dicts()


def is_among(serials: pl.Series) -> pl.Expr:
    return pl.col("serial").is_in(serials.implode())


def _is_over(now: int, open_serials: pl.Series, growing: pl.DataFrame) -> pl.Expr:
    end = pl.max("end").over("run")
    is_open = is_among(open_serials)
    may_join = pl.col("machine").replace_strict(
        growing["machine"], growing["start"], default=None, return_dtype=pl.Int64
    )
    may_go_on = pl.when(is_open).then("start").min().over(OWNER)
    horizon = pl.min_horizontal(pl.lit(now - REPORTING_DELAY), may_join, may_go_on)
    # After the clock was set back, a run may lie in the future.
    is_far_ahead = (end - now > FAR_AHEAD) & ~is_open.any().over("run")
    is_too_long = pl.len().over("run") >= MOST_NOTES
    return (end + LONGEST_PAUSE < horizon) | (now - end > LONGEST_WAIT) | is_far_ahead | is_too_long
