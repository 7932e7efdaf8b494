"""From a piece as an importer yields it to checked series, in the flow table's types."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.extract.importers.cells import with_values
from trafficfsl.extract.importers.source import Piece
from trafficfsl.kernels import Array
from trafficfsl.table.schema import SCHEMA, VIEW_COLUMNS
from trafficfsl.table.series_rules import LIST_RULES, Lists, Rows, lists_in

PACKETS_AT_ONCE = 1 << 20
LONGEST_GAP = 1e9  # seconds; their sums stay far inside a float32
RECOMPUTED = (*VIEW_COLUMNS, "settings", "tcp_flags")
# From the schema alone: making a frame would start Polars' threads, which forked workers lose.
COLUMN_TYPES = pl.Schema(SCHEMA)
SCALAR_TYPES = {
    name: kind for name, kind in COLUMN_TYPES.items() if name not in (*LIST_RULES, *RECOMPUTED)
}


class Cleaned(NamedTuple):
    frame: pl.DataFrame
    longest: int  # of the series as given, padding included
    cut_flows: int
    timed_flows: int


def cleaned(piece: Piece, packets: int, keeps_empty_packets: bool) -> Iterator[Cleaned]:
    """Yield the flows without padding, cut to `packets`, with the totals of their whole series."""
    piece = piece.with_number_lists().without(*RECOMPUTED)
    scalars = (piece.column(name, kind) for name, kind in SCALAR_TYPES.items() if name in piece)
    frame = piece.frame.with_columns(scalars)
    if "label" in piece:  # macOS writes an accent as a character apart
        frame = frame.with_columns(pl.col("label").str.normalize("NFC"))
    longest = int(piece.lists("sizes").lengths.max())
    step = max(PACKETS_AT_ONCE // max(longest, 1), 1)
    for start in range(0, len(frame), step):
        part = frame.slice(start, step)
        lists = _checked_lists(part, Rows(piece.rows.source, piece.rows.before + start))
        series, cut_flows = _kept_series(lists, packets, keeps_empty_packets)
        totals = [total for total in _totals(lists) if total.name not in part.columns]
        part = part.drop(LIST_RULES, strict=False).with_columns(*series, *totals)
        timed_flows = int(lists["gaps"].is_given.sum()) if "gaps" in lists else 0
        yield Cleaned(part, longest, cut_flows, timed_flows)


def _checked_lists(frame: pl.DataFrame, rows: Rows) -> dict[str, Lists]:
    """Return the lists that any flow has, with zeros in the place of an optional one."""
    checked: dict[str, Lists] = {}
    for name, rule in LIST_RULES.items():
        if name not in frame.columns:
            continue
        lists = lists_in(frame, name, rows)
        is_valid = rule.is_valid(lists.values)
        if name == "directions":
            is_valid |= (lists.values == 0) & (checked["sizes"].values == 0)
        lists.require(is_valid, rule.wanted, rows)
        if lists.is_given.all():
            checked[name] = lists
        elif lists.is_given.any():
            lengths = checked["sizes"].lengths
            values = np.zeros(lengths.sum())
            values[np.repeat(lists.is_given, lengths)] = lists.values
            checked[name] = lists._replace(values=values, lengths=lengths)
    return checked


def sums_by_flow(values: Array, lengths: Array) -> Array:
    sums = np.zeros(len(lengths), np.float64 if values.dtype.kind == "f" else np.int64)
    starts = np.cumsum(lengths) - lengths
    sums[lengths > 0] = np.add.reduceat(values, starts[lengths > 0], dtype=sums.dtype)
    return sums


def without_first(values: Array, lengths: Array) -> Array:
    """Set each flow's first gap to 0: nothing of the flow came before it."""
    values = values.astype(np.float64)
    values[(np.cumsum(lengths) - lengths)[lengths > 0]] = 0
    return values


def _totals(lists: dict[str, Lists]) -> Iterator[pl.Series]:
    sizes = lists["sizes"]
    for way, direction in (("up", 1), ("down", -1)):
        goes_that_way = lists["directions"].values == direction
        payload = sums_by_flow(sizes.values * goes_that_way, sizes.lengths)
        yield pl.Series(f"packets_{way}", sums_by_flow(goes_that_way, sizes.lengths))
        yield pl.Series(f"payload_bytes_{way}", payload.astype(np.int64))
    if "gaps" in lists:
        gaps = without_first(lists["gaps"].values.clip(min=0), sizes.lengths)
        yield pl.Series("duration", sums_by_flow(gaps, sizes.lengths))


def _kept_series(
    lists: dict[str, Lists], packets: int, keeps_empty_packets: bool
) -> tuple[list[pl.Series], int]:
    """Return the list columns of the flow table, and the number of flows that were cut."""
    is_wanted = lists["directions" if keeps_empty_packets else "sizes"].values != 0
    wanted_lengths = sums_by_flow(is_wanted, lists["sizes"].lengths)
    lengths = wanted_lengths.clip(max=packets)
    kept = np.flatnonzero(is_wanted)
    if cut_flows := int((wanted_lengths > packets).sum()):
        starts = np.repeat(np.cumsum(wanted_lengths) - wanted_lengths, wanted_lengths)
        kept = kept[np.arange(len(kept)) - starts < packets]

    columns = []
    for name, given in lists.items():
        if name == "gaps":
            values = without_first(
                _gaps_between(given.values.clip(0.0, LONGEST_GAP), kept), lengths
            )
        else:
            values = given.values[kept]
        columns.append(with_values(name, values, lengths).cast(COLUMN_TYPES[name]))
    return columns, cut_flows


def _gaps_between(gaps: Array, kept: Array) -> Array:
    """The gaps of dropped packets go to the next one that is kept."""
    if len(kept) in (0, len(gaps)):
        return gaps[kept]
    after_previous = np.concatenate([[0], kept[:-1] + 1])
    return np.add.reduceat(gaps[: kept[-1] + 1], after_previous, dtype=np.float64)
