"""What is made of each batch of flows where it is read: here, or on a cluster's worker."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from trafficfsl import network
from trafficfsl.domains import HOST_NAME_COLUMNS
from trafficfsl.models.groups import context, notes
from trafficfsl.models.openset.classifier import SCORES_AT_ONCE
from trafficfsl.models.predicting.explanations import explanations_of, reasons_of
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.predicting.traffic import TALKER, traffic_of
from trafficfsl.models.scoring import JudgedFrame, judge_frame, judge_matching
from trafficfsl.models.state import ModelState
from trafficfsl.table.expressions import column_or_null
from trafficfsl.table.schema import IDENTIFYING_COLUMNS, SCHEMA

JOINING_COLUMNS = (
    "community_id",
    "client_mac",
    "server_mac",
    "dns_name",
    "ja4",
    "vlan",
    "tunnel_id",
)
KEPT_COLUMNS = (*IDENTIFYING_COLUMNS, *JOINING_COLUMNS, "duration", *notes.BYTE_COLUMNS)
TABLE_COLUMNS = frozenset(SCHEMA.names)


class JudgedBatch:
    """It has those parts that the request and the report need."""

    predictions: pl.DataFrame  # a row a flow
    endpoints: pl.DataFrame
    notes: pl.DataFrame
    capture_notes: pl.DataFrame  # also of the flows that were not judged
    reasons: pl.DataFrame  # for `--explain` with `--by`
    traffic: pl.DataFrame
    drift_sample: pl.DataFrame


@dataclass(frozen=True)
class ColumnsRead(Container[str]):
    names: frozenset[str]
    with_users_own: bool

    def __contains__(self, name: object) -> bool:
        return name in self.names or (self.with_users_own and name not in TABLE_COLUMNS)


def drift() -> Any:
    """Only a report needs this module, and its SciPy adds 0.3 s to a command's start."""
    from trafficfsl.models.unlabelled import drift

    return drift


def columns_read(state: ModelState, request: Request) -> ColumnsRead:
    names = {*state.learner.reader.columns}
    if request.by is None:
        names |= {*KEPT_COLUMNS}
    if request.needs_notes:
        names |= {*notes.NOTED_COLUMNS, *network.COLUMNS}
    if request.for_report:
        names |= {*TALKER, *HOST_NAME_COLUMNS, *drift().survey_columns(state)}
    return ColumnsRead(frozenset(names), with_users_own=request.by is None)


def notes_on(judged: JudgedFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Return a note on each judged flow, given `notes.facts_of` the whole frame."""
    return facts[np.flatnonzero(judged.present)].hstack(notes.verdict_notes(judged.judgement))


def judged_batches(frame: pl.DataFrame, state: ModelState, request: Request) -> list[JudgedBatch]:
    """Return at least one. Among many classes, whose scores take memory, the frame is cut up."""
    _check_columns(frame, request)
    pieces = list(frame.iter_slices(SCORES_AT_ONCE // len(state.classes))) or [frame]
    return [_judged_batch(piece, state, request) for piece in pieces]


def _judged_batch(frame: pl.DataFrame, state: ModelState, request: Request) -> JudgedBatch:
    batch = JudgedBatch()
    is_timeline_only = request.by == "activity" and not request.for_report
    judged = (judge_matching if is_timeline_only else judge_frame)(state, frame)
    if request.by is None:
        batch.predictions = _predictions(frame, judged, request.explain)
    if request.by == "capture":
        batch.capture_notes = _capture_notes(frame, judged)
    if request.needs_notes:
        batch.endpoints = network.endpoints_of(frame)
        batch.notes = notes_on(judged, notes.facts_of(frame, batch.endpoints))
    if request.is_in_context:
        batch.notes = batch.notes.hstack(context.likeliest(judged.judgement.probabilities))
    if request.explains_findings:
        captures = frame.with_columns(column_or_null(frame, "capture", pl.String))["capture"]
        noted = batch.notes.with_columns(captures.filter(judged.present))
        batch.reasons = reasons_of(judged.state, judged.flows, noted)
    if request.for_report:
        is_named = _for_every_row(judged.judgement.frame().select(state.naming.is_named), judged)
        batch.traffic = traffic_of(frame, is_named.to_series().fill_null(False))
        batch.drift_sample = drift().drift_sample(frame)
    return batch


def _check_columns(frame: pl.DataFrame, request: Request) -> None:
    option = "--context" if request.is_in_context else f"--by {request.by}"
    if request.needs_machines:
        notes.require(frame, "client_ip", option)
    if request.by == "activity" or request.is_in_context:
        notes.require(frame, "start_time", option)
    if request.by == "capture":
        notes.require(frame, "capture", option)


def _for_every_row(verdicts: pl.DataFrame, judged: JudgedFrame) -> pl.DataFrame:
    """Give the flows without a payload, which were not judged, a row of nulls."""
    if judged.present.all():
        return verdicts
    rows = pl.Series(np.cumsum(judged.present) - 1).set(pl.Series(~judged.present), None)
    return verdicts.select(pl.all().gather(rows))


def _capture_notes(frame: pl.DataFrame, judged: JudgedFrame) -> pl.DataFrame:
    found = _for_every_row(notes.verdict_notes(judged.judgement), judged)
    names = frame.with_columns(column_or_null(frame, "label", pl.String)).select(
        "capture", "label", variety=notes.variety(notes.SIGNED_SIZES)
    )
    return found.with_columns(pl.col("landmarks").fill_null([])).hstack(names)


def _predictions(frame: pl.DataFrame, judged: JudgedFrame, explain: bool) -> pl.DataFrame:
    found = judged.judgement.frame().select(judged.state.naming.columns)
    if explain:
        found = found.hstack(explanations_of(judged.state, judged.flows, judged.judgement.nearest))
    found = _for_every_row(found, judged)
    kept = [frame[name] for name in KEPT_COLUMNS if name in frame.columns]
    users_own = [column for column in frame if column.name not in {*TABLE_COLUMNS, *found.columns}]
    return pl.DataFrame([*kept, *users_own, *found])
