"""Reads website fingerprinting's .npz: a matrix with one page load a row, and its labels.

A value's sign is its direction, and zeros pad the row. Its magnitude is 1 (a Tor cell), the time
of the cell in seconds (as in WFlib and Tik-Tok), or a size in bytes.
"""

import enum
import math
import re
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.lib import format as npy

from trafficfsl.errors import TrafficError, list_some
from trafficfsl.extract.importers.cleaning import PACKETS_AT_ONCE
from trafficfsl.extract.importers.source import DataSet, Piece
from trafficfsl.extract.importers.tables import files_below
from trafficfsl.kernels import Array
from trafficfsl.storage import Location
from trafficfsl.table.series_rules import Rows

LEAST_PACKETS = 1  # the matrix's width says it
TRACE_NAMES = ("X", "x", "data")
LABEL_NAMES = ("y", "Y", "labels")
CELL_BYTES = 512
LEAST_RISING_SHARE = 0.9  # of the steps between times; defences and capture reorder a few


class Magnitude(enum.Enum):
    CELL = enum.auto()
    TIME = enum.auto()
    SIZE = enum.auto()


def read(data_set: DataSet) -> Iterator[Piece]:
    for name, location in files_below(data_set.location, re.compile(r"\.npz$", re.I)):
        try:
            with location.open() as file, zipfile.ZipFile(file) as archive:
                yield from _pieces(archive, name, location)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise TrafficError(f"{location} is no whole .npz file: {error}.") from None


def _pieces(archive: zipfile.ZipFile, name: str, location: Location) -> Iterator[Piece]:
    names = [member.removesuffix(".npy") for member in archive.namelist()]
    trace_name = next((name for name in TRACE_NAMES if name in names), None)
    label_name = next((name for name in LABEL_NAMES if name in names), None)
    if trace_name is None:
        raise TrafficError(
            f"{location} holds the arrays {list_some(names)}. Expected X and y, or data and labels."
        )
    labels = _labels(archive, label_name, location) if label_name else None
    rows = Rows(str(location))
    magnitude = None
    for traces in _row_blocks(archive, trace_name, location):
        if traces.ndim > 2 and max(traces.shape[1:]) < traces[0].size:
            raise TrafficError(f"{location}: a trace has the shape {traces.shape[1:]}, not a row.")
        traces = traces.reshape(len(traces), -1)
        rows.require(np.isfinite(traces).all(axis=1), "a trace must hold finite numbers")
        magnitude = magnitude or _magnitude_of(traces, location)
        numbers = range(rows.before + 1, rows.before + len(traces) + 1)
        columns = _series(traces, magnitude, rows)
        # Each trace is a visit of its own, so none shares a capture with another.
        frame = pl.DataFrame(columns).with_columns(
            capture=pl.Series([f"{name}#{number}" for number in numbers])
        )
        if labels is not None and numbers[-1] <= len(labels):
            frame = frame.with_columns(label=labels.slice(rows.before, len(traces)))
        yield Piece(frame, rows)
        rows = Rows(rows.source, numbers[-1])
    if labels is not None and len(labels) != rows.before:
        raise TrafficError(f"{location} has {rows.before:,} traces, but {len(labels):,} labels.")


def _row_blocks(archive: zipfile.ZipFile, name: str, location: Location) -> Iterator[Array]:
    """Yield an array some rows at a time: published ones unpack to more than 10 GB."""
    with archive.open(f"{name}.npy") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_by_column, kind = read_header(file)
        if kind.hasobject:
            raise TrafficError(
                f"In {location}, {name} is pickled, and loading it could run code. If you trust "
                "the file, load it with numpy.load(path, allow_pickle=True), and save it again "
                f"with {name} as numbers or text, such as {name}.astype(str) for labels."
            )
        if name in TRACE_NAMES and (len(shape) < 2 or kind.kind not in "if" or not shape[1]):
            raise TrafficError(f"In {location}, {name} must be a matrix of signed numbers.")
        row_values = max(math.prod(shape[1:]), 1)
        step = max(PACKETS_AT_ONCE // row_values, 1)
        whole = np.frombuffer(file.read(), kind).reshape(shape, order="F") if is_by_column else None
        for start in range(0, shape[0] if shape else 0, step):
            count = min(step, shape[0] - start)
            if whole is not None:
                yield whole[start : start + count]
                continue
            data = file.read(count * row_values * kind.itemsize)
            yield np.frombuffer(data, kind).reshape(count, *shape[1:])


def _labels(archive: zipfile.ZipFile, name: str, location: Location) -> pl.Series:
    labels = np.concatenate([*_row_blocks(archive, name, location)] or [np.empty(0)])
    if labels.ndim == 2 and labels.shape[1] > 1:  # one column a site
        is_single = np.count_nonzero(labels, axis=1) == 1
        Rows(str(location)).require(is_single, "a flow has one label, but this trace has not")
        labels = labels.argmax(axis=1)
    if labels.dtype.kind == "f" and (np.floor(labels) == labels).all():
        labels = labels.astype(np.int64)
    return pl.Series(labels.reshape(-1).astype(str))


def _magnitude_of(traces: Array, location: Location) -> Magnitude:
    magnitudes = np.abs(traces.astype(np.float64))
    if np.isin(magnitudes, (0, 1)).all():
        return Magnitude.CELL
    steps = np.diff(magnitudes, axis=1)[magnitudes[:, 1:] > 0]
    rises = (steps > 0).sum() > LEAST_RISING_SHARE * np.count_nonzero(steps)
    are_whole = (np.floor(magnitudes) == magnitudes).all()
    if rises != are_whole:
        return Magnitude.TIME if rises else Magnitude.SIZE
    found = "whole numbers that rise along a trace" if rises else "fractions that do not rise"
    raise TrafficError(
        f"{location} holds {found}, which are neither times in seconds nor sizes in bytes. "
        "Undo any scaling, or give `import sequences` the sizes and gaps."
    )


def _series(traces: Array, magnitude: Magnitude, rows: Rows) -> dict[str, Array]:
    directions = np.sign(traces).astype(np.int8)
    if magnitude is Magnitude.SIZE:
        return {"sizes": np.abs(traces.astype(np.float64)), "directions": directions}
    if magnitude is Magnitude.CELL:
        rows.require((directions == traces).all(axis=1), "only 1, -1 and 0 may follow such rows")
        return {"sizes": np.abs(directions) * np.int32(CELL_BYTES), "directions": directions}
    times = np.abs(traces.astype(np.float64))
    # A cell at time 0 looks like padding, but others follow it. Only -0.0 comes from the server.
    is_cell = np.logical_or.accumulate(times[:, ::-1] > 0, axis=1)[:, ::-1]
    return {
        "sizes": is_cell * np.int32(CELL_BYTES),
        "directions": np.where(np.signbit(traces), np.int8(-1), np.int8(1)) * is_cell,
        "gaps": np.diff(times, axis=1, prepend=0) * is_cell,
    }
