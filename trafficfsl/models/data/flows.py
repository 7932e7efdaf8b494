"""All that a model may know of flows. There is no place here for an address, a port or a time."""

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
        """Return the flows in `rows`, each cut to its first `packets`."""
        starts = self.offsets[:-1][rows]
        lengths = (self.offsets[1:][rows] - starts).clip(max=packets)
        offsets, at = spans(starts, lengths)
        return Flows(
            offsets=offsets,
            sizes=self.sizes[at],
            gaps=self.gaps[at],
            windows=self.windows[at] if len(self.windows) else self.windows,
            protocols=self.protocols[rows],
            views=self.views[rows],
            names=self.names[rows],
        )

    def padded(self, values: Array, packets: int) -> Array:
        """Lay out per-packet `values` as (flows, packets), with zeros after a flow's end."""
        lengths = np.diff(self.offsets).clip(max=packets)
        matrix = np.zeros((len(self), packets), np.float32)
        if len(values):
            _, at = spans(self.offsets[:-1], lengths)
            matrix[np.arange(packets) < lengths[:, None]] = values[at]
        return matrix

    @staticmethod
    def join(parts: Sequence["Flows"]) -> "Flows":
        joined = {name: np.concatenate([vars(p)[name] for p in parts]) for name in vars(parts[0])}
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        return Flows(**joined | {"offsets": np.cumsum(lengths)})
