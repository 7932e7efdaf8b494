"""The public functions. This is where extraction and models meet.

An input is a path, a URI, "-" for standard input, or a list of those.
"""

import functools
import os
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from trafficfsl.cluster import map_on_cluster
from trafficfsl.errors import TrafficError, TrafficWarning, UsageError, suggest
from trafficfsl.extract.output import check_something_read
from trafficfsl.extract.plan import plan_extraction
from trafficfsl.extract.report import Report
from trafficfsl.extract.task import Task
from trafficfsl.inputs import Inputs, Table, as_list
from trafficfsl.models.methods import DEFAULT_METHOD, check_method, new_learner
from trafficfsl.models.options import Options
from trafficfsl.storage import MODEL, PathLike, kind_of, locate, shown
from trafficfsl.table.reading import matching, table_files, to_frame
from trafficfsl.table.sampling import sample_classes
from trafficfsl.table.settings import Settings

if TYPE_CHECKING:
    from trafficfsl.evaluation.results import Evaluation
    from trafficfsl.models.model import Model


def extract_flows(
    inputs: Any, *more: PathLike, keep_going: bool = False, **options: Any
) -> pl.DataFrame:
    """Return the flow table of captures, folders of captures, or Scapy packets.

    The options are those of `trafficfsl extract`: packets, series, idle_timeout, active_timeout,
    tunnels, label, labels, join and jobs. A capture that cannot be read raises `TrafficError`,
    or with `keep_going` gives a `TrafficWarning`.
    """
    plan = plan_extraction([*as_list(inputs), *more], **options)
    table = pa.Table.from_batches(list(plan.batches()), plan.labelling.schema)
    check_something_read(plan.report)
    _tell(plan.report, keep_going)
    return to_frame(table)


def iter_flows(
    inputs: Any, *, keep_going: bool = False, **options: Any
) -> Iterator[pa.RecordBatch]:
    """Yield the flows of captures or flow tables as Arrow record batches, in bounded memory."""
    source = Inputs(inputs, **options)
    for frame in source.frames():
        yield from frame.to_arrow(compat_level=pl.CompatLevel.oldest()).to_batches()
    _tell(source.report, keep_going)


def read_flows(
    tables: Any, columns: Sequence[str] | None = None, where: str | None = None
) -> pl.DataFrame:
    """Read flow tables, each a Parquet file or a folder of parts. `where` is an SQL condition."""
    for table in as_list(tables):
        if not table_files(table):
            problem = "is no flow table" if locate(table).exists() else "does not exist"
            raise TrafficError(f"{shown(table)} {problem}. Make one with `trafficfsl extract`.")
    frame = pl.concat(Inputs(tables).frames(columns, where), how="diagonal_relaxed")
    for name in columns or ():
        if name not in frame.columns:
            known = next(Inputs(tables).frames()).columns
            raise UsageError(f"There is no column {name!r}. {suggest(name, known)}")
    return frame.select(columns) if columns else frame


def fit(
    flows: Any,
    method: str = DEFAULT_METHOD,
    *,
    where: str | None = None,
    label: str | None = None,
    labels: PathLike | None = None,
    **options: Any,
) -> "Model":
    """Train on the labelled flows of a frame, of flow tables or of captures, and enrol their classes.

    The options are those of `trafficfsl fit`, such as seed, epochs and device.
    """
    from trafficfsl.models.model import fit_model

    chosen = Options.of(**options)
    frame = training_flows(flows, _columns_for([method], chosen), chosen, where, label, labels)
    return fit_model(frame, method, chosen)


def evaluate(
    flows: Any,
    methods: "str | Model | Sequence[str | Model]" = DEFAULT_METHOD,
    *,
    where: str | None = None,
    labels: PathLike | None = None,
    **options: Any,
) -> "Evaluation":
    """Compare methods, models or model files on the same few-shot episodes of unseen classes.

    The options are those of `trafficfsl evaluate`, such as ways, shots, episodes and split.
    """
    from trafficfsl.evaluation.protocol import Protocol
    from trafficfsl.evaluation.run import run_evaluation
    from trafficfsl.models.intake import columns_for

    protocol, rest = Protocol.taken_from(options)
    chosen = Options.of(**rest)
    listed = methods if isinstance(methods, list | tuple) else [methods]
    entrants = dict(_entrant(method, number, chosen) for number, method in enumerate(listed, 1))
    models = [model for model in entrants.values() if model]
    columns = _columns_for([name for name, model in entrants.items() if not model], chosen)
    columns |= {"gaps", *(c for model in models for c in columns_for(model.learner.intake.reads))}
    extraction = models[0].extraction_options if models else None
    frame = training_flows(flows, columns, chosen, where, None, labels, extraction)
    return run_evaluation(frame, entrants, protocol, chosen)


def iter_predictions(
    model: "Model",
    inputs: Any,
    *,
    by: str | None = None,
    explain: bool = False,
    where: str | None = None,
    scheduler: str | None = None,
    keep_going: bool = False,
) -> Iterator[pl.DataFrame]:
    """Yield the predictions for captures or flow tables a batch at a time, in bounded memory."""
    source = Inputs(inputs, **model.extraction_options)
    yield from predictions_of(model, source, by, explain, where, scheduler)
    _tell(source.report, keep_going)


def predictions_of(
    model: "Model",
    source: Inputs,
    by: str | None,
    explain: bool,
    where: str | None,
    scheduler: str | None,
) -> Iterator[pl.DataFrame]:
    from trafficfsl.models import predicting
    from trafficfsl.models.intake import STORED_VIEWS, columns_for
    from trafficfsl.table.schema import IDENTIFYING_COLUMNS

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


def _on_cluster(
    scheduler: str, work: Any, source: Inputs, model: "Model"
) -> Iterator[pl.DataFrame]:
    for part in source.parts:
        if isinstance(part, Table):
            tasks: Sequence[Table | Task] = [
                Table(part.name, [f], part.prefixed) for f in part.files
            ]
        else:
            tasks = part.tasks(part.captures())
        for pieces, report in map_on_cluster(scheduler, work, tasks, model):
            if not isinstance(part, Table):
                part.report.add(report)
            yield from pieces
        if not isinstance(part, Table) and len(source.parts) == 1:
            check_something_read(part.report)


def _predict_task(
    task: Table | Task,
    model: "Model",
    columns: Collection[str],
    by: str | None,
    explain: bool,
    where: str | None,
) -> tuple[list[pl.DataFrame], Report]:
    from trafficfsl.models.predicting import predict_piece

    if isinstance(task, Table):
        return [predict_piece(f, model, by, explain) for f in task.frames(columns, where)], Report()
    frames = (matching(to_frame(batch), where) for batch in task.batches())
    pieces = [predict_piece(frame, model, by, explain) for frame in frames]
    empty = to_frame(task.labelling.schema.empty_table())
    return pieces or [predict_piece(empty, model, by, explain)], task.report


def training_flows(
    flows: Any,
    columns: Collection[str],
    options: Options,
    where: str | None = None,
    label: str | None = None,
    labels: PathLike | None = None,
    extraction: dict[str, Any] | None = None,
) -> pl.DataFrame:
    """Read the needed columns of a frame, tables or captures, up to the limit for a class."""

    def named(frame: pl.DataFrame) -> pl.DataFrame:
        return frame if label is None else frame.with_columns(label=pl.lit(label))

    if isinstance(flows, pl.DataFrame | pl.LazyFrame) or hasattr(flows, "columns"):
        from trafficfsl.models.intake import as_frame

        return named(matching(as_frame(flows), where))
    source = Inputs(flows, label=label, labels=labels, **extraction or _like_tables(flows))
    if labels is not None and not source.plans:
        raise UsageError("--labels applies to captures. A flow table has its labels already.")
    frames = map(named, source.frames(columns, where))
    sample = sample_classes(frames, options.max_flows, options.seed)
    _tell(source.report, keep_going=False)
    return sample


def _like_tables(inputs: Any) -> dict[str, Any]:
    """Return the options that extract any captures among `inputs` as their tables were."""
    from trafficfsl.table.reading import frames_of, settings_in

    paths = [item for item in as_list(inputs) if isinstance(item, str | os.PathLike)]
    files = [file for item in paths for file in table_files(item)]
    found = settings_in(next(frames_of(files, ["settings"]))) if files and len(paths) > 1 else []
    return (found[0] if found else Settings()).extraction_options()


def _columns_for(methods: Sequence[str], options: Options) -> set[str]:
    from trafficfsl.models.intake import columns_for

    learners = (new_learner(method, options, Settings()) for method in methods)
    wanted = frozenset(what for learner in learners for what in learner.intake.wanted)
    return set(columns_for(wanted))


def _entrant(method: Any, number: int, options: Options) -> "tuple[str, Model | None]":
    from trafficfsl.models.files import load_model

    if not isinstance(method, str | os.PathLike):
        return f"model {number} ({method.method})", method
    if shown(method).endswith(".safetensors") or kind_of(locate(method)) == MODEL:
        return shown(method), load_model(method, options.device)
    check_method(os.fspath(method))
    return os.fspath(method), None


def _tell(report: Report, keep_going: bool) -> None:
    if report.failures and not keep_going:
        raise TrafficError("\n".join(report.failures.values()))
    for message in (*report.all_warnings(), *report.failures.values()):
        warnings.warn(message, TrafficWarning, stacklevel=3)
