"""From a model's scores to the rows of a prediction."""

from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from trafficfsl.errors import UsageError
from trafficfsl.models.flows import Flows
from trafficfsl.models.intake import has_payload
from trafficfsl.models.model import Model
from trafficfsl.models.pooling import POOLS
from trafficfsl.models.verdicts import Judgement, judge_flows, verdict_columns
from trafficfsl.table.schema import IDENTIFYING_COLUMNS

SIZES_SHOWN = 10  # of each enrolled flow in an explanation


def check_request(by: str | None, explain: bool) -> None:
    if by is not None and by not in POOLS:
        raise UsageError(f"by must be {' or '.join(POOLS)}, not {by!r}.")
    if by and explain:
        raise UsageError("Explanations are of single flows. Leave out --by or --explain.")


def predict(
    model: Model, frames: Iterable[pl.DataFrame], by: str | None, explain: bool
) -> Iterator[pl.DataFrame]:
    """Yield the predictions of each frame or, when pooling, those of all groups at the end."""
    check_request(by, explain)
    pieces = (predict_piece(frame, model, by, explain) for frame in frames)
    return combine(model, pieces, by)


def combine(model: Model, pieces: Iterable[pl.DataFrame], by: str | None) -> Iterator[pl.DataFrame]:
    if by is None:
        yield from pieces
    else:
        yield POOLS[by].verdicts(model, pieces)


def predict_piece(frame: pl.DataFrame, model: Model, by: str | None, explain: bool) -> pl.DataFrame:
    """Return the frame's predictions or, when pooling, its part of the groups' evidence."""
    model, present = model.fitting(frame), has_payload(frame)
    flows = model.learner.intake.read(frame if present.all() else frame.filter(present))
    judgement = judge_flows(model, model.learner.scores(model.head, flows, len(model.classes)))
    if by is not None:
        return POOLS[by].evidence(frame, present, judgement, model)
    found = verdict_columns(model.classes, judgement)
    if explain:
        found = found.hstack(_explanations(model, flows, judgement))
    if not present.all():
        rows = pl.Series(np.cumsum(present) - 1).set(pl.Series(~present), None)
        found = found.select(pl.all().gather(rows))
    return found if not (names := _identifying(frame)) else frame.select(names).hstack(found)


def _identifying(frame: pl.DataFrame) -> list[str]:
    return [name for name in IDENTIFYING_COLUMNS if name in frame.columns]


def _explanations(model: Model, flows: Flows, judgement: Judgement) -> pl.DataFrame:
    enrolled = model.enrolled
    neighbours, sizes = model.learner.explain(model.head, enrolled, flows, judgement.nearest)
    numbers = np.empty(len(enrolled), np.int64)
    for rows in enrolled.rows_by_class():
        numbers[rows] = np.arange(len(rows)) + 1
    described = {}
    for row in {row for rows in neighbours for row in rows}:
        first = enrolled.flows.sizes[enrolled.flows.offsets[row] : enrolled.flows.offsets[row + 1]]
        listed = " ".join(map(str, first[:SIZES_SHOWN].tolist()))
        described[row] = f"{model.classes[enrolled.labels[row]]} #{numbers[row]} [{listed}]"
    return pl.DataFrame(
        {
            "nearest_flows": [[described[r] for r in rows] for rows in neighbours],
            "deciding_sizes": sizes,
        },
        {"nearest_flows": pl.List(pl.String), "deciding_sizes": pl.List(pl.Int32)},
    )
