"""The public functions. This is where extraction and models meet.

An input is a path, a URI, "-" for standard input, or a list of those.
"""

import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from trafficfsl.api.inputs import Inputs, as_list, training_flows
from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.extract.output import check_something_read
from trafficfsl.extract.plan import plan_extraction
from trafficfsl.models.methods import DEFAULT_METHOD, check_method, new_learner
from trafficfsl.models.options import Options
from trafficfsl.storage import MODEL, PathLike, kind_of, locate, shown
from trafficfsl.table.reading import frame_counts, table_files, to_frame
from trafficfsl.table.settings import Settings

if TYPE_CHECKING:
    from trafficfsl.evaluation.inspection import Inspection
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
    plan.report.tell(keep_going)
    return to_frame(table)


def iter_flows(
    inputs: Any, *, keep_going: bool = False, **options: Any
) -> Iterator[pa.RecordBatch]:
    """Yield the flows of captures or flow tables as Arrow record batches, in bounded memory."""
    source = Inputs(inputs, **options)
    for frame in source.frames():
        yield from frame.to_arrow(compat_level=pl.CompatLevel.oldest()).to_batches()
    source.report.tell(keep_going)


def read_flows(
    tables: Any, columns: Sequence[str] | None = None, where: str | None = None
) -> pl.DataFrame:
    """Read flow tables, each a Parquet file or a folder of parts. `where` is an SQL condition."""
    frame = pl.concat(_tables(tables).frames(columns, where), how="diagonal_relaxed")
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
    """Train on the labelled flows of a frame, tables or captures, and enrol their classes.

    The options are those of `trafficfsl fit`, such as seed, epochs and device.
    """
    from trafficfsl.models.model import fit_model

    chosen = Options.of(**options)
    frame = training_flows(flows, _columns_for([method], chosen), chosen, where, label, labels)
    return fit_model(frame, method, chosen, is_detector=label is not None)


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
    from trafficfsl.api.predicting import predictions_of

    source = Inputs(inputs, **model.extraction_options)
    yield from predictions_of(model, source, by, explain, where, scheduler)
    source.report.tell(keep_going)


def inspect(
    subject: PathLike, *, where: str | None = None, report: PathLike | None = None
) -> "Inspection":
    """Describe a flow table or a model file. `report` names an HTML page to write as well."""
    from trafficfsl.evaluation import inspection
    from trafficfsl.evaluation.reports import check_report_output
    from trafficfsl.models.files import load_model

    target, model = check_report_output(report) if report else None, None
    if _is_model(subject):
        found = inspection.inspect_model(model := load_model(subject))
    else:
        source = _tables(subject)
        counts = frame_counts(table_files(subject))
        found = inspection.inspect_flows(source.frames(inspection.COLUMNS, where), counts)
    if target:
        from trafficfsl.evaluation.reports import pages

        if model:
            sample: pages.Sample | None = model.learner, model.classes, model.enrolled
        else:
            sample = pages.sample_of(source.frames(inspection.COLUMNS, where))
        pages.write_inspection_page(
            os.path.basename(shown(subject).rstrip("/")), found, sample, target
        )
    return found


def _tables(tables: Any) -> Inputs:
    for table in as_list(tables):
        if not table_files(table):
            problem = "is no flow table" if locate(table).exists() else "does not exist"
            raise TrafficError(f"{shown(table)} {problem}. Make one with `trafficfsl extract`.")
    return Inputs(tables)


def _is_model(path: PathLike) -> bool:
    return shown(path).endswith(".safetensors") or kind_of(locate(path)) == MODEL


def _columns_for(methods: Sequence[str], options: Options) -> set[str]:
    from trafficfsl.models.intake import columns_for

    learners = (new_learner(method, options, Settings()) for method in methods)
    wanted = frozenset(what for learner in learners for what in learner.intake.wanted)
    return set(columns_for(wanted))


def _entrant(method: Any, number: int, options: Options) -> "tuple[str, Model | None]":
    from trafficfsl.models.files import load_model

    if not isinstance(method, str | os.PathLike):
        return f"model {number} ({method.method})", method
    if _is_model(method):
        return shown(method), load_model(method, options.device)
    check_method(os.fspath(method))
    return os.fspath(method), None
