"""Writes results: rows as Parquet, CSV or JSON Lines, grouped flows, and files to label them in."""

import io
import itertools
import logging
import re
import zlib
from collections.abc import Collection, Iterator
from typing import Any

import polars as pl
import polars.selectors as columns
import pyarrow as pa

from trafficfsl.errors import TrafficError, UsageError, list_some
from trafficfsl.features.catalogue import FEATURE_NAMES
from trafficfsl.storage import (
    PARQUET,
    Location,
    PathLike,
    locate,
    spare_other_kinds,
    whole_or_nothing,
)
from trafficfsl.table.columns import no_rows
from trafficfsl.table.parquet import BATCH_ROWS, are_flows, column_names_in, write_table
from trafficfsl.table.schema import FEATURE_NAMES_KEY, SCHEMA

log = logging.getLogger(__name__)
SUFFIXES = (".parquet", ".csv", ".jsonl")
FIRST_LINE_BYTES = 1 << 20
FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
TERMINAL_CONTROLS = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # JSON escapes the others

UNTOUCHED_HEADERS = (b'"group","label",', b'"host","label",')
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


def check_output(
    path: PathLike, marks: Collection[str], suffixes: Collection[str] = SUFFIXES
) -> Location:
    """Refuse all but a new file, or an earlier output of the kind that has the columns `marks`."""
    target = locate(path)
    suffix = next((suffix for suffix in suffixes if target.path.lower().endswith(suffix)), None)
    if suffix is None:
        raise UsageError(f"The output, {target}, must end in {' or '.join(suffixes)}.")
    spare_other_kinds(target, PARQUET if suffix == ".parquet" else None, suffix)
    if target.info().size and not _is_earlier_output(target, marks):
        raise TrafficError(f"{target} holds something else. Choose another name, or remove it.")
    return target


def _is_earlier_output(target: Location, marks: Collection[str]) -> bool:
    if (names := column_names_in(target)) is not None:
        return {*names} >= {*marks} and are_flows(names) == are_flows(marks)
    first_line = target.start(FIRST_LINE_BYTES).partition(b"\n")[0].decode(errors="replace")
    return all(f'"{name}"' in first_line for name in marks)


def write_rows(frames: Iterator[pl.DataFrame], target: Location) -> None:
    name = target.path.lower()
    if name.endswith(".parquet"):
        _write_parquet(_with_first_columns(frames), target)
        return
    with whole_or_nothing(target) as file:
        if name.endswith(".csv"):
            for number, frame in enumerate(_with_first_columns(frames)):
                file.write(as_csv(frame, with_header=number == 0))
        else:
            for frame in frames:
                file.write(as_json_lines(frame).encode())


def _with_first_columns(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A file has one set of columns, but inputs may differ in those that users added or dropped."""
    first = next(frames)
    yield first
    seen = {*first.columns}
    for frame in frames:
        if frame.columns == first.columns:
            yield frame
            continue
        if new := sorted({*frame.columns} - seen):
            log.warning(f"Left out {list_some(new)}: only the first input's columns are written.")
            seen.update(new)
        yield pl.DataFrame(
            [
                frame.get_column(column.name, default=column.clear(len(frame)))
                for column in first.iter_columns()
            ]
        )


def _write_parquet(frames: Iterator[pl.DataFrame], target: Location) -> None:
    first = next(frames)
    alike = itertools.chain([first], (_typed_like(first, frame) for frame in frames))
    batches = (batch for frame in alike for batch in frame.to_arrow().to_batches())
    write_table(target, first.to_arrow().schema, filter(len, batches), dict)


def _typed_like(first: pl.DataFrame, frame: pl.DataFrame) -> pl.DataFrame:
    """Cast the columns, unless that would change a value."""
    if frame.schema == first.schema:
        return frame
    for column, kind in zip(frame.iter_columns(), first.dtypes):
        try:
            is_whole = column.cast(kind).cast(column.dtype).equals(column)
        except pl.exceptions.PolarsError:
            is_whole = False
        if not is_whole:
            raise TrafficError(
                f"The column {column.name!r} is {kind} in one input, and {column.dtype} in "
                "another. Write CSV or JSON Lines, or give it one type."
            )
    return frame.cast(first.schema)


def as_json_lines(frame: pl.DataFrame) -> str:
    text = _with_bytes_in_hex(frame).write_ndjson()
    return TERMINAL_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _with_bytes_in_hex(frame: pl.DataFrame) -> pl.DataFrame:
    """A user's own columns may be of any type, and neither JSON nor CSV has bytes."""
    kinds = enumerate(frame.dtypes)
    return frame.with_columns(
        _in_hex(pl.nth(at), kind) for at, kind in kinds if kind == pl.Binary or kind.is_nested()
    )


def _in_hex(values: pl.Expr, kind: Any) -> pl.Expr:
    if kind == pl.Binary:
        return values.bin.encode("hex")
    if isinstance(kind, pl.Array):
        return _in_hex(values.arr.to_list(), pl.List(kind.inner))
    if isinstance(kind, pl.List):
        return values.list.eval(_in_hex(pl.element(), kind.inner))
    if isinstance(kind, pl.Struct):
        fields = (_in_hex(pl.field(field.name), field.dtype) for field in kind.fields)
        return values.struct.with_fields(fields)
    return values


def as_csv(frame: pl.DataFrame, with_header: bool) -> bytes:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    flat = pl.DataFrame([_flattened(column) for column in _with_bytes_in_hex(frame)])
    texts = columns.string().as_expr()
    is_formula = texts.str.contains(FORMULA_START)  # `str.replace` takes five times as long
    safe = flat.with_columns(pl.when(is_formula).then("'" + texts).otherwise(texts).name.keep())
    safe = safe.rename(lambda name: re.sub(FORMULA_START, r"'\1", name))
    # Quoted, so that a spreadsheet that splits at semicolons finds no cell inside a text.
    content = io.BytesIO()
    safe.write_csv(content, include_header=with_header, quote_style="non_numeric")
    return content.getvalue()


def _flattened(column: pl.Series) -> pl.Series:
    """Make text of what CSV has no form for."""
    kind = column.dtype
    if isinstance(kind, pl.Categorical | pl.Enum):
        return column.cast(pl.String)
    if isinstance(kind, pl.List) and not kind.inner.is_nested():
        return column.cast(pl.List(pl.String)).list.join(" | ")
    if kind.is_nested() or kind == pl.Duration:
        texts = [None if value is None else str(value) for value in column.to_list()]
        return pl.Series(column.name, texts, pl.String)
    return column


def check_rules_output(path: PathLike) -> Location:
    """Refuse to replace labels that somebody has typed."""
    target = locate(path)
    if not target.path.lower().endswith(".csv"):
        raise UsageError(f"The rules file, {target}, must end in .csv.")
    if target.info().size and not _is_untouched(target):
        raise TrafficError(
            f"{target} has been edited, or is another file. Choose another name, or remove it."
        )
    return target


def _is_untouched(target: Location) -> bool:
    header, *rows = target.read().splitlines()
    have_no_labels = all(row.partition(b",")[2].startswith(b",") for row in rows)
    return header.startswith(UNTOUCHED_HEADERS) and have_no_labels


def with_grouping(grouped: pl.DataFrame) -> pl.DataFrame:
    """Name this numbering of groups, so that its rules file can refuse the table of another."""
    numbering = grouped["group"].fill_null(0).to_numpy().tobytes()
    first_sizes = grouped["sizes"].list.first().fill_null(0).to_numpy().tobytes()
    grouping = pl.lit(f"g{zlib.crc32(numbering + first_sizes):08x}").alias("grouping")
    grouped = grouped.drop("grouping", strict=False)
    return grouped.insert_column(grouped.columns.index("group"), grouping)


def write_rules(rows: pl.DataFrame, target: Location) -> None:
    readable = rows.with_columns(pl.selectors.datetime().dt.to_string(TIME_FORMAT))
    with whole_or_nothing(target) as file:
        file.write(as_csv(readable, with_header=True))


def write_flows(grouped: pl.DataFrame, target: Location) -> None:
    schema = pa.schema(map(_as_extracted, _as_arrow(grouped.clear()).schema))

    def batches() -> Iterator[pa.RecordBatch]:
        for rows in grouped.iter_slices(BATCH_ROWS):
            yield from _as_arrow(rows).cast(schema).to_batches()

    write_table(target, schema, batches(), lambda: {FEATURE_NAMES_KEY: FEATURE_NAMES})


def _as_arrow(frame: pl.DataFrame) -> pa.Table:
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


def _as_extracted(field: pa.Field) -> pa.Field:
    """Give a column the type that `extract` writes, unless another tool has changed it."""
    if field.name not in SCHEMA.names:
        return field
    usual = SCHEMA.field(field.name).with_nullable(True)
    is_unchanged = _as_arrow(pl.DataFrame(no_rows(pa.schema([usual])))).schema[0] == field
    return usual if is_unchanged else field
