"""The packet series of a Polars frame, as flat arrays."""

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.features.series import Series
from trafficfsl.kernels import Array


def flat_values(lists: pl.Series, kind: type[pl.DataType]) -> Array:
    """Return the elements of a list column end to end; a null list has none."""
    values = pl.Series(lists.rechunk().to_arrow().flatten())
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
