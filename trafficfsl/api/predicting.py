"""Predictions for inputs of any size."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from trafficfsl.arguments import checked
from trafficfsl.errors import UsageError
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.extract.report import Reading
from trafficfsl.models.model import Model
from trafficfsl.models.predicting import Findings, Request, named_rows, predictions_of
from trafficfsl.sensor.predictions import TOLD_UNITS, told_predictions
from trafficfsl.sources import Frames, Source
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import Condition


@checked
def iter_predictions(
    model: Model,
    inputs: Any,
    *,
    by: str | None = None,
    explain: bool = False,
    context: bool = False,
    false_alarms: float | None = None,
    local: str | Sequence[Any] | None = None,
    report: PathLike | None = None,
    where: Condition | None = None,
    named_only: bool = False,
    scheduler: str | None = None,
    live: bool = True,
    keep_going: bool = False,
    quietly: bool = False,
) -> Frames:
    """Yield frames of predictions in bounded memory. Its `report` then says what was read.

    Args:
        model, inputs: The model, and frames, flow tables, captures or "-" for a pipe.
        by, explain, context, false_alarms, local, where, named_only: As for `Model.predict`.
        report: An HTML page to write after the last frame.
        scheduler: The address of a Dask cluster to run on.
        live: On a pipe, yield events as they happen. Otherwise yield a file's rows at its end.
        keep_going: Warn of a capture that cannot be read, in place of raising `TrafficError`.
        quietly: Neither warn nor raise for such a capture. Only the iterator's `report` tells.

    >>> sum(len(rows) for rows in trafficfsl.iter_predictions(model, "office.pcap"))
    80
    """
    request = Request(
        by, explain, context, false_alarms, local, where, scheduler, live, bool(report)
    )
    page = check_report_output(report) if report else None
    state = model.state.with_false_alarms(request.false_alarms)
    findings = Findings(state, request) if page else None
    source = Source(inputs, **model.extraction_options)
    if live and by in TOLD_UNITS and source.lone_pipe and not scheduler:
        if explain:
            raise UsageError(
                "On a pipe, findings can be explained only once it has ended. Add -o FILE, or "
                "live=False in Python; or use `watch`, whose events hold their flows."
            )
        frames = Frames(told_predictions(state, source.lone_pipe, request, findings), is_live=True)
    else:
        frames = predictions_of(state, source, request, findings)

    def reading() -> Reading[pl.DataFrame]:
        yield from map(named_rows, frames) if named_only else frames
        if page and findings:
            # Matplotlib takes half a second to import.
            from trafficfsl.evaluation.reports.prediction_page import write_prediction_page

            write_prediction_page(findings, page)
        return frames.report

    predictions = Frames(reading(), frames.is_live)
    return predictions if quietly else predictions.telling(keep_going)
