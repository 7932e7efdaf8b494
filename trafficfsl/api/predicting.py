"""Predictions for inputs of any size."""

import functools
from collections.abc import Sequence
from typing import Any

import polars as pl

from trafficfsl.arguments import checked
from trafficfsl.errors import UsageError
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.models.model import Model
from trafficfsl.models.predicting import Findings, Request, named_rows, predictions_of
from trafficfsl.sensor.predictions import TOLD_UNITS, told_predictions
from trafficfsl.sources import Frames, Source
from trafficfsl.sources.frames import Reading
from trafficfsl.storage import Location, PathLike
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
    """Yield the predictions for any input a batch at a time, in bounded memory.

    The options are those of `trafficfsl predict`. The page that `report` names is written after
    the last batch. Without `live`, a pipe gives the rows that a file would, once it has ended.

    After the last batch, the iterator's `report` says what was read. With `quietly`, that alone
    tells of captures that failed or were cut short.
    """
    request = Request(by, explain, context, false_alarms, local, where, scheduler, live)
    write_report = functools.partial(_write_page, check_report_output(report)) if report else None
    source = Source(inputs, **model.extraction_options)
    if live and by in TOLD_UNITS and source.lone_pipe and not scheduler:
        if explain:
            raise UsageError(
                "On a pipe, findings can be explained only once it has ended. Add -o FILE, or "
                "live=False in Python; or use `watch`, whose events hold their flows."
            )
        predictions = told_predictions(model.state, source.lone_pipe, request, write_report)
    else:
        predictions = predictions_of(model.state, source, request, write_report)
    if named_only:
        predictions = Frames(_named(predictions), predictions.is_live)
    return predictions if quietly else predictions.telling(keep_going)


def _named(predictions: Frames) -> Reading[pl.DataFrame]:
    yield from map(named_rows, predictions)
    return predictions.report


def _write_page(target: Location, findings: Findings) -> None:
    # Matplotlib takes half a second to import.
    from trafficfsl.evaluation.reports.prediction_page import write_prediction_page

    write_prediction_page(findings, target)
