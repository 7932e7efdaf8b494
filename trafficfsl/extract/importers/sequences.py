"""Reads any table of packet sizes and directions."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.importers.cells import with_numbered_columns_joined, with_values
from trafficfsl.extract.importers.cleaning import sums_by_flow, without_first
from trafficfsl.extract.importers.source import SECONDS_PER_UNIT, DataSet, Piece
from trafficfsl.extract.importers.tables import table_pieces
from trafficfsl.table.settings import DEFAULT_PACKETS

LEAST_PACKETS = DEFAULT_PACKETS
NUMBERED_COLUMNS = {"sizes?": "sizes", "directions?": "directions", "gaps?": "gaps"}
ROUNDING_SECONDS = 0.001  # of each gap
LONG_GAP_SECONDS = 10


def read(data_set: DataSet) -> Iterator[Piece]:
    tells_directions = False
    has_flows = False
    for piece in table_pieces(data_set, ()):
        if "sizes" not in piece:
            piece = piece.holding(with_numbered_columns_joined(piece.frame, NUMBERED_COLUMNS))
        piece.require_columns("sizes")
        piece = piece.with_number_lists()
        sizes = piece.lists("sizes")
        tells_directions |= "directions" in piece or bool((sizes.values < 0).any())
        piece = _with_unsigned_sizes(piece)
        if "gaps" in piece:
            piece = _with_a_first_gap(piece)
            if data_set.gap_unit is None and not has_flows:
                _check_are_seconds(piece)
            piece = _with_seconds(piece, data_set.gap_unit or "s")
        has_flows = True
        is_in_a_folder = "/" in (piece.file or "")
        yield piece.named_after_file() if is_in_a_folder else piece
    if has_flows and not tells_directions:
        raise TrafficError(
            f"{data_set} has no column 'directions', and no size is negative. Add that column, "
            "or make the sizes of the server's packets negative."
        )


def _with_unsigned_sizes(piece: Piece) -> Piece:
    """A size may carry its direction as its sign, alone or in agreement with `directions`."""
    sizes = piece.lists("sizes")
    if "directions" not in piece:
        piece = piece.with_columns(with_values("directions", np.sign(sizes.values), sizes.lengths))
    elif (sizes.values < 0).any():
        directions = piece.lists("directions")
        is_signed = np.repeat(sums_by_flow(sizes.values < 0, sizes.lengths) > 0, sizes.lengths)
        disagrees = is_signed & (sizes.values * directions.values < 0)
        sizes.require(~disagrees, "no sign, or that of directions", piece.rows)
    else:
        return piece
    return piece.with_columns(with_values("sizes", np.abs(sizes.values), sizes.lengths))


def _with_a_first_gap(piece: Piece) -> Piece:
    """Some tools list only the gaps between packets, which are one fewer than the packets."""
    frame = piece.frame
    if frame["gaps"].dtype != pl.List or not frame["gaps"].list.first().dtype.is_numeric():
        return piece
    has_packets = (frame["sizes"].list.len() > 0) & frame["gaps"].is_not_null()
    lacks_one = frame["gaps"].list.len() == frame["sizes"].list.len() - 1
    if not (lacks_one | ~has_packets).all():
        return piece
    completed = pl.when(has_packets).then(pl.concat_list(0, "gaps")).otherwise("gaps")
    return piece.with_columns(gaps=completed)


def _check_are_seconds(piece: Piece) -> None:
    gaps = piece.lists("gaps").values
    are_whole = (np.floor(gaps) == gaps).all()
    is_checked = "duration" in piece
    if are_whole and gaps.max(initial=0) >= LONG_GAP_SECONDS and not is_checked:
        raise TrafficError(
            f"{piece.rows.source} has gaps that are whole numbers up to {gaps.max():g}, which "
            "seconds seldom are. State their unit with --gap-unit s, ms, us or ns."
        )


def _with_seconds(piece: Piece, unit: str) -> Piece:
    piece.lists("gaps")  # refuses what cannot be multiplied
    if unit != "s":
        seconds = pl.col("gaps").cast(pl.List(pl.Float64)) * SECONDS_PER_UNIT[unit]
        piece = piece.with_columns(seconds)
    if "duration" in piece:
        _check_duration(piece, unit)
    return piece


def _check_duration(piece: Piece, unit: str) -> None:
    gaps = piece.lists("gaps")
    stated = piece.column("duration", pl.Float64()).to_numpy()
    summed = sums_by_flow(without_first(gaps.values, gaps.lengths), gaps.lengths)
    may_be_rounded = np.floor(stated) == stated
    allowed = stated * 1.01 + gaps.lengths * ROUNDING_SECONDS + may_be_rounded
    if len(too_long := np.flatnonzero(summed > allowed)):
        row = too_long[0]
        raise piece.rows.error(
            row,
            f"the gaps, read as {unit}, add up to {summed[row]:g} s, but the duration is "
            f"{stated[row]:g} s. State their unit with --gap-unit",
        )
