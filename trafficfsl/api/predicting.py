"""Predictions for inputs of any size."""

from typing import Any

from trafficfsl.models.model import Model
from trafficfsl.models.predicting import Request, predictions_of
from trafficfsl.sources import Frames, Source


def iter_predictions(
    model: Model,
    inputs: Any,
    *,
    by: str | None = None,
    explain: bool = False,
    where: str | None = None,
    scheduler: str | None = None,
    keep_going: bool = False,
    quietly: bool = False,
) -> Frames:
    """Yield the predictions for any input a batch at a time, in bounded memory.

    After the last, the iterator's `report` says what was read. With `quietly`, that alone tells
    of captures that failed or were cut short.
    """
    source = Source(inputs, **model.extraction_options)
    predictions = predictions_of(model.state, source, Request(by, explain, where, scheduler))
    return predictions if quietly else predictions.telling(keep_going)
