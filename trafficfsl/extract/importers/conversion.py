"""From a data set to rows of the flow table.

Every row carries settings that depend on all rows, such as the longest series. So the input is
read and checked once, put aside, and given its views and settings afterwards.
"""

import importlib
import io
import json
import tempfile
import warnings
from collections.abc import Iterator
from typing import IO, Any

import polars as pl
import pyarrow as pa

from trafficfsl import progress
from trafficfsl.errors import TrafficError, TrafficWarning, UsageError, suggest
from trafficfsl.extract.importers import FORMATS
from trafficfsl.extract.importers.cleaning import cleaned
from trafficfsl.extract.importers.source import DataSet
from trafficfsl.features.series import series_of, series_views
from trafficfsl.storage import putting_aside
from trafficfsl.table import columns
from trafficfsl.table.schema import SCHEMA, VIEW_COLUMNS
from trafficfsl.table.settings import MAX_PACKETS, Settings

HELD_IN_MEMORY_BYTES = 64 << 20
BATCH_BYTES = 8 << 20
NEVER_TOLD = ("addresses", "payload", "tcp_flags")
TOLD_BY_COLUMN = {"gaps": "times", "tcp_windows": "tcp_windows", "protocol": "protocol"}


class _Spool:
    """Frames put aside, on disk once they are many, that come back with the same columns."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lengths: list[int] = []
        self._blank = pl.DataFrame()
        self.rows = 0
        self.filled_columns: set[str] = set()

    def add(self, frame: pl.DataFrame) -> None:
        filled = [column.name for column in frame if column.null_count() < len(frame)]
        self._blank = pl.concat([self._blank, frame.clear()], how="diagonal_relaxed")
        with putting_aside("the imported flows"):
            self._lengths.append(self._file.write(frame.write_ipc(None).getbuffer()))
        self.filled_columns.update(filled)
        self.rows += len(frame)

    def frames(self) -> Iterator[pl.DataFrame]:
        """Small frames are joined, since each becomes a row group."""
        self._file.seek(0)
        held = [self._blank]
        held_bytes = 0
        for number, length in enumerate(self._lengths, start=1):
            held.append(pl.read_ipc(io.BytesIO(self._file.read(length))))
            held_bytes += length
            if held_bytes >= BATCH_BYTES or number == len(self._lengths):
                yield pl.concat(held, how="diagonal_relaxed", rechunk=True)
                held = [self._blank]
                held_bytes = 0


def imported_batches(
    format: str, data_set: DataSet, packets: int | None, series: str, label: str | None
) -> Iterator[pa.RecordBatch]:
    """Yield at least one batch of the flow table, after all of the input has been checked."""
    if format not in FORMATS:
        raise UsageError(f"There is no importer {format!r}. {suggest(format, FORMATS)}")
    importer = importlib.import_module(f"trafficfsl.extract.importers.{format}")
    limit = Settings(packets=MAX_PACKETS if packets is None else packets, series=series).packets
    longest = importer.LEAST_PACKETS
    cut_flows = 0
    timed_flows = 0
    with tempfile.SpooledTemporaryFile(HELD_IN_MEMORY_BYTES) as file:
        spool = _Spool(file)
        with progress.stage("Reading", None):
            for piece in importer.read(data_set):
                if label is not None:
                    piece = piece.with_columns(label=pl.lit(label))
                for part in cleaned(piece, limit, keeps_empty_packets=series == "all"):
                    spool.add(part.frame)
                    longest = max(longest, part.longest)
                    cut_flows += part.cut_flows
                    timed_flows += part.timed_flows
        if not spool.rows:
            raise TrafficError(f"{data_set} holds no flows that the {format} importer knows.")
        if cut_flows and packets is None:
            _warn(
                f"The series of {cut_flows:,} of {spool.rows:,} flows were cut at {MAX_PACKETS:,} "
                "packets, the most that a flow table holds."
            )
        if 0 < timed_flows < spool.rows:
            _warn(f"{spool.rows - timed_flows:,} of {spool.rows:,} flows have no gaps, and get 0.")
        untold = [what for name, what in TOLD_BY_COLUMN.items() if name not in spool.filled_columns]
        settings = Settings(
            packets=packets or min(longest, MAX_PACKETS),
            series=series,
            idle_timeout=None,
            view_scope="series",
            unknown=(*NEVER_TOLD, *untold),
        )
        with progress.stage("Converting", spool.rows) as advance:
            for frame in spool.frames():
                yield _batch(frame, settings)
                advance(len(frame))


def _warn(message: str) -> None:
    warnings.warn(message, TrafficWarning, stacklevel=2)


def _batch(flows: pl.DataFrame, settings: Settings) -> pa.RecordBatch:
    count = len(flows)
    for name in ("gaps", "tcp_windows"):
        if name in flows.columns and flows[name].has_nulls():  # some files of a folder lack it
            zeros = pl.col("sizes").list.eval(pl.element() * 0).cast(flows[name].dtype)
            flows = flows.with_columns(pl.col(name).fill_null(zeros))
    protocols = flows.get_column("protocol", default=pl.zeros(count, pl.Int32, eager=True))
    views = series_views(series_of(flows), protocols.fill_null(0).to_numpy(), settings.unknown)

    flows = flows.with_columns(_as_json(each) for each in flows if _has_empty_object(each.dtype))
    given = flows.to_arrow(compat_level=pl.CompatLevel.oldest())
    arrays = {name: given[name].combine_chunks() for name in given.schema.names}
    arrays |= {name: columns.view(name, values) for name, values in zip(VIEW_COLUMNS, views)}
    arrays["settings"] = columns.repeated_settings(settings, count)
    other_fields = [field for field in given.schema if field.name not in SCHEMA.names]
    schema = pa.schema([*SCHEMA, *other_fields])
    filled = [
        arrays[field.name].cast(field.type) if field.name in arrays else pa.nulls(count, field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(filled, schema=schema)


def _has_empty_object(kind: Any) -> bool:
    """Parquet has no type for an object that is empty in every row."""
    if isinstance(kind, pl.Struct):
        return not kind.fields or any(_has_empty_object(field.dtype) for field in kind.fields)
    return isinstance(kind, pl.List | pl.Array) and _has_empty_object(kind.inner)


def _as_json(column: pl.Series) -> pl.Series:
    texts = (None if cell is None else json.dumps(cell, default=str) for cell in column.to_list())
    return pl.Series(column.name, texts, pl.String)
