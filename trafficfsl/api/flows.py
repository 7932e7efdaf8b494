"""Extracts and reads flows."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from trafficfsl.arguments import as_list, checked, is_frame
from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.extract.plan import check_option_name, plan_extraction
from trafficfsl.sources import Source, settings_like_tables
from trafficfsl.sources.source import Captures
from trafficfsl.storage import PathLike, locate, shown
from trafficfsl.table.filtering import Condition
from trafficfsl.table.reading import table_files, to_frame


@checked
def extract_flows(
    inputs: Any, *more: PathLike, keep_going: bool = False, **options: Any
) -> pl.DataFrame:
    """Return the flow table of captures, with one row a flow.

    Args:
        inputs, more: Captures, folders of captures, URIs, "-" for a pipe, or Scapy packets.
        keep_going: Warn of a capture that cannot be read, in place of raising `TrafficError`.
        options: Those of `trafficfsl extract`, such as packets, idle_timeout and labels.

    >>> trafficfsl.extract_flows("examples", packets=32).height
    128
    """
    plan = plan_extraction([*as_list(inputs), *more], **options)
    batches, report = plan.run_into(lambda run: (list(run), run.report))
    report.check_something_read()
    report.tell(keep_going)
    return to_frame(pa.Table.from_batches(batches, plan.schema))


@checked
def iter_flows(
    inputs: Any, *, keep_going: bool = False, **options: Any
) -> Iterator[pa.RecordBatch]:
    """Yield flows as Arrow record batches, in bounded memory.

    Args:
        inputs: Captures or flow tables.
        keep_going, options: As for `extract_flows`.

    >>> sum(batch.num_rows for batch in trafficfsl.iter_flows("examples"))
    128
    """
    inputs = as_list(inputs)
    source = Source(inputs, **options)
    _refuse_for_tables(source, inputs, options)
    for frame in source.read().telling(keep_going):
        yield from frame.to_arrow(compat_level=pl.CompatLevel.oldest()).to_batches()


def _refuse_for_tables(source: Source, inputs: list[Any], options: dict[str, Any]) -> None:
    """A table is extracted already, so an option of extraction must be what it was made with."""
    are_captures = [isinstance(part, Captures) for part in source.parts]
    if options.get("label") is not None and not all(are_captures):
        raise UsageError("label applies to captures. Label a flow table with a rules file.")
    if any(are_captures):
        return
    made = dataclasses.asdict(settings_like_tables(inputs))
    for name, value in options.items():
        check_option_name(name)
        if name != "labels" and value is not None and value != made.get(name):
            raise UsageError(f"{name} applies to captures, and these flows are extracted already.")


@checked
def read_flows(
    tables: Any, columns: Sequence[str] | None = None, where: Condition | None = None
) -> pl.DataFrame:
    """Return the flows of flow tables, as one frame.

    Args:
        tables: Parquet files, folders of parts, or frames.
        columns: Read only these.
        where: Keep the flows that meet this SQL condition or Polars expression.

    >>> trafficfsl.read_flows("flows.parquet", ["label", "sizes"], "label = 'git'").shape
    (16, 2)
    """
    columns = as_list(columns) if columns else None
    tables = as_list(tables)
    for table in tables:
        if not (is_frame(table) or isinstance(table, str | os.PathLike)):
            raise UsageError(f"Expected a frame or a path, not {type(table).__name__}.")
        if not is_frame(table) and not table_files(table):
            problem = "is no flow table" if locate(table).exists() else "does not exist"
            raise TrafficError(f"{shown(table)} {problem}. Make one with `trafficfsl extract`.")
    source = Source(tables)
    frame = pl.concat(source.read(columns, where), how="diagonal_relaxed")
    for name in columns or ():
        if name not in frame.columns:
            known = next(source.read()).columns
            raise UsageError(f"There is no column {name!r}. {suggest(name, known)}")
    return frame.select(columns) if columns else frame
