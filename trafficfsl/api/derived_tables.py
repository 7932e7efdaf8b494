"""Writes the tables that are made from flows and are none: features, and episodes."""

from collections.abc import Collection

from trafficfsl.api.prediction_files import FIRST_LINE_BYTES
from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.storage import Location, PathLike, locate
from trafficfsl.table.writing import column_names_in


def check_derived_output(path: PathLike, suffixes: Collection[str], own_column: str) -> Location:
    """Allow a new file, or an earlier one of the same kind, which has the column `own_column`."""
    target = locate(path)
    if not target.path.lower().endswith(tuple(suffixes)):
        raise UsageError(f"The output, {target}, must end in {' or '.join(suffixes)}.")
    if target.info().size and own_column not in _columns_in(target):
        raise TrafficError(f"{target} holds something else. Choose another name, or remove it.")
    return target


def _columns_in(target: Location) -> list[str]:
    if (names := column_names_in(target)) is not None:
        return names
    header = target.start(FIRST_LINE_BYTES).partition(b"\n")[0].decode(errors="replace")
    return [cell.strip('"') for cell in header.split(",")]
