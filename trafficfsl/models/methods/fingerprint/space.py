"""The space in which a head sees flows: the feature groups, each with its kernel weight."""

import dataclasses
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import numpy as np

from trafficfsl.features.series import series_views
from trafficfsl.kernels import Array
from trafficfsl.models.data import scaling
from trafficfsl.models.data.flows import Flows, Tensors, offsets_of
from trafficfsl.models.data.names import HashedName
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import COLUMNS_FOR, STORED_VIEWS
from trafficfsl.models.data.tensors import LARGEST_VALUE, checked_tensor
from trafficfsl.models.methods.fingerprint.grids import (
    AXES_A_GRID,
    MOST_GRIDS,
    Grids,
    boxes_of,
    no_grids,
)
from trafficfsl.models.methods.fingerprint.tokens import CELL_AXES, Kind, tokenise
from trafficfsl.models.methods.fingerprint.vectors import (
    TokenWeights,
    Vectors,
    blended,
    slices_of,
    weigh,
)
from trafficfsl.models.methods.fingerprint.weights import BaseWeights, shipped_weights
from trafficfsl.models.tokens.platform import with_standard_hello, with_standard_overhead
from trafficfsl.threads import in_threads


class Group(IntEnum):
    SIZES_SENT = 0  # exact ones
    SIZES_RECEIVED = 1
    ROUNDED_SIZES = 2
    TIMING = 3
    STATISTICS = 4  # the four views; the groups before are made of tokens
    NAMES = 5


EXACT_KINDS = (
    Kind.MESSAGE,
    Kind.MESSAGE_AT,
    Kind.MESSAGE_STEP,
    Kind.MESSAGE_PAIR,
    Kind.REPLY,
    Kind.BURST,
    Kind.BURST_PAIR,
)


def _group_of_cells() -> Array:
    groups = np.full(list(CELL_AXES.values()), Group.ROUNDED_SIZES, np.int8)
    groups[:, [Kind.MESSAGE_GAP, Kind.BURST_GAP_AT]] = Group.TIMING
    for kind in EXACT_KINDS:
        groups[:, kind, :, 0] = Group.SIZES_SENT
        groups[:, kind, :, 1] = Group.SIZES_RECEIVED
    return groups.ravel()


GROUP_OF_CELL = _group_of_cells()
FAINT = 5  # percent of the mean squared weight: lighter tokens cost time, and change no answer

# Many apps share a TLS library, and a firm's domain serves several of its apps.
WEIGHT_BY_NAME = np.zeros(len(HashedName), np.float32)
WEIGHT_BY_NAME[[HashedName.SERVER, HashedName.DNS]] = 1
WEIGHT_BY_NAME[HashedName.DOMAIN] = 0.6
WEIGHT_BY_NAME[HashedName.JA4] = 0.3


@dataclass(frozen=True)
class Space:
    reader: FlowReader
    base: BaseWeights | None
    ignores_hello: bool
    familiarity: float = 0  # of the enrolled flows to the base
    # What each group's kernel is multiplied by. The tokens' four together count as 1.
    kernel_weights: Array = field(default_factory=lambda: np.array([1, 1, 1, 1, 0, 0], np.float32))
    grids: Grids = field(default_factory=no_grids)
    whole_flows: bool = False  # even a flow that fills its series is judged by its stored views

    def tensors(self) -> Tensors:
        return {
            "familiarity": np.array([self.familiarity], np.float32),
            "kernel_weights": self.kernel_weights,
            "whole_flows": np.array([self.whole_flows], np.uint8),
            **{f"grid_{name}": values for name, values in self.grids._asdict().items()},
        }

    def of(self, head: Tensors) -> "Space":
        """Return this space with a head's choices."""
        return dataclasses.replace(
            self,
            familiarity=float(head["familiarity"][0]),
            kernel_weights=head["kernel_weights"],
            grids=Grids(*(head[f"grid_{name}"] for name in Grids._fields)),
            whole_flows=bool(head["whole_flows"][0]),
        )

    def check(self, head: Tensors) -> None:
        checked_tensor(head, "familiarity", np.float32, (1,), most=1)
        checked_tensor(head, "kernel_weights", np.float32, (len(Group),))
        checked_tensor(head, "whole_flows", np.uint8, (1,), most=STORED_VIEWS in self.reader.reads)
        lengths = tuple(range(0, AXES_A_GRID * MOST_GRIDS + 1, AXES_A_GRID))
        axes = len(
            checked_tensor(head, "grid_features", np.int32, lengths, 0, scaling.FEATURE_COUNT - 1)
        )
        checked_tensor(head, "grid_scales", np.float32, (axes,))
        checked_tensor(head, "grid_offsets", np.float32, (axes,), least=-LARGEST_VALUE)

    @cached_property
    def weights(self) -> TokenWeights:
        weights = self.base.faded(self.familiarity) if self.base else shipped_weights()
        factors = np.sqrt(self.kernel_weights)[GROUP_OF_CELL]
        return weights._replace(by_cell=weights.by_cell * factors)

    def without_hellos(self, flows: Flows) -> Flows:
        return with_standard_hello(flows) if self.ignores_hello else flows

    def standardised(self, flows: Flows) -> Flows:
        return with_standard_overhead(self.without_hellos(flows))

    def vectors(self, flows: Flows) -> Vectors:
        slices = slices_of(len(flows))
        return Vectors.join(in_threads(lambda rows: self._vectors(flows.take(rows)), slices))

    def _vectors(self, flows: Flows) -> Vectors:
        flows = self.standardised(flows)
        vectors = weigh(tokenise(flows), self.weights, FAINT)
        statistics, names = self.kernel_weights[Group.STATISTICS :]
        if statistics:
            boxes = boxes_of(self.features(flows), self.grids)
            vectors = blended(vectors, boxes, np.full(len(flows), statistics / (1 + statistics)))
        if names:
            vectors = _with_names(vectors, flows.names, names)
        return vectors

    def features(self, flows: Flows) -> Array:
        """Return (flows, 128), from the stored views where that makes no pipe wait."""
        if STORED_VIEWS not in self.reader.reads:
            return self.series_features(flows)
        features = scaling.compressed(flows.views).reshape(len(flows), scaling.FEATURE_COUNT)
        if not self.whole_flows:
            long = np.flatnonzero(self.fills_series(flows))
            features[long] = self.series_features(flows.take(long))
        return features

    def series_features(self, flows: Flows) -> Array:
        """Return the compressed views of the series, (flows, 128)."""
        unknown = COLUMNS_FOR.keys() - self.reader.reads
        views = series_views(flows.series, flows.protocols, unknown).transpose(1, 0, 2)
        return scaling.compressed(views).reshape(len(flows), scaling.FEATURE_COUNT)

    def fills_series(self, flows: Flows) -> Array:
        return np.diff(flows.offsets) >= self.reader.settings.packets


def _with_names(vectors: Vectors, names: Array, kernel_weight: float) -> Vectors:
    """A flow's names weigh as much as it has of them: a JA4 alone is far from a server's name."""
    rows, columns = np.nonzero(names)
    squares = np.bincount(rows, np.square(WEIGHT_BY_NAME[columns]), len(names))
    values = (WEIGHT_BY_NAME[columns] / np.sqrt(squares[rows])).astype(np.float32)
    named = Vectors(offsets_of(np.count_nonzero(names, axis=1)), names[rows, columns], values)
    strengths = kernel_weight * squares
    return blended(vectors, named, strengths / (1 + strengths))
