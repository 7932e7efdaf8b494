"""Reads a table that another tool wrote: a file, a folder of files, or a frame in memory."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.extract.importers.source import DataSet, Piece
from trafficfsl.extract.importers.text_tables import Recognise, text_frames
from trafficfsl.storage import CAPTURE, Location, kind_of
from trafficfsl.table.parquet import open_parquet
from trafficfsl.table.reading import table_files, to_frame
from trafficfsl.table.schema import SCHEMA
from trafficfsl.table.series_rules import Rows

BATCH_ROWS = 8192
TABLE_SUFFIX = re.compile(r"\.parquet$|\.(csv|tsv|jsonl|ndjson)(\.(gz|bz2|zst|lz4))?$", re.I)
HIDDEN = re.compile(r"(^|/)[._]")


def table_pieces(
    data_set: DataSet, columns: Iterable[str], plain: Callable[[str], str] = str
) -> Iterator[Piece]:
    """Yield the rows, with `columns` and the flow table's own spelled as they are there.

    `plain` takes off what a tool adds to a heading.
    """
    label_columns = [data_set.label_column] if data_set.label_column else []
    spellings = {_key(name): name for name in (*label_columns, *SCHEMA.names, *columns)}

    def recognise(heading: str) -> str | None:
        return spellings.get(_key(plain(heading)))

    for source, file, frames in _files(data_set, recognise):
        rows = Rows(source)
        for frame in frames:
            piece = Piece(frame, rows, file)
            for heading in frame.columns:
                piece = piece.renamed({heading: recognise(heading) or plain(heading)})
            if len(frame):
                yield _labelled(piece, recognise(label_columns[0]) if label_columns else None)
            rows = Rows(source, rows.before + len(frame))


def files_below(folder: Location, suffix: re.Pattern[str]) -> Iterator[tuple[str, Location]]:
    """Yield each visible file with that suffix after its path below the folder, or the one file."""
    if not folder.is_folder():
        yield os.path.basename(folder.path), folder
        return
    for info in folder.listing(recursive=True):
        name = os.path.relpath(info.path, folder.path).replace(os.sep, "/")
        if suffix.search(name) and not HIDDEN.search(name):
            yield name, folder.child(name)


def _key(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().lower())


def _labelled(piece: Piece, column: str | None) -> Piece:
    if column is None:
        return piece
    piece.require_columns(column)
    return piece.with_columns(label=pl.col(column))


def _files(
    data_set: DataSet, recognise: Recognise
) -> Iterator[tuple[str, str | None, Iterator[pl.DataFrame]]]:
    """Yield each file's name for messages, its name as a capture, and its rows."""
    origin = data_set.origin
    if not isinstance(origin, Location):
        yield str(data_set), None, _as_polars(origin).iter_slices(BATCH_ROWS)
        return
    if not (files := list(files_below(origin, TABLE_SUFFIX))):
        raise TrafficError(f"{origin} holds no Parquet, CSV or JSON Lines file.")
    for name, file in files:
        if kind_of(file) == CAPTURE:
            raise TrafficError(f"{file} is a capture. Use `trafficfsl extract`.")
        frames = _parquet_frames(file) if table_files(file) else text_frames(file, recognise)
        yield str(file), name, frames


def _parquet_frames(location: Location) -> Iterator[pl.DataFrame]:
    with open_parquet(location) as file:
        yield from map(to_frame, file.iter_batches(BATCH_ROWS))


def _as_polars(table: Any) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return table.lazy().collect()
    if isinstance(table, list | tuple) and any(isinstance(x, str | os.PathLike) for x in table):
        raise UsageError("An import takes one path. For several files, name their folder.")
    try:
        if hasattr(table, "iloc"):  # pandas, which alone can hold a matrix in a cell
            objects = table.select_dtypes(object, exclude="string").columns
            table = table.assign(**{name: table[name].map(_without_matrix) for name in objects})
        return pl.DataFrame(table)
    except (TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise UsageError(
            f"Expected a path, or a Polars, pandas or Arrow table, but this "
            f"{type(table).__name__} cannot be read as one: {str(error).splitlines()[0]}"
        ) from None


def _without_matrix(cell: Any) -> Any:
    return list(cell) if isinstance(cell, np.ndarray) and cell.ndim == 2 else cell
