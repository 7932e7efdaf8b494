"""Reads CSV and JSON Lines, as tools write them and as people save them, a block at a time."""

import contextlib
import csv
import io
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TextIO

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trafficfsl.errors import TrafficError
from trafficfsl.storage import Location
from trafficfsl.table.reading import to_frame
from trafficfsl.table.series_rules import Rows

BLOCK_CHARACTERS = 8 << 20
LINES_ABOVE_HEADER = 30
DELIMITERS = ",;\t|"
JSON_OBJECT = re.compile(r'[\s[]*\{\s*("|$)')
IDENTIFIER = r"^0[0-9x]|^[0-9]{19,}$"
GUESSED_TYPES = (pa.int64(), pa.float64(), pa.bool_(), pa.timestamp("us"))
TRIED_CELLS = 100

Recognise = Callable[[str], str | None]  # from a heading to the column that it means, if any


class Header(NamedTuple):
    line: int
    delimiter: str
    headings: list[str]
    is_spaced: bool  # a space follows each delimiter


def text_frames(location: Location, recognise: Recognise) -> Iterator[pl.DataFrame]:
    """Yield the rows that are not blank. The columns of a CSV that are recognised stay text."""
    stream = location.filesystem.open_input_stream(os.fsencode(location.path), _codec(location))
    try:
        with io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
            start = list(itertools.islice(filter(str.strip, text), LINES_ABOVE_HEADER))
            if not start:
                return
            if any(map(JSON_OBJECT.match, start)):
                yield from _json_frames(_blocks(start, text), str(location))
                return
            header = _header_in(start, recognise)
            for block in _blocks(start[header.line + 1 :], text, keeps_quotes_whole=True):
                yield _csv_frame(block, header, recognise, str(location))
    except UnicodeDecodeError:
        raise TrafficError(
            f"{location} is neither Parquet nor text in UTF-8. Save it as 'CSV UTF-8'."
        ) from None
    except (OSError, csv.Error, pa.ArrowInvalid) as error:
        raise TrafficError(f"{location} cannot be read as a table: {error}") from None


def _codec(location: Location) -> str | None:
    suffix = os.path.splitext(location.path)[1].lower()
    return {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.get(suffix)


def _blocks(start: list[str], text: TextIO, keeps_quotes_whole: bool = False) -> Iterator[str]:
    block = "".join(start)
    while block := block + text.read(BLOCK_CHARACTERS) + text.readline():
        # A quoted cell may hold line breaks, as NumPy's text form of a long array does.
        in_quotes = keeps_quotes_whole and block.count('"') % 2 == 1
        rest_of_cell = []
        while in_quotes and (line := text.readline()):
            rest_of_cell.append(line)
            in_quotes = line.count('"') % 2 == 0
        yield block + "".join(rest_of_cell)
        block = ""


def _header_in(lines: list[str], recognise: Recognise) -> Header:
    """Find the line, and the delimiter, that give the most known headings."""
    candidates = []
    for number, line in enumerate(lines):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            headings = [cell.strip() for cell in cells]
            candidates.append(Header(number, delimiter, headings, f"{delimiter} " in line))
    return max(candidates, key=lambda header: sum(map(bool, map(recognise, header.headings))))


def _csv_frame(block: str, header: Header, recognise: Recognise, source: str) -> pl.DataFrame:
    if header.is_spaced:
        block = block.replace(f'{header.delimiter} "', f'{header.delimiter}"')
    names = [f"{position}" for position in range(len(header.headings))]  # headings may repeat
    ragged: list[Any] = []

    def set_aside(row: Any) -> str:
        if row.text.strip(f"{DELIMITERS} "):
            ragged.append(row)
        return "skip"

    data = block.encode()
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=header.delimiter, newlines_in_values=True, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    if ragged:
        raise TrafficError(
            f"{source} has {len(names)} headings, but {ragged[0].actual_columns} cells in the row "
            f"{ragged[0].text[:60]!r}. Remove it if it is no flow, and put each list in quotes."
        )
    typed = [
        column if recognise(heading) else _typed(column)
        for heading, column in zip(header.headings, table.columns)
    ]
    frame = to_frame(pa.table(typed, names)).filter(pl.any_horizontal(pl.all().is_not_null()))
    columns: dict[str, pl.Series] = {}
    for heading, column in zip(header.headings, frame):
        if heading in columns:
            raise TrafficError(f"{source} has two columns {heading!r}. Keep one of them.")
        if heading:  # without one, it is pandas' index, or follows a last delimiter
            columns[heading] = column
    return pl.DataFrame(columns)


def _typed(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow's own guess would take the zeros off 007, and round a long identifier."""
    if texts.null_count == len(texts):
        return pa.chunked_array([pa.nulls(len(texts))])
    trimmed = pc.ascii_trim_whitespace(texts)
    if not pl.Series(trimmed).str.contains(IDENTIFIER).any():
        for kind in GUESSED_TYPES:
            with contextlib.suppress(pa.ArrowInvalid):
                trimmed[:TRIED_CELLS].cast(kind)  # Arrow is slow to fail on many
                return trimmed.cast(kind)
    return texts


def _json_frames(blocks: Iterator[str], source: str) -> Iterator[pl.DataFrame]:
    rows = Rows(source)
    for block in blocks:
        lines = filter(str.strip, block.split("\n"))
        records = [_record(line, row, rows) for row, line in enumerate(lines)]
        names = dict.fromkeys(name for record in records for name in record)
        yield pl.DataFrame(
            [_json_column(name, [record.get(name) for record in records]) for name in names]
        )
        rows = Rows(source, rows.before + len(records))


def _record(line: str, row: int, rows: Rows) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise rows.error(row, f"expected one JSON object a line ({error})") from None
    if not isinstance(record, dict):
        raise rows.error(row, "expected one JSON object a line")
    return record


def _json_column(name: str, values: list[Any]) -> pl.Series:
    try:
        return pl.Series(name, pa.array(values))
    except (pa.ArrowException, OverflowError):
        # Values of several kinds. As text they are read like a CSV's, which names a wrong one.
        return pl.Series(name, [value if value is None else str(value) for value in values])
