"""Numbers by which a model knows a flow or a capture again, without holding what identifies it."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.names import hashed_texts

ADDRESS_COLUMNS = ("client_ip", "server_ip")
PORT_COLUMNS = ("client_port", "server_port")
IDENTITY_COLUMNS = ("start_time", "capture", *ADDRESS_COLUMNS, *PORT_COLUMNS)
DISTINCTIVE_GAPS = 4  # changes of gap; timers repeat fewer in flows that are not the same one
FLOWS_AT_ONCE = 65_536
MIXER = np.uint64(0xD6E8FEB86659FD93)


class Identities(NamedTuple):
    numbers: Array
    of_series: Array  # what `numbers` would be if the flows had only their series
    is_distinctive: Array  # no other flow has that number by chance, whatever its label


def identities_of(flows: Flows, frame: pl.DataFrame) -> Identities:
    """`frame` has a row for each flow, and those of `IDENTITY_COLUMNS` that are known."""
    of_series, gap_changes = _series_hashes(flows)
    times = _whole_numbers(frame, "start_time")
    ports = [_whole_numbers(frame, name) for name in PORT_COLUMNS]
    addresses = [text_hashes(frame, name) for name in ADDRESS_COLUMNS]
    numbers = of_series
    for values in (times, *ports, *addresses):
        numbers = np.where(values == 0, numbers, _mixed(numbers, values))
    is_distinctive = (gap_changes >= DISTINCTIVE_GAPS) | ((times != 0) & (ports[0] != 0))
    # A capture may well hold the same short exchange twice, so those are told apart by count.
    in_capture = pl.DataFrame({"flow": _mixed(numbers, text_hashes(frame, "capture"))})
    occurrence = in_capture.select(pl.int_range(pl.len()).over("flow")).to_series().to_numpy()
    counted = _mixed(in_capture["flow"].to_numpy(), occurrence)
    return Identities(np.where(is_distinctive, numbers, counted), of_series, is_distinctive)


def text_hashes(frame: pl.DataFrame, column: str) -> Array:
    if column not in frame.columns:
        return np.zeros(len(frame), np.uint32)
    return hashed_texts(frame[column])


def _whole_numbers(frame: pl.DataFrame, column: str) -> Array:
    if column not in frame.columns:
        return np.zeros(len(frame), np.int64)
    return frame[column].cast(pl.Int64, strict=False).fill_null(0).to_numpy()


def _mixed(first: Array, second: Array) -> Array:
    mixed = (first.astype(np.uint64) * MIXER ^ second.astype(np.uint64)) * MIXER
    return np.asarray(mixed ^ mixed >> np.uint64(32))


def _series_hashes(flows: Flows) -> tuple[Array, Array]:
    """Return a hash of each flow's sizes and gaps, and how often its gap changes."""
    hashes = np.empty(len(flows), np.uint64)
    gap_changes = np.empty(len(flows), np.uint64)
    for start in range(0, len(flows), FLOWS_AT_ONCE):
        rows = slice(start, start + FLOWS_AT_ONCE)
        part = flows.take(rows)
        positions = np.arange(len(part.sizes)) - part.offsets[:-1].repeat(np.diff(part.offsets))
        packets = _mixed(_mixed(positions + 1, part.sizes), part.gaps.view(np.uint32))
        changes = (part.gaps != np.roll(part.gaps, 1)) & (positions > 0)
        hashes[rows] = _sums_by_flow(packets, part.offsets)
        gap_changes[rows] = _sums_by_flow(changes, part.offsets)
    return hashes, gap_changes


def _sums_by_flow(values: Array, offsets: Array) -> Array:
    totals = np.zeros(len(values) + 1, np.uint64)
    np.cumsum(values, dtype=np.uint64, out=totals[1:])
    return np.diff(totals[offsets])
