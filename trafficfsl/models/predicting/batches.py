"""What is made of each batch of flows where it is read: here, or on a cluster's worker."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from trafficfsl import network
from trafficfsl.models.predicting.explanations import explanations_of
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.scoring import JudgedFrame, judge_frame
from trafficfsl.models.state import ModelState
from trafficfsl.models.verdicts import notes
from trafficfsl.models.verdicts.captures import ByCapture
from trafficfsl.models.verdicts.flows import verdict_columns
from trafficfsl.models.verdicts.profiles import steps_of
from trafficfsl.models.verdicts.traffic import NAME_COLUMNS, TALKER, traffic_of
from trafficfsl.table.schema import IDENTIFYING_COLUMNS, SCHEMA

KEPT_COLUMNS = (*IDENTIFYING_COLUMNS, "duration", *notes.BYTE_COLUMNS)
TABLE_COLUMNS = frozenset(SCHEMA.names)
SCORES_AT_ONCE = 1 << 22


class JudgedBatch:
    """It has those parts that the request and the report need."""

    predictions: pl.DataFrame  # a row a flow
    captures: pl.DataFrame  # the batch's part of its captures' evidence
    notes: pl.DataFrame
    host_flows: pl.DataFrame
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


def columns_read(state: ModelState, request: Request, for_report: bool) -> ColumnsRead:
    names = {*state.learner.reader.columns}
    if request.by is None:
        names |= {*KEPT_COLUMNS}
    if request.by == "capture":
        names |= {"capture", "label"}
    if request.by != "capture" or for_report:
        names |= {*notes.NOTED_COLUMNS}
    if request.by == "host" or for_report:
        names |= {*network.COLUMNS}
    if for_report:
        names |= {*TALKER, *NAME_COLUMNS, *drift().survey_columns(state)}
    return ColumnsRead(frozenset(names), with_users_own=request.by is None)


def by_capture(state: ModelState) -> ByCapture:
    return ByCapture(state.classes, state.calibration, state.false_alarms)


def judged_batches(
    frame: pl.DataFrame, state: ModelState, request: Request, for_report: bool
) -> list[JudgedBatch]:
    """Return at least one. Among many classes, whose scores take memory, the frame is cut up."""
    _check_columns(frame, request)
    pieces = list(frame.iter_slices(SCORES_AT_ONCE // len(state.classes))) or [frame]
    return [_judged_batch(piece, state, request, for_report) for piece in pieces]


def _judged_batch(
    frame: pl.DataFrame, state: ModelState, request: Request, for_report: bool
) -> JudgedBatch:
    batch = JudgedBatch()
    judged = judge_frame(state, frame)
    if request.by is None:
        batch.predictions = _predictions(frame, judged, request.explain)
    if request.by == "capture":
        batch.captures = by_capture(state).evidence(frame, judged.present, judged.judgement)
    if request.by in ("client", "activity") or request.is_in_context or for_report:
        batch.notes = notes.notes_on(frame, judged.present, judged.judgement)
    if request.is_in_context:
        probabilities = judged.judgement.probabilities.astype(np.float32, copy=False)
        batch.notes = batch.notes.with_columns(probabilities=pl.Series(probabilities))
    if request.by == "host" or for_report:
        batch.host_flows = _host_flows(frame, judged)
    if for_report:
        batch.traffic = traffic_of(frame, _is_named(judged))
        batch.drift_sample = drift().drift_sample(frame)
    return batch


def _check_columns(frame: pl.DataFrame, request: Request) -> None:
    option = "--context" if request.is_in_context else f"--by {request.by}"
    if request.by in ("client", "host", "activity") or request.is_in_context:
        notes.require(frame, "client_ip", option)
    if request.by == "activity" or request.is_in_context:
        notes.require(frame, "start_time", option)


def _for_every_row(verdicts: pl.DataFrame, judged: JudgedFrame) -> pl.DataFrame:
    """Give the flows without a payload, which were not judged, a row of nulls."""
    if judged.present.all():
        return verdicts
    rows = pl.Series(np.cumsum(judged.present) - 1).set(pl.Series(~judged.present), None)
    return verdicts.select(pl.all().gather(rows))


def _host_flows(frame: pl.DataFrame, judged: JudgedFrame) -> pl.DataFrame:
    verdicts = pl.DataFrame(
        {
            "steps": steps_of(judged.flows.series),
            "nearest": judged.judgement.nearest.astype(np.int32),
            "support": judged.judgement.support.astype(np.float32),
        }
    )
    return network.endpoints_of(frame).hstack(_for_every_row(verdicts, judged))


def _is_named(judged: JudgedFrame) -> pl.Series:
    accepted = pl.DataFrame({"accepted": judged.judgement.accepted})
    return _for_every_row(accepted, judged).to_series().fill_null(False)


def _predictions(frame: pl.DataFrame, judged: JudgedFrame, explain: bool) -> pl.DataFrame:
    found = verdict_columns(judged.state.classes, judged.judgement)
    if explain:
        found = found.hstack(explanations_of(judged))
    found = _for_every_row(found, judged)
    kept = [frame[name] for name in KEPT_COLUMNS if name in frame.columns]
    users_own = [column for column in frame if column.name not in {*TABLE_COLUMNS, *found.columns}]
    return pl.DataFrame([*kept, *users_own, *found])
