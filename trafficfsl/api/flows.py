"""Extracts and reads flows."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.extract.inputs import as_list, is_frame
from trafficfsl.extract.output import check_something_read
from trafficfsl.extract.plan import plan_extraction
from trafficfsl.sources import Source
from trafficfsl.storage import PathLike, locate, shown
from trafficfsl.table.reading import table_files, to_frame


def extract_flows(
    inputs: Any, *more: PathLike, keep_going: bool = False, **options: Any
) -> pl.DataFrame:
    """Return the flow table of captures, folders of captures, or Scapy packets.

    The options are those of `trafficfsl extract`, such as packets, idle_timeout and labels. A
    capture that cannot be read raises `TrafficError`, or with `keep_going` gives a
    `TrafficWarning`.
    """
    plan = plan_extraction([*as_list(inputs), *more], **options)
    batches, report = plan.run_into(lambda run: (list(run), run.report))
    check_something_read(report)
    report.tell(keep_going)
    return to_frame(pa.Table.from_batches(batches, plan.schema))


def iter_flows(
    inputs: Any, *, keep_going: bool = False, **options: Any
) -> Iterator[pa.RecordBatch]:
    """Yield the flows of captures or flow tables as Arrow record batches, in bounded memory."""
    for frame in Source(inputs, **options).read().telling(keep_going):
        yield from frame.to_arrow(compat_level=pl.CompatLevel.oldest()).to_batches()


def read_flows(
    tables: Any, columns: Sequence[str] | None = None, where: str | None = None
) -> pl.DataFrame:
    """Read flow tables, each a Parquet file or a folder of parts. `where` is an SQL condition."""
    columns = as_list(columns) if columns else None
    tables = as_list(tables)
    for table in tables:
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
