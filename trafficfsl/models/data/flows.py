"""All that a model may know of flows. There is no place here for an address, a port or a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.features.series import Series
from trafficfsl.kernels import Array, Bytes, Int64s, entry
from trafficfsl.table.settings import MAX_PACKETS

Tensors = dict[str, Array]


def offsets_of(lengths: Array) -> Array:
    """Return where ranges of these lengths start when laid end to end, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def joined_offsets(parts: Sequence[Array]) -> Array:
    return offsets_of(np.concatenate([np.diff(offsets) for offsets in parts]))


def spans(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the offsets of the ranges laid end to end, and the index of each of their items."""
    offsets = offsets_of(lengths)
    return offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def lists_of(offsets: Array, items: Array | pl.Series) -> pl.Series:
    # Through Polars: given NumPy arrays, Arrow would spend 0.2 s importing pandas.
    parts = (pl.Series(values).to_arrow() for values in (offsets, items))
    return pl.Series(pa.LargeListArray.from_arrays(*parts))


def gathered(values: Array, starts: Array, offsets: Array) -> Array:
    """Lay ranges of `values` end to end. Ranges that lie so already are not copied."""
    if len(starts) and np.array_equal(starts - starts[0], offsets[:-1]):
        return values[starts[0] : starts[0] + offsets[-1]]
    found = np.empty(offsets[-1], values.dtype)
    width = values.itemsize
    source = np.ascontiguousarray(values).view(np.uint8)
    _copy_ranges(source, starts * width, offsets * width, found.view(np.uint8))
    return found


@entry
def _copy_ranges(source: Bytes, starts: Int64s, offsets: Int64s, target: Bytes) -> int:
    for number, start in enumerate(starts):
        copy = target[offsets[number] : offsets[number + 1]]
        original = source[start:]
        for index in range(len(copy)):
            copy[index] = original[index]
    return 0


@dataclass(frozen=True)
class Flows:
    offsets: Array  # flow i has the packets from offsets[i] to offsets[i + 1]
    sizes: Array  # negative from the server
    gaps: Array  # in seconds; all 0 in a flow whose times are not known or not read
    windows: Array  # one for each packet, or empty where the model does not read them
    protocols: Array  # 0 where not known or not read
    views: Array  # (flows, 4, 32), or (flows, 0, 32) where the model does not read stored ones
    names: Array  # (flows, kinds) of hashes, 0 for none; (flows, 0) unless the model reads names

    def __len__(self) -> int:
        return len(self.protocols)

    @property
    def series(self) -> Series:
        return Series(self.offsets, self.sizes, self.gaps)

    def take(self, rows: Array | slice, packets: int = MAX_PACKETS) -> "Flows":
        """Return the flows in `rows`, each cut to its first `packets`. A slice is a view."""
        starts = self.offsets[:-1][rows]
        offsets = offsets_of(np.minimum(self.offsets[1:][rows] - starts, packets))
        return Flows(
            offsets=offsets,
            sizes=gathered(self.sizes, starts, offsets),
            gaps=gathered(self.gaps, starts, offsets),
            windows=gathered(self.windows, starts, offsets) if len(self.windows) else self.windows,
            protocols=self.protocols[rows],
            views=self.views[rows],
            names=self.names[rows],
        )

    def changes(self, values: Array) -> Array:
        """Count for each flow how often per-packet `values` differ from the one before."""
        so_far = np.zeros(len(values) + 1, np.uint32)
        np.cumsum(values[1:] != values[:-1], dtype=np.uint32, out=so_far[2:])
        ends = self.offsets[1:]
        return np.asarray(so_far[ends] - so_far[np.minimum(self.offsets[:-1] + 1, ends)])

    def padded(self, values: Array, packets: int) -> Array:
        """Lay out per-packet `values` as (flows, packets), with zeros after a flow's end."""
        lengths = np.diff(self.offsets).clip(max=packets)
        matrix = np.zeros((len(self), packets), np.float32)
        if len(values):
            is_filled = np.arange(packets) < lengths[:, None]
            matrix[is_filled] = gathered(values, self.offsets[:-1], offsets_of(lengths))
        return matrix

    @staticmethod
    def join(parts: Sequence["Flows"]) -> "Flows":
        joined = {name: np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])}
        return Flows(**joined | {"offsets": joined_offsets([part.offsets for part in parts])})
