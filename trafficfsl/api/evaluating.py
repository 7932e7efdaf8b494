"""Compares methods and models."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import polars as pl

from trafficfsl.api.derived_tables import check_derived_output
from trafficfsl.api.prediction_files import write_predictions
from trafficfsl.errors import UsageError
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.evaluation.results import INPUT_ROW, Evaluation
from trafficfsl.evaluation.run import run_evaluation
from trafficfsl.evaluation.trainer import Entrants
from trafficfsl.models.files import is_model_file
from trafficfsl.models.methods.registry import (
    DEFAULT_METHOD,
    common_options,
    is_name_or_path,
    method_named,
    new_learner,
    options_for,
    refuse_foreign_options,
)
from trafficfsl.models.model import Model, load_model
from trafficfsl.models.options import Options
from trafficfsl.models.state import ModelState
from trafficfsl.sources import Source, extraction_like_tables
from trafficfsl.storage import PathLike, shown
from trafficfsl.table.filtering import matching
from trafficfsl.table.settings import Settings


def evaluate(
    flows: Any,
    methods: Any = DEFAULT_METHOD,
    *,
    where: str | None = None,
    labels: PathLike | None = None,
    episodes_out: PathLike | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """Compare methods on the same few-shot episodes of unseen classes.

    `methods` is one, a list, or a dict from names of your choice. Each is a method's name, a
    model or its file, a scikit-learn classifier, a torch module, or a subclass of `Learner`.

    The options are those of `trafficfsl evaluate`, such as ways, shots, episodes and split. An
    option of single methods goes to those that take it.
    """
    protocol, given = Protocol.taken_from(options)
    episodes_file = None
    page_file = None
    if episodes_out is not None:
        if protocol.open_set:
            raise UsageError("An open set keeps no episodes. Leave out --episodes-out.")
        episodes_file = check_derived_output(episodes_out, (".parquet",), "query_rows")
    if report is not None:
        page_file = check_report_output(report)
        protocol = dataclasses.replace(protocol, details=True)
    common = common_options(given)
    entrants = _entrants(methods, given, common)
    refuse_foreign_options([n for n, e in entrants.items() if isinstance(e, Options)], given)
    models = [entrant for entrant in entrants.values() if isinstance(entrant, ModelState)]
    extraction = (
        models[0].settings.extraction_options() if models else extraction_like_tables(flows)
    )
    source = Source(flows, labels=labels, **extraction)
    frames = _numbered(source, _columns_for(entrants, protocol), where)
    result = run_evaluation(frames, entrants, protocol, common)
    if episodes_file:
        write_predictions(iter([result.episodes()]), episodes_file)
    if page_file:
        from trafficfsl.evaluation.reports import pages  # Matplotlib takes half a second

        pages.write_evaluation_page(result, page_file)
    return result


def _columns_for(entrants: Entrants, protocol: Protocol) -> set[str]:
    """Return what the entrants read of a table, if all of them can meet the protocol."""
    columns = {"gaps"}
    for name, entrant in entrants.items():
        if isinstance(entrant, Options):
            requirements = new_learner(name, entrant, Settings()).requirements()
        else:
            requirements = entrant.learner.requirements()
        if protocol.ways < requirements.least_classes and not protocol.closed_set:
            raise UsageError(f"{name} needs {requirements.least_classes} classes. Raise --ways.")
        columns.update(requirements.columns)
    return columns


def _entrants(methods: Any, given: dict[str, Any], common: Options) -> Entrants:
    if isinstance(methods, Mapping):
        listed = [(str(name), method) for name, method in methods.items()]
    else:
        listed = [("", m) for m in (methods if isinstance(methods, list | tuple) else [methods])]
    if not listed:
        raise UsageError("Name at least one method.")
    entrants: dict[str, ModelState | Options] = {}
    for number, (name, method) in enumerate(listed, start=1):
        if isinstance(method, Model):
            entrants[name or f"model {number} ({method.method})"] = method.state
        elif is_name_or_path(method) and is_model_file(method):
            entrants[name or shown(method)] = load_model(method, common.device).state
        else:
            named = method_named(method, name)
            if named in entrants and not is_name_or_path(method):  # two of one class, say
                numbered = (f"{named} {count}" for count in itertools.count(2))
                named = method_named(method, next(n for n in numbered if n not in entrants))
            entrants[named] = options_for(named, given)
    return entrants


def _numbered(
    source: Source, columns: Collection[str], where: str | None
) -> Iterator[pl.DataFrame]:
    """Number the rows before `where` drops any, so that the numbers are those of the input."""
    rows_before = 0
    for frame in source.read(None if where else columns).telling():
        rows = pl.int_range(rows_before, rows_before + len(frame), eager=True).alias(INPUT_ROW)
        kept = [name for name in frame.columns if name in columns]
        yield matching(frame.with_columns(rows), where).select(*kept, INPUT_ROW)
        rows_before += len(frame)
