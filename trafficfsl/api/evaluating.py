"""Compares methods and models."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.evaluation.run import run_evaluation
from trafficfsl.models.files import is_model_file
from trafficfsl.models.methods.registry import (
    DEFAULT_METHOD,
    new_learner,
    options_for,
    refuse_foreign_options,
)
from trafficfsl.models.model import Model, load_model
from trafficfsl.models.options import Options
from trafficfsl.models.state import ModelState
from trafficfsl.sources import Source, extraction_like_tables, training_flows
from trafficfsl.storage import PathLike, shown
from trafficfsl.table.settings import Settings


def evaluate(
    flows: Any,
    methods: str | Model | Sequence[str | Model] = DEFAULT_METHOD,
    *,
    where: str | None = None,
    labels: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """Compare methods, models or model files on the same few-shot episodes of unseen classes.

    The options are those of `trafficfsl evaluate`, such as ways, shots, episodes and split. An
    option of single methods goes to those that take it.
    """
    protocol, given = Protocol.taken_from(options)
    names = [field.name for field in dataclasses.fields(Options)]
    common = Options(**{name: given[name] for name in names if given.get(name) is not None})
    listed = methods if isinstance(methods, list | tuple) else [methods]
    entrants = dict(_entrant(m, number, given, common) for number, m in enumerate(listed, 1))
    refuse_foreign_options([n for n, e in entrants.items() if isinstance(e, Options)], given)
    columns = {"gaps"}
    extraction = None
    for name, entrant in entrants.items():
        if isinstance(entrant, Options):
            columns.update(new_learner(name, entrant, Settings()).requirements().columns)
        else:
            columns.update(entrant.learner.reader.columns)
            extraction = extraction or entrant.settings.extraction_options()
    source = Source(flows, labels=labels, **extraction or extraction_like_tables(flows))
    frame = training_flows(source, columns, where, common.max_flows, common.seed)
    return run_evaluation(frame, entrants, protocol, common)


def _entrant(
    method: Any, number: int, given: dict[str, Any], common: Options
) -> tuple[str, ModelState | Options]:
    if isinstance(method, Model):
        return f"model {number} ({method.method})", method.state
    if is_model_file(method):
        return shown(method), load_model(method, common.device).state
    return os.fspath(method), options_for(os.fspath(method), given)
