"""What every importer is given, and what it yields."""

import posixpath
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from trafficfsl.arguments import check_fields
from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.storage import Location
from trafficfsl.table.series_rules import Rows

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


class Piece(NamedTuple):
    """Some flows of a data set.

    An importer yields them under the flow table's column names, with `sizes` and `directions` at
    least. Nothing need be checked or typed yet, and a packet whose size and direction are both 0
    is padding.
    """

    frame: pl.DataFrame
    rows: Rows
    file: str | None = None  # its path below the input folder, or the name of a single file

    def holding(self, frame: pl.DataFrame) -> "Piece":
        return self._replace(frame=frame)

    def require_columns(self, *names: str, advice: str = "") -> None:
        for name in names:
            if name not in self.frame.columns:
                advice = advice or suggest(name, self.frame.columns)
                raise TrafficError(f"{self.rows.source} has no column {name!r}. {advice}")

    def renamed(self, names: dict[str, str]) -> "Piece":
        """Rename the columns that there are, unless the new name is taken."""
        free = {old: new for old, new in names.items() if new not in self.frame.columns}
        return self.holding(self.frame.rename(free, strict=False))

    def named_after_file(self) -> "Piece":
        """Give flows that lack them a capture and a label from their file's path, as `extract`."""
        if self.file is None:
            return self
        folder = posixpath.dirname(self.file).partition("/")[0]
        defaults = {"capture": self.file, "label": folder}
        absent = {
            name: pl.lit(value)
            for name, value in defaults.items()
            if value and name not in self.frame.columns
        }
        return self.holding(self.frame.with_columns(**absent))
