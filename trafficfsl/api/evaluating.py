"""Compares methods and models."""

import dataclasses
import itertools
import json
import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from trafficfsl.api.exported_results import check_export_folder, export_result
from trafficfsl.api.outputs import check_output
from trafficfsl.arguments import as_list, checked
from trafficfsl.errors import TrafficError, TrafficWarning, UsageError, suggest
from trafficfsl.evaluation import record
from trafficfsl.evaluation.closed_set import evaluate_closed_set
from trafficfsl.evaluation.few_shot import evaluate_few_shot
from trafficfsl.evaluation.open_set import evaluate_open_set
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.evaluation.results import INPUT_ROW, Evaluation
from trafficfsl.evaluation.study import GROUP, IN_TEST, study_of
from trafficfsl.evaluation.trainer import Entrant, Entrants
from trafficfsl.extract.labels import Labelling
from trafficfsl.models.data.identities import IDENTITY_COLUMNS
from trafficfsl.models.files import is_model_file
from trafficfsl.models.methods import registry
from trafficfsl.models.model import Model, load_model
from trafficfsl.models.options import Options
from trafficfsl.sources import Source, extraction_like_tables
from trafficfsl.storage import PathLike, shown
from trafficfsl.table.filtering import Condition, is_given, matching, meets
from trafficfsl.table.parquet import write_table
from trafficfsl.table.settings import Settings

WITH_OPTIONS = re.compile(r"[\w.-]+(:[\w-]+=[^:]*)+")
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
    listed = _listed_methods(methods)
    entrants = _entrants(listed, given, common)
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
    result = Evaluation(protocol, notes=_remarks(listed, entrants))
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
    reader = _Reader(_columns_for(entrants, protocol), protocol.group)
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
        named[one if isinstance(one, str) else _unused(str(one), named)] = one
    return named


def _columns_for(entrants: Entrants, protocol: Protocol) -> set[str]:
    """Return what the entrants read of a table, if all of them can meet the protocol."""
    columns = {"gaps", *(() if protocol.episodic else IDENTITY_COLUMNS)}
    for name, entrant in entrants.items():
        if isinstance(entrant, Options):
            requirements = registry.new_learner(name, entrant, Settings()).requirements()
        else:
            requirements = entrant.learner.requirements()
        if protocol.ways < requirements.least_classes and protocol.episodic:
            raise UsageError(f"{name} needs {requirements.least_classes} classes. Raise --ways.")
        columns.update(requirements.columns)
    return columns


def _listed_methods(methods: Any) -> list[tuple[str, Any]]:
    """Pair each method with the name that it was given, if any."""
    if isinstance(methods, Mapping):
        listed = [(str(name), method) for name, method in methods.items()]
    else:
        listed = [("", m) for m in (methods if isinstance(methods, list | tuple) else [methods])]
    if not listed:
        raise UsageError("Name at least one method.")
    return listed


def _entrants(listed: list[tuple[str, Any]], given: dict[str, Any], common: Options) -> Entrants:
    entrants: dict[str, Entrant] = {}
    for number, (name, method) in enumerate(listed, start=1):
        if hasattr(method, "as_method") and not isinstance(method, type):  # a FlowClassifier
            name = name or _unused(type(method).__name__, entrants)
            method, own = method.as_method()
            if not isinstance(method, Model):
                entrants |= _with_options(name, method, given, own)
                continue
        if isinstance(method, Model):
            entrants[name or f"model {number} ({method.method})"] = method.state
        elif isinstance(method, str) and WITH_OPTIONS.fullmatch(method):
            bare, *pairs = method.split(":")
            entrants |= _with_options(name or method, bare, given, dict(map(_option, pairs)))
        elif registry.is_name_or_path(method) and is_model_file(method):
            entrants[name or shown(method)] = load_model(method, common.device).state
        else:
            named = registry.method_named(method, name)
            if named in entrants and not registry.is_name_or_path(method):  # two of one class, say
                named = registry.method_named(method, _unused(named, entrants))
            entrants[named] = registry.options_for(named, given)
    trained = [name for name, entrant in entrants.items() if isinstance(entrant, Options)]
    registry.refuse_foreign_options(trained, given)
    return entrants


def _unused(name: str, taken: Collection[str]) -> str:
    names = itertools.chain([name], (f"{name} {count}" for count in itertools.count(2)))
    return next(one for one in names if one not in taken)


def _with_options(name: str, method: Any, given: dict[str, Any], own: dict[str, Any]) -> Entrants:
    if "max_flows" in own:
        raise UsageError("All methods meet the same flows. Give max_flows for them all.")
    named = registry.method_named(method, name)
    registry.refuse_foreign_options([named], own)
    return {named: registry.options_for(named, given | own)}


def _option(pair: str) -> tuple[str, Any]:
    name, _, text = pair.partition("=")
    try:
        value = json.loads(text)
    except ValueError:
        value = {"true": True, "false": False}.get(text.lower(), text)
    return name.replace("-", "_"), value


def _remarks(listed: list[tuple[str, Any]], entrants: Entrants) -> list[str]:
    names = [method.partition(":")[0] for _, method in listed if isinstance(method, str)]
    names += [e.base.method for e in entrants.values() if not isinstance(e, Options)]
    return [remark for name in dict.fromkeys(names) if (remark := registry.remark_on(name))]


@dataclasses.dataclass
class _Reader:
    """Numbers the rows of one input after another, before `where` drops any."""

    columns: Collection[str]
    group: str | None
    rows_read: int = 0

    def frames(
        self,
        source: Source,
        where: Condition | None = None,
        test_where: Mapping[str, Condition] | None = None,
        is_background: bool = False,
    ) -> Iterator[pl.DataFrame]:
        reads_all = is_given(where) or test_where or self.group
        for frame in source.read(None if reads_all else self.columns).telling():
            rows = pl.int_range(self.rows_read, self.rows_read + len(frame), eager=True)
            self.rows_read += len(frame)
            frame = matching(frame.with_columns(rows.alias(INPUT_ROW)), where)
            added = [
                meets(frame, condition).alias(IN_TEST + name)
                for name, condition in (test_where or {}).items()
            ]
            if self.group in frame.columns:
                added.append(_as_text(frame[self.group]).alias(GROUP))
            elif self.group and not is_background:
                raise UsageError(
                    f"The flows have no column {self.group!r} to group by. "
                    f"{suggest(self.group, frame.columns)}"
                )
            kept = [name for name in frame.columns if name in self.columns]
            yield frame.select(*kept, INPUT_ROW).hstack(added)


def _as_text(groups: pl.Series) -> pl.Series:
    try:
        return groups.cast(pl.String).replace("", None)
    except pl.exceptions.PolarsError:
        raise UsageError(
            f"A group must be a name or a number, and {groups.name!r} is {groups.dtype}."
        ) from None
