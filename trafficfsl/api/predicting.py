"""Predictions for inputs of any size: as a stream here, or task by task on a cluster."""

import functools
from collections.abc import Collection, Iterator
from typing import Any

import polars as pl

from trafficfsl.api.inputs import Inputs, Table
from trafficfsl.cluster import map_on_cluster
from trafficfsl.errors import UsageError
from trafficfsl.extract.output import check_something_read
from trafficfsl.extract.report import Report
from trafficfsl.extract.task import Task
from trafficfsl.models import predicting
from trafficfsl.models.intake import STORED_VIEWS, columns_for
from trafficfsl.models.model import Model
from trafficfsl.models.predicting import predict_piece
from trafficfsl.table.reading import matching, to_frame
from trafficfsl.table.schema import IDENTIFYING_COLUMNS


def predictions_of(
    model: Model,
    source: Inputs,
    by: str | None,
    explain: bool,
    where: str | None,
    scheduler: str | None,
) -> Iterator[pl.DataFrame]:
    predicting.check_request(by, explain)
    reads = model.learner.intake.reads
    columns = {*columns_for(reads), *IDENTIFYING_COLUMNS}
    if scheduler is None:
        enough = min(model.learner.first_packets or model.settings.packets, model.settings.packets)
        frames = source.frames(columns, where, early=0 if STORED_VIEWS in reads else enough)
        return predicting.predict(model, frames, by, explain)
    if source.has_pipe:
        raise UsageError("A cluster cannot read a pipe. Leave out --scheduler.")
    work = functools.partial(_predict_task, columns=columns, by=by, explain=explain, where=where)
    return predicting.combine(model, _on_cluster(scheduler, work, source, model), by)


def _on_cluster(scheduler: str, work: Any, source: Inputs, model: Model) -> Iterator[pl.DataFrame]:
    for part in source.parts:
        if isinstance(part, Table):
            tables = [Table(part.name, [file], part.prefixed) for file in part.files]
            for pieces, _ in map_on_cluster(scheduler, work, tables, model):
                yield from pieces
            continue
        for pieces, report in map_on_cluster(scheduler, work, part.tasks(part.captures()), model):
            part.report.add(report)
            yield from pieces
        if len(source.parts) == 1:
            check_something_read(part.report)


def _predict_task(
    task: Table | Task,
    model: Model,
    columns: Collection[str],
    by: str | None,
    explain: bool,
    where: str | None,
) -> tuple[list[pl.DataFrame], Report]:
    if isinstance(task, Table):
        return [predict_piece(f, model, by, explain) for f in task.frames(columns, where)], Report()
    frames = (matching(to_frame(batch), where) for batch in task.batches())
    pieces = [predict_piece(frame, model, by, explain) for frame in frames]
    empty = to_frame(task.labelling.schema.empty_table())
    return pieces or [predict_piece(empty, model, by, explain)], task.report
