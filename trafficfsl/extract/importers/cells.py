"""Reads the lists, numbers and times that a table may hold as text."""

import contextlib
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from trafficfsl.extract.labels.cells import PROTOCOLS
from trafficfsl.table import columns
from trafficfsl.table.series_rules import Rows
from trafficfsl.table.times import day_comes_first, parse_time

# Python writes [1, 2], NumPy [1 2], ipfixprobe [1|2], PostgreSQL {1,2}, and people 1;2.
SEPARATORS = b"[](){},;|"
SEPARATORS_TO_SPACES = bytes.maketrans(SEPARATORS, b" " * len(SEPARATORS))
NO_VALUE = ["", "na", "n/a", "nan", "none", "null"]
SPREADSHEET_DAYS = (36_526, 55_153)  # since 1899: the years 2000 to 2050
LATEST_MICROSECOND = 9e15  # in the year 2255; a time in milliseconds is far beyond it


def words_in(column: pl.Series) -> pl.Series:
    """Split each text such as "[1, 2]" into a list of words. Other columns stay as they are."""
    if column.dtype != pl.String:
        return column
    text = column.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    validity, offsets, characters = text.buffers()
    # Translating the whole buffer is many times faster than a regular expression on each cell.
    spaced = pa.py_buffer(characters.to_pybytes().translate(SEPARATORS_TO_SPACES))
    text = pa.Array.from_buffers(text.type, len(text), [validity, offsets, spaced], -1, text.offset)
    trimmed = pc.ascii_trim_whitespace(text)
    words = pl.Series(column.name, pc.ascii_split_whitespace(trimmed))
    is_empty = pl.Series(trimmed) == ""
    return pl.select(pl.when(is_empty).then([]).otherwise(words).alias(column.name)).to_series()


def number_lists(column: pl.Series) -> pl.Series:
    """Return lists of numbers where there is text, with a null for a word that is no number."""
    lists = words_in(column)
    if isinstance(lists.dtype, pl.Array):
        lists = lists.arr.to_list()
    if lists.dtype in (pl.List(pl.String), pl.List(pl.Null)) or lists.null_count() == len(lists):
        return lists.cast(pl.List(pl.Float64), strict=False)
    return lists


def with_numbered_columns_joined(frame: pl.DataFrame, prefixes: dict[str, str]) -> pl.DataFrame:
    """Make a list of each run of columns such as size_1, size_2, in which a blank is padding.

    `prefixes` maps the pattern of what precedes the number to the name of the list.
    """
    for prefix, name in prefixes.items():
        matches = (re.fullmatch(rf"(?:{prefix})[_ ]?(\d+)", c, re.I) for c in frame.columns)
        numbered = sorted((int(match[1]), match[0]) for match in matches if match)
        if numbered and name not in frame.columns:
            run = [column for _, column in numbered]
            filled = (_without_blanks(frame[column]) for column in run)
            numbers = (c.cast(pl.Float64, strict=False).set(c.is_null(), 0) for c in filled)
            frame = frame.with_columns(pl.concat_list(numbers).alias(name)).drop(run)
    return frame


def with_values(name: str, values: np.ndarray, lengths: np.ndarray) -> pl.Series:
    """Return the list column whose elements, end to end, are `values`."""
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pl.Series(
        name, pa.LargeListArray.from_arrays(columns.numbers(offsets), columns.numbers(values))
    )


def converted(given: pl.Series, kind: pl.DataType, rows: Rows) -> pl.Series:
    """Return a column of single values in the type `kind`, or name the first that has none."""
    if given.dtype.is_nested():
        rows.require(given.is_null().to_numpy(), f"{given.name} must be one value")
        return pl.Series(given.name, dtype=kind).clear(len(given))
    if kind == pl.String:
        if given.dtype.is_float():  # as pandas holds whole numbers among which one is missing
            return given.fill_nan(None).cast(kind).str.strip_suffix(".0")
        return given.cast(kind).str.strip_chars().replace("", None)
    given = _without_blanks(given)
    if kind == pl.Datetime:
        result = _timestamps(given, rows).cast(kind)
        wanted = "epoch seconds (not ms) or a time such as 2024-03-01 14:30:00"
    else:
        result = _amounts(given, kind)
        wanted = "a whole number from 0" if kind.is_integer() else "a number from 0, such as 1234.5"
    if len(wrong := (given.is_not_null() & result.is_null()).arg_true()):
        raise rows.error(wrong[0], f"{given.name} must be {wanted}, not {str(given[wrong[0]])!r}")
    return result.alias(given.name)


def _without_blanks(given: pl.Series) -> pl.Series:
    if given.dtype.is_float():
        return given.fill_nan(None)
    if given.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return given
    text = given.cast(pl.String).str.strip_chars()
    return text.set(text.str.to_lowercase().is_in(NO_VALUE).fill_null(False), None)


def _amounts(given: pl.Series, kind: pl.DataType) -> pl.Series:
    if isinstance(given.dtype, pl.Duration):
        given = given.dt.total_microseconds() / 1e6
    if given.name == "protocol" and given.dtype == pl.String:
        given = given.str.to_lowercase().replace(PROTOCOLS)
    numbers = given.cast(pl.Float64, strict=False)
    result = numbers.cast(kind, strict=False)
    is_exact = numbers.is_finite() & (numbers >= 0) & (result == numbers)
    return result.set(~is_exact.fill_null(False), None)


def _timestamps(given: pl.Series, rows: Rows) -> pl.Series:
    kind = pl.Datetime("us", "UTC")
    if given.dtype.is_temporal():
        return given.cast(kind, strict=False)
    seconds = given.cast(pl.Float64, strict=False)
    microseconds = (seconds * 1e6).round()
    is_too_late = (microseconds.abs() > LATEST_MICROSECOND).fill_null(False)
    from_numbers = microseconds.set(is_too_late, None).cast(pl.Int64, strict=False).cast(kind)
    if given.dtype != pl.String:
        return from_numbers
    numbers = seconds.drop_nulls()
    if rows.before == 0 and len(numbers) and numbers.is_between(*SPREADSHEET_DAYS).all():
        raise rows.error(
            0,
            f"{given.name} may be seconds or a spreadsheet's days. Write it like 2024-03-01 14:30",
        )
    text = given.set(seconds.is_not_null(), None)
    return _written_times(text, rows).cast(kind).fill_null(from_numbers)


def _written_times(text: pl.Series, rows: Rows) -> pl.Series:
    """Return microseconds. Polars reads ISO 8601 at once, and what is left goes one by one."""
    microseconds = pl.Series(dtype=pl.Int64).clear(len(text))
    with contextlib.suppress(pl.exceptions.PolarsError):
        iso = text.set(~text.str.contains(r"^\d{4}-\d\d-\d\d").fill_null(False), None)
        times = iso.str.to_datetime(time_unit="us", time_zone="UTC", strict=False)
        microseconds = times.cast(pl.Int64)
    others = (text.is_not_null() & microseconds.is_null()).arg_true()
    day_first = day_comes_first(text[others])
    parsed = []
    for row, cell in zip(others, text[others]):
        try:
            parsed.append(parse_time(cell, day_first) // 1000)
        except ValueError as error:
            raise rows.error(row, f"in {text.name}, {str(error).rstrip('.')}") from None
    return microseconds.scatter(others, parsed) if parsed else microseconds
