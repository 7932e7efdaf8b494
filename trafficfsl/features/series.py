"""The packet series of a frame as flat arrays, and the views that a series alone gives."""

from collections.abc import Collection
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.features.catalogue import known_slots
from trafficfsl.features.summary import NANOSECONDS, SUMMARY, observe_data, observe_packet
from trafficfsl.features.views import Views, empty_views, write_views
from trafficfsl.kernels import Array, Floats, Int32s, Int64s, entry
from trafficfsl.kernels.memory import clear_record

NEVER_IN_A_SERIES = ("payload", "tcp_flags")
MAX_GAP = 1e6  # seconds; keeps a whole series' nanoseconds inside 64 bits


class Series(NamedTuple):
    """The packets of many flows, end to end. Flow i has those from offsets[i] to offsets[i + 1]."""

    offsets: Int64s
    sizes: Int32s  # negative from the server
    gaps: Floats


def series_views(series: Series, protocols: Array, unknown: Collection[str]) -> Array:
    """Return views of shape (4, flows, 32), with 0 in each slot that needs something unknown."""
    views, values = empty_views(len(protocols))
    _replay(series, protocols.astype(np.int32), np.empty(1, SUMMARY), views)
    for view, known in zip(values, known_slots({*unknown, *NEVER_IN_A_SERIES})):
        view[:, ~known] = 0
    return values


@entry
def _replay(
    series: Series, protocols: Int32s, scratch: Annotated[Array, SUMMARY], views: Views
) -> int:
    for row in range(len(protocols)):
        clear_record(scratch[0])
        summary = scratch[0]
        time = 0
        for at in range(series.offsets[row], series.offsets[row + 1]):
            side = 1 if series.sizes[at] < 0 else 0
            size = abs(series.sizes[at])
            if at > series.offsets[row]:
                time += round(min(series.gaps[at], MAX_GAP) * NANOSECONDS)
            observe_packet(summary, side, size, 0, time)
            if size > 0:
                observe_data(summary, side, size, time)
        write_views(summary, 0, protocols[row], views, row)
    return 0


def flat_values(lists: pl.Series, kind: type[pl.DataType]) -> Array:
    """Return the elements of a list column end to end; a null list has none."""
    values = lists.explode(empty_as_null=False, keep_nulls=False)
    return values.cast(kind, strict=False).fill_null(0).to_numpy()


def list_lengths(lists: pl.Series) -> Array:
    return lists.list.len().fill_null(0).to_numpy().astype(np.int64)


def aligned_values(flows: pl.DataFrame, name: str, kind: type[pl.DataType]) -> Array:
    """Return a list column's elements in step with those of `sizes`, with 0 for a null list."""
    wanted = list_lengths(flows["sizes"])
    absent = name not in flows.columns or flows[name].null_count() == len(flows)
    lengths = np.zeros_like(wanted) if absent else list_lengths(flows[name])
    if np.any((lengths != wanted) & (lengths != 0)):
        raise TrafficError(
            f"The lists in {name} and sizes differ in length, so the table is damaged."
        )
    values = pl.Series([], dtype=kind).to_numpy() if absent else flat_values(flows[name], kind)
    if np.array_equal(lengths, wanted):
        return values
    padded = np.zeros(wanted.sum(), values.dtype)
    padded[np.repeat(lengths > 0, wanted)] = values
    return padded


def series_of(flows: pl.DataFrame) -> Series:
    offsets = np.concatenate([[0], np.cumsum(list_lengths(flows["sizes"]))])
    sizes = flat_values(flows["sizes"], pl.Int32) * aligned_values(flows, "directions", pl.Int8)
    gaps = np.nan_to_num(aligned_values(flows, "gaps", pl.Float32)).clip(min=0)
    return Series(offsets, sizes, gaps)
