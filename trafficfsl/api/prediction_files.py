"""Writes predictions as Parquet, CSV or JSON Lines."""

import itertools
import re
from collections.abc import Iterator

import polars as pl
import polars.selectors as columns

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.storage import (
    PARQUET,
    Location,
    PathLike,
    kind_of,
    locate,
    spare_other_kinds,
    whole_or_nothing,
)
from trafficfsl.table.reading import open_parquet
from trafficfsl.table.writing import write_table

SUFFIXES = (".parquet", ".csv", ".jsonl")
FORMULA_START = r"^(\s*[=+\-@]|[\t\r])"
TERMINAL_CONTROLS = re.compile("[\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # JSON escapes the others


def check_prediction_output(path: PathLike) -> Location:
    target = locate(path)
    suffix = next((suffix for suffix in SUFFIXES if target.path.lower().endswith(suffix)), None)
    if suffix is None:
        raise UsageError(f"The output, {target}, must end in {', '.join(SUFFIXES)}.")
    spare_other_kinds(target, PARQUET if suffix == ".parquet" else None, suffix)
    if kind_of(target) == PARQUET:
        with open_parquet(target) as file:
            if "sizes" in file.schema_arrow.names:
                raise TrafficError(f"{target} holds flows, not predictions. Choose another name.")
    return target


def write_predictions(frames: Iterator[pl.DataFrame], target: Location) -> None:
    if target.path.lower().endswith(".parquet"):
        first = next(frames)
        tables = (frame.to_arrow() for frame in alike(itertools.chain([first], frames)))
        batches = (batch for table in tables for batch in table.to_batches() if batch.num_rows)
        write_table(target, first.to_arrow().schema, batches, dict)
        return
    with whole_or_nothing(target) as file:
        for number, frame in enumerate(alike(frames)):
            is_csv = target.path.lower().endswith(".csv")
            file.write((as_csv(frame, number == 0) if is_csv else as_json_lines(frame)).encode())


def alike(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Give every frame the columns of the first: a user may have dropped some from a table."""
    blank = None
    for frame in frames:
        blank = frame.clear() if blank is None else blank
        yield (
            pl.concat([blank, frame], how="diagonal_relaxed")
            .select(blank.columns)
            .cast(blank.schema)
        )


def as_json_lines(frame: pl.DataFrame) -> str:
    return TERMINAL_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", frame.write_ndjson())


def as_csv(frame: pl.DataFrame, with_header: bool) -> str:
    """A cell that a spreadsheet would run as a formula gets an apostrophe before it."""
    flat = frame.with_columns(columns.list().cast(pl.List(pl.String)).list.join(" | "))
    safe = flat.with_columns(columns.string().str.replace(FORMULA_START, "'$1"))
    # Quoted, so that a spreadsheet that splits at semicolons finds no cell inside a text.
    return safe.write_csv(include_header=with_header, quote_style="non_numeric")
