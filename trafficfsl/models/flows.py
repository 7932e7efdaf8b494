"""All that a model may know of flows. There is no place here for an address, port or name."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trafficfsl.features.series import Series
from trafficfsl.kernels import Array
from trafficfsl.table.settings import MAX_PACKETS

Tensors = dict[str, Array]


def spans(starts: Array, lengths: Array) -> tuple[Array, Array]:
    """Return the offsets of the ranges laid end to end, and the index of each of their items."""
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    return offsets, np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


@dataclass(frozen=True)
class Flows:
    offsets: Array  # flow i has the packets from offsets[i] to offsets[i + 1]
    sizes: Array  # negative from the server
    gaps: Array
    windows: Array  # one for each packet, or empty where the model does not read them
    protocols: Array
    views: Array  # (flows, 4, 32), or (flows, 0, 32) where the model does not read stored ones

    def __len__(self) -> int:
        return len(self.protocols)

    @property
    def series(self) -> Series:
        return Series(self.offsets, self.sizes, self.gaps)

    def take(self, rows: Array | slice, packets: int = MAX_PACKETS) -> "Flows":
        """Return the flows in `rows`, each cut to its first `packets`."""
        starts = self.offsets[:-1][rows]
        offsets, at = spans(starts, (self.offsets[1:][rows] - starts).clip(max=packets))
        windows = self.windows[at] if len(self.windows) else self.windows
        per_flow = self.protocols[rows], self.views[rows]
        return Flows(offsets, self.sizes[at], self.gaps[at], windows, *per_flow)

    def padded(self, values: Array, packets: int) -> Array:
        """Lay out per-packet `values` as (flows, packets), with zeros after a flow's end."""
        lengths = np.diff(self.offsets).clip(max=packets)
        matrix = np.zeros((len(self), packets), np.float32)
        if len(values):
            matrix[np.arange(packets) < lengths[:, None]] = values[
                spans(self.offsets[:-1], lengths)[1]
            ]
        return matrix

    @staticmethod
    def join(parts: Sequence["Flows"]) -> "Flows":
        joined = {name: np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])}
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return Flows(**joined | {"offsets": np.cumsum(lengths)})


@dataclass(frozen=True)
class Examples:
    """Flows with their classes and captures, both as numbers."""

    flows: Flows
    labels: Array
    captures: Array
    class_count: int

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counts(self) -> Array:
        return np.bincount(self.labels, minlength=self.class_count)

    def take(self, rows: Array) -> "Examples":
        picked = self.flows.take(rows), self.labels[rows], self.captures[rows]
        return Examples(*picked, self.class_count)

    def rows_by_class(self) -> list[Array]:
        return np.split(np.argsort(self.labels, kind="stable"), np.cumsum(self.counts)[:-1])

    def sample_rows(self, most: int, random: np.random.Generator) -> Array:
        """Return at most `most` rows of each class, in their order."""
        chosen = [random.permutation(rows)[:most] for rows in self.rows_by_class()]
        return np.sort(np.concatenate(chosen))
