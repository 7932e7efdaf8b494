"""Reads and checks packet sequences in Parquet or JSON Lines."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from trafficfsl.errors import TrafficError, suggest
from trafficfsl.extract.importers.conversion import BATCH_ROWS, Imported
from trafficfsl.storage import Location
from trafficfsl.table.reading import open_parquet, table_files, to_frame
from trafficfsl.table.schema import SCHEMA, VIEW_COLUMNS
from trafficfsl.table.settings import DEFAULT_PACKETS, MAX_PACKETS

ELEMENT = pl.element()
WHOLE_NUMBER = (ELEMENT >= 0) & (ELEMENT < 2**31) & (ELEMENT.floor() == ELEMENT)
LISTS = {
    "sizes": (WHOLE_NUMBER, "whole numbers from 0; the sign belongs in directions"),
    "directions": (ELEMENT.abs() == 1, "only 1 (from the client) and -1 (from the server)"),
    "gaps": (ELEMENT.is_finite(), "finite numbers of seconds"),
    "tcp_windows": (WHOLE_NUMBER, "whole numbers from 0"),
}
TELLS = {"gaps": "times", "tcp_windows": "tcp_windows", "protocol": "protocol"}
RECOMPUTED = (*VIEW_COLUMNS, "settings", "tcp_flags")
SCALAR_TYPES = to_frame(SCHEMA.empty_table()).drop(*LISTS, *RECOMPUTED).schema


def read(location: Location) -> Imported:
    frames = _parquet(location) if table_files(location) else _json_lines(location)
    longest, told, rows = 0, set(), 0
    for frame in frames():
        frame = checked(frame, str(location), rows)
        longest = max(longest, frame.select(pl.col("sizes").list.len().max()).item() or 0)
        told |= {name for name in frame.columns if frame[name].null_count() < len(frame)}
        rows += len(frame)
    unknown = tuple(what for name, what in TELLS.items() if name not in told)
    packets = min(max(longest, DEFAULT_PACKETS), MAX_PACKETS)
    return Imported((checked(frame, str(location), 0) for frame in frames()), packets, unknown)


def _parquet(location: Location) -> Callable[[], Iterator[pl.DataFrame]]:
    def frames() -> Iterator[pl.DataFrame]:
        for part in table_files(location):
            with open_parquet(part) as file:
                yield from map(to_frame, file.iter_batches(BATCH_ROWS))

    return frames


def _json_lines(location: Location) -> Callable[[], Iterator[pl.DataFrame]]:
    if location.is_folder():
        raise TrafficError(
            f"{location} is a folder with more than Parquet files in it. Name a file."
        )
    try:
        lines = location.read().decode("utf-8-sig").replace("\r", "\n").split("\n")
    except UnicodeDecodeError:
        raise TrafficError(f"{location} is neither Parquet nor JSON Lines in UTF-8.") from None
    records = []
    for row, line in enumerate(filter(str.strip, lines), start=1):
        try:
            records.append(record := json.loads(line))
        except ValueError as error:
            raise TrafficError(f"{location}, row {row}: this is no JSON ({error}).") from None
        if not isinstance(record, dict):
            raise TrafficError(f"{location}, row {row}: expected one JSON object a line.")
        for name in LISTS:
            if record.get(name) is not None and not _is_numbers(record[name]):
                raise TrafficError(f"{location}, row {row}: {name} must be a list of numbers.")
    made = []
    for name in {name: None for record in records for name in record}:
        values, kind = [record.get(name) for record in records], None
        if name in LISTS:
            kind = pl.List(pl.Float64)
        made.append(pl.Series(name, values, kind, strict=False))
    return lambda: pl.DataFrame(made).iter_slices(BATCH_ROWS)


def _is_numbers(value: Any) -> bool:
    return isinstance(value, list) and set(map(type, value)) <= {int, float}


def checked(frame: pl.DataFrame, source: str, rows_before: int) -> pl.DataFrame:
    """Return the frame in the flow table's types, or name the first row that is wrong."""

    def require(holds: pl.Series, complaint: str) -> None:
        if not (holds := holds.fill_null(False)).all():
            row = rows_before + (~holds).arg_true()[0] + 1
            raise TrafficError(f"{source}, row {row}: {complaint}.")

    for name in ("sizes", "directions"):
        if name not in frame.columns:
            raise TrafficError(f"{source} has no column {name!r}. {suggest(name, frame.columns)}")
    frame = frame.drop(RECOMPUTED, strict=False)
    for name, (is_valid, wanted) in LISTS.items():
        if name not in frame.columns:
            continue
        column, kind = frame[name], frame[name].dtype
        optional = column.is_null() & (name not in ("sizes", "directions"))
        if not isinstance(kind, pl.List | pl.Array) or not kind.inner.is_numeric():
            require(optional, f"{name} must be a list of numbers, not {kind}")
        frame = frame.with_columns(column := column.cast(pl.List(pl.Float64)))
        require(optional | column.is_not_null(), f"{name} is missing")
        valid = column.list.eval(is_valid.fill_null(False)).list.all()
        require(optional | valid, f"{name} must hold {wanted}")
        same_length = column.list.len() == frame["sizes"].list.len()
        require(optional | same_length, f"{name} and sizes differ in length")
    for name, kind in SCALAR_TYPES.items():
        if name in frame.columns:
            given = frame[name]
            require(given.is_null() | (not given.dtype.is_nested()), f"{name} must be one value")
            converted = (
                _timestamps(given) if name == "start_time" else given.cast(kind, strict=False)
            )
            wanted = (
                "epoch seconds (not ms) or a timestamp"
                if name == "start_time"
                else f"of type {kind}"
            )
            require(given.is_null() | converted.is_not_null(), f"{name} must be {wanted}")
            frame = frame.with_columns(converted)
    return frame.with_columns(pl.col("^label$").str.strip_chars().replace("", None))


def _timestamps(given: pl.Series) -> pl.Series:
    kind = SCALAR_TYPES["start_time"]
    if given.dtype.is_numeric():
        microseconds = (given.cast(pl.Float64) * 1e6).round().cast(pl.Int64, strict=False)
        return (microseconds.set(microseconds.abs() > 9e15, None) * 1000).cast(kind)
    if given.dtype == pl.String:
        iso = given.set(~given.str.contains(r"^\d{4}-\d\d-\d\d"), None)
        try:
            return iso.str.to_datetime(time_unit="ns", time_zone="UTC", strict=False)
        except pl.exceptions.PolarsError:
            return iso.clear(len(iso)).cast(kind)
    return given.cast(kind, strict=False)
