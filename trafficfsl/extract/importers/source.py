"""What every importer is given, and what it yields."""

import posixpath
from dataclasses import dataclass
from typing import Any

import polars as pl

from trafficfsl.arguments import check_fields
from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.extract.importers.cells import converted, number_lists
from trafficfsl.storage import Location
from trafficfsl.table.series_rules import LIST_RULES, Lists, Rows, lists_in

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


@dataclass(frozen=True)
class DataSet:
    """The input of an import, with what the user has stated about it."""

    origin: Any  # a Location, or a frame in memory
    label_column: str | None = None
    gap_unit: str | None = None
    payload_sizes: bool = False

    def __post_init__(self) -> None:
        check_fields(self)
        if self.gap_unit not in (None, *SECONDS_PER_UNIT):
            units = ", ".join(SECONDS_PER_UNIT)
            raise UsageError(f"gap_unit must be one of {units}, not {self.gap_unit!r}.")

    def __str__(self) -> str:
        return str(self.origin) if isinstance(self.origin, Location) else "The frame"

    @property
    def location(self) -> Location:
        """For the formats that exist only as files."""
        if not isinstance(self.origin, Location):
            raise UsageError(f"This format needs a path, not a {type(self.origin).__name__}.")
        return self.origin


@dataclass(frozen=True)
class Piece:
    """Some flows of a data set.

    An importer yields them under the flow table's column names, with `sizes` and `directions` at
    least. Nothing need be checked or typed yet, and a packet whose size and direction are both 0
    is padding.
    """

    frame: pl.DataFrame
    rows: Rows
    file: str | None = None  # its path below the input folder, or the name of a single file

    def __contains__(self, name: str) -> bool:
        return name in self.frame.columns

    def holding(self, frame: pl.DataFrame) -> "Piece":
        return Piece(frame, self.rows, self.file)

    def with_columns(self, *columns: Any, **named: Any) -> "Piece":
        return self.holding(self.frame.with_columns(*columns, **named))

    def without(self, *names: str) -> "Piece":
        return self.holding(self.frame.drop(names, strict=False))

    def with_number_lists(self) -> "Piece":
        lists = (column for column in self.frame if column.name in LIST_RULES)
        return self.with_columns(map(number_lists, lists))

    def lists(self, name: str) -> Lists:
        """Refuses what is no list of numbers as long as `sizes`."""
        return lists_in(self.frame, name, self.rows)

    def column(self, name: str, kind: pl.DataType) -> pl.Series:
        """Return single values in this type; nulls if there is no such column."""
        if name not in self:
            return pl.Series(name, dtype=kind).clear(len(self.frame))
        return converted(self.frame[name], kind, self.rows)

    def require_columns(self, *names: str, advice: str = "") -> None:
        for name in names:
            if name not in self:
                advice = advice or suggest(name, self.frame.columns)
                raise TrafficError(f"{self.rows.source} has no column {name!r}. {advice}")

    def renamed(self, names: dict[str, str]) -> "Piece":
        """Rename the columns that there are, unless the new name is taken."""
        free = {old: new for old, new in names.items() if new not in self}
        return self.holding(self.frame.rename(free, strict=False))

    def named_after_file(self) -> "Piece":
        """Give flows that lack them a capture and a label from their file's path, as `extract`."""
        if self.file is None:
            return self
        folder = posixpath.dirname(self.file).partition("/")[0]
        defaults = {"capture": self.file, "label": folder}
        absent = {
            name: pl.lit(value) for name, value in defaults.items() if value and name not in self
        }
        return self.with_columns(**absent)
