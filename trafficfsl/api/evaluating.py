"""Compares methods and models."""

import dataclasses
import itertools
import json
import os
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from trafficfsl.api.entrants import entrants_of, listed_methods, remarks_on, unused_name
from trafficfsl.api.exported_results import check_export_folder, export_result
from trafficfsl.api.outputs import check_output
from trafficfsl.arguments import as_list, checked
from trafficfsl.errors import TrafficError, TrafficWarning, UsageError
from trafficfsl.evaluation import record
from trafficfsl.evaluation.closed_set import evaluate_closed_set
from trafficfsl.evaluation.few_shot import evaluate_few_shot
from trafficfsl.evaluation.open_set import evaluate_open_set
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.reading import InputReader, columns_for
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.evaluation.study import study_of
from trafficfsl.extract.labels import Labelling
from trafficfsl.models.files import is_model_file
from trafficfsl.models.methods import registry
from trafficfsl.models.options import Options
from trafficfsl.sources import Source, extraction_like_tables
from trafficfsl.storage import PathLike, shown
from trafficfsl.table.filtering import Condition
from trafficfsl.table.parquet import write_table

ROUNDING = 1e-9  # below it, a repeated number is the same


@checked
def evaluate(
    flows: Any = None,
    methods: Any = None,
    *,
    test: Any = None,
    background: Any = None,
    where: Condition | None = None,
    labels: PathLike | None = None,
    repeat: PathLike | None = None,
    episodes_out: PathLike | None = None,
    report: PathLike | None = None,
    export: PathLike | None = None,
    details: bool = False,
    **options: Any,
) -> Evaluation:
    """Compare methods on the same flows. The result has `table()`, `episodes()` and `to_dict()`.

    Args:
        flows: Labelled flows to learn from: a frame, flow tables or captures.
        methods: One, a list, or a dict from names of your choice. Each is a method's name, a
            model or its file, a scikit-learn classifier, a torch module or a subclass of
            `Learner`. A name may carry options, as in "fingerprint:read_names=true".
        test: Other flows to test on: one input, a list or a dict.
        background, where, labels: As for `fit`.
        repeat: The record of an earlier run, to run again.
        episodes_out, report, export: Also write each episode as Parquet, an HTML page, or a
            folder of tables and figures.
        details: Also keep the confusions and embeddings that a report shows.
        options: The others of `trafficfsl evaluate`, such as ways, shots, episodes and split.
            An option of single methods goes to those that take it.

    >>> result = trafficfsl.evaluate("flows.parquet", "bag-of-sizes", ways=3, queries=5, episodes=9)
    >>> result.table()["shots"].to_list()
    [1, 5]
    """
    episodes_file = None
    if episodes_out is not None:
        episodes_file = check_output(episodes_out, ["query_rows"], [".parquet"])
    page_file = None if report is None else check_report_output(report)
    folder = None if export is None else check_export_folder(export)
    details = bool(details or page_file or folder)
    given = {"flows": flows, "methods": methods, "test": test, "background": background}
    given |= {"where": where, "labels": labels, **options}
    given = {name: value for name, value in given.items() if value is not None}
    result = _evaluated(details, **given) if repeat is None else _repeated(repeat, details, given)
    if episodes_file:
        table = result.episodes().to_arrow()
        stored = {record.RECORD_KEY: result.to_dict()}
        write_table(episodes_file, table.schema, table.to_batches(), lambda: stored)
    if page_file:
        from trafficfsl.evaluation.reports import pages  # Matplotlib takes half a second

        pages.write_evaluation_page(result, page_file)
    if folder:
        export_result(result, folder)
    return result


@checked
def _evaluated(
    details: bool,
    expected: Mapping[str, Any] | None = None,
    /,
    *,
    flows: Any = None,
    methods: Any = registry.DEFAULT_METHOD,
    test: Any = (),
    background: Any = None,
    where: Condition | None = None,
    test_where: Condition | Sequence[Condition] = (),
    labels: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """The inputs must have the checksums of the `expected` ones."""
    tests = _named_tests(test)
    conditions = _named_conditions(test_where)
    stated: dict[str, Any] = {"details": details, "has_background": background is not None}
    stated["test_where"] = tuple(conditions)
    chosen: dict[str, list[Any]] = {"where": [where], "test_where": [*conditions.values()]}
    protocol, given = Protocol.taken_from(options | stated, has_tests=bool(tests))
    common = registry.common_options(given)
    if common.max_flows < protocol.flows_needed and protocol.episodic:
        raise UsageError(
            f"An episode needs {protocol.flows_needed} flows of a class, more than --max-flows."
        )
    listed = listed_methods(methods)
    entrants = entrants_of(listed, given, common)
    models = [entrant for entrant in entrants.values() if not isinstance(entrant, Options)]
    scores_as_saved = len(models) == len(entrants) and not protocol.episodic
    if scores_as_saved and protocol.open_set and protocol.false_alarms is None:
        protocol = dataclasses.replace(protocol, false_alarms=models[0].false_alarms)
    if flows is None and not (scores_as_saved and tests and not protocol.test_where):
        raise UsageError("Name the flows to learn from. Only a saved model with --test needs none.")
    extraction = (
        models[0].settings.extraction_options() if models else extraction_like_tables(flows)
    )
    own = None if flows is None else Source(flows, labels=labels, **extraction)
    others = {name: Source(one, labels=labels, **extraction) for name, one in tests.items()}
    unknown = None if background is None else Source(background, **extraction)
    files = [one for _, one in listed if registry.is_name_or_path(one) and is_model_file(one)]
    inputs = {
        "flows": [record.source_entry(flows, own)] if own else [],
        "test": [record.source_entry(tests[n], one) | {"name": n} for n, one in others.items()],
        "background": [record.source_entry(background, unknown)] if unknown else [],
        "labels": [record.file_entry(labels)]
        if labels and Labelling.choose(None, labels).rules
        else [],
        "models": [record.file_entry(path) for path in files],
    }
    if expected is not None:
        _check_inputs(inputs, expected)
    result = Evaluation(protocol, notes=remarks_on(listed, entrants))
    result.record = record.software() | _as_json(
        {
            "seed": common.seed,
            "inputs": inputs,
            "methods": [
                [name, shown(m) if registry.is_name_or_path(m) else None] for name, m in listed
            ],
            "arguments": {
                "where": where,
                "test_where": [*conditions],
                "labels": labels and shown(labels),
                **options,
            },
            # Which are recorded only as text, since reading one back could run any code.
            "expressions": [
                name for name in chosen if any(isinstance(one, pl.Expr) for one in chosen[name])
            ],
            "options": {n: vars(e) for n, e in entrants.items() if isinstance(e, Options)},
        }
    )
    reader = InputReader(columns_for(entrants, protocol), protocol.group)
    study = study_of(
        reader.frames(own, where, conditions) if own else None,
        {name: reader.frames(source, where) for name, source in others.items()},
        reader.frames(unknown, is_background=True) if unknown else None,
        entrants,
        common,
        result,
    )
    if protocol.open_set:
        evaluate_open_set(study, result)
    elif protocol.episodic:
        evaluate_few_shot(study, result)
    else:
        evaluate_closed_set(study, result)
    return result


def _as_json(value: Any) -> Any:
    """Options may come as NumPy's numbers, as ranges and sets, or as dates."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        return list(item) if isinstance(item, Collection) else str(item)

    return json.loads(json.dumps(value, default=plain))


def _repeated(path: PathLike, details: bool, given: dict[str, Any]) -> Evaluation:
    """Run a record again. Inputs and methods that it cannot name, or that moved, are `given`."""
    earlier = record.read_result(path)
    recorded = earlier["record"]
    inputs = recorded["inputs"]
    paths = {name: [p for entry in inputs[name] for p in entry["paths"]] for name in inputs}
    arguments: dict[str, Any] = {
        name: paths[name] for name in ("flows", "background") if paths[name]
    }
    arguments |= {"test": {entry["name"]: entry["paths"] for entry in inputs["test"]}}
    expressions = recorded.get("expressions", [])
    if extra := given.keys() - {*inputs, *expressions, "methods", "device"}:
        raise UsageError(f"A record states its own options. Leave out {', '.join(sorted(extra))}.")
    if "test" in given:
        given["test"] = dict(zip(arguments["test"], _named_tests(given["test"]).values()))
    names, methods = zip(*recorded["methods"])
    arguments["methods"] = dict(zip(names, methods)) if any(names) else methods
    for name, items in (paths | {"methods": methods} | dict.fromkeys(expressions, (None,))).items():
        if None in items and name not in given:
            raise UsageError(f"That run got its {name} as Python objects. Give them again.")
    result = _evaluated(details, inputs, **recorded["arguments"] | arguments | given)
    if _agree(_as_json(result.to_dict()["results"]), earlier["results"]):
        result.notes.append(f"Every number is the same as in {shown(path)}.")
        return result
    now = result.record["libraries"] | {"trafficfsl": result.record["version"]}
    then = recorded.get("libraries", {}) | {"trafficfsl": recorded["version"]}
    changed = [f"{n} {then.get(n)}" for n, version in now.items() if then.get(n) != version]
    cause = f"It was run with {', '.join(changed)}." if changed else "The versions are the same."
    warnings.warn(f"The numbers differ from those in {shown(path)}. {cause}", TrafficWarning, 3)
    return result


def _agree(now: Any, then: Any) -> bool:
    if isinstance(now, dict) and isinstance(then, dict):
        return all(_agree(now.get(name), value) for name, value in then.items())
    if isinstance(now, list) and isinstance(then, list):
        return len(now) == len(then) and all(map(_agree, now, then))
    if isinstance(now, float) and isinstance(then, float):
        return abs(now - then) < ROUNDING
    return isinstance(now, str) or bool(now == then)  # a model that moved has another name


def _check_inputs(inputs: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    for name, entries in inputs.items():
        missing: dict[str, Any] = {}
        for now, then in itertools.zip_longest(entries, expected.get(name, ()), fillvalue=missing):
            if now.get("sha256") != then.get("sha256"):
                paths = ", ".join(path or "a frame" for path in (now or then)["paths"])
                raise TrafficError(
                    f"{paths} is not what the record was made from: its checksum differs."
                )


def _named_tests(test: Any) -> dict[str, Any]:
    if isinstance(test, Mapping):
        return {str(name): inputs for name, inputs in test.items()}
    return {
        shown(inputs) if isinstance(inputs, str | os.PathLike) else f"test {number}": inputs
        for number, inputs in enumerate(as_list(test), start=1)
    }


def _named_conditions(given: Condition | Sequence[Condition]) -> dict[str, Condition]:
    named: dict[str, Condition] = {}
    for one in [given] if isinstance(given, Condition) else given:
        # Two expressions may print alike, since a long list is cut short.
        named[one if isinstance(one, str) else unused_name(str(one), named)] = one
    return named
