"""Checks the packet series of a frame, which a user may have made or changed by hand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from trafficfsl.errors import TrafficError

Mask = NDArray[np.bool_]
LARGEST_COUNT = 2**31 - 1


class Rows(NamedTuple):
    """Where a frame's rows come from, for messages that name one."""

    source: str
    before: int = 0  # rows of the source that precede the frame

    def error(self, row: int, complaint: str) -> TrafficError:
        return TrafficError(f"{self.source}, row {self.before + row + 1}: {complaint}.")

    def require(self, holds: Mask | np.bool_, complaint: str) -> None:
        """`holds` has one value a row."""
        if not holds.all():
            raise self.error(int(holds.argmin()), complaint)


def is_count(values: NDArray[Any]) -> Mask:
    in_range: Mask = (values >= 0) & (values <= LARGEST_COUNT)
    return in_range & (np.floor(values) == values) if values.dtype.kind == "f" else in_range


def is_direction(values: NDArray[Any]) -> Mask:
    either: Mask = np.abs(values) == 1
    return either


class ListRule(NamedTuple):
    is_valid: Callable[[NDArray[Any]], Mask]
    wanted: str
    is_optional: bool = False


LIST_RULES = {
    "sizes": ListRule(is_count, "whole numbers from 0"),
    "directions": ListRule(is_direction, "only 1 (from the client) and -1 (from the server)"),
    "gaps": ListRule(np.isfinite, "finite numbers", is_optional=True),
    "tcp_windows": ListRule(is_count, "whole numbers from 0", is_optional=True),
}


class Lists(NamedTuple):
    """A column of lists of numbers, laid end to end."""

    name: str
    values: NDArray[Any]  # NaN for a null
    lengths: NDArray[np.int64]
    is_given: Mask

    def require(self, holds: Mask, wanted: str, rows: Rows) -> None:
        """`holds` has one value an element."""
        if holds.all():
            return
        element = holds.argmin()
        row = int(np.searchsorted(np.cumsum(self.lengths), element, side="right"))
        value = self.values[element]
        found = "a null or other text" if np.isnan(value) else f"{value:g}"
        raise rows.error(row, f"{self.name} must hold {wanted}, not {found}")


def lists_in(frame: pl.DataFrame, name: str, rows: Rows) -> Lists:
    """Return a list column that has the shape of `sizes`, whatever its values are."""
    column = frame[name]
    kind = column.dtype
    is_given = column.is_not_null().to_numpy()
    if not LIST_RULES[name].is_optional:
        rows.require(is_given, f"{name} is missing")
    if isinstance(kind, pl.Array):
        column = column.arr.to_list()
    if not isinstance(kind, pl.List | pl.Array) or not kind.inner.is_numeric():
        if kind != pl.List(pl.Null):
            rows.require(~is_given, f"{name} must be a list of numbers, not {kind}")
        column = column.cast(pl.List(pl.Float64), strict=False)
    lengths = _lengths(column)
    if name != "sizes":
        is_aligned = ~is_given | (lengths == _lengths(frame["sizes"]))
        rows.require(is_aligned, f"{name} and sizes differ in length")
    values = column.explode(empty_as_null=False, keep_nulls=False)
    if values.dtype.is_decimal():
        values = values.cast(pl.Float64)
    return Lists(name, values.to_numpy(), lengths, is_given)


def _lengths(lists: pl.Series) -> NDArray[np.int64]:
    if lists.dtype == pl.Null:
        return np.zeros(len(lists), np.int64)
    lengths = lists.arr.len() if isinstance(lists.dtype, pl.Array) else lists.list.len()
    return lengths.fill_null(0).to_numpy().astype(np.int64)


def check_series(frame: pl.DataFrame, source: str, rows_before: int = 0) -> None:
    """Name the first row with a series that `extract` could not have written.

    Only the series columns that the frame has are checked, and none without `sizes`.
    """
    if "sizes" not in frame.columns or frame.is_empty():
        return
    rows = Rows(source, rows_before)
    for name, rule in LIST_RULES.items():
        if name in frame.columns:
            lists = lists_in(frame, name, rows)
            lists.require(rule.is_valid(lists.values), rule.wanted, rows)
    if {"gaps", "settings"} <= {*frame.columns} and frame["gaps"].has_nulls():
        is_untimed = frame["settings"].cast(pl.String).str.contains('"times"', literal=True)
        is_explained = frame["gaps"].is_not_null() | is_untimed.fill_null(False)
        rows.require(is_explained.to_numpy(), "gaps is missing")
