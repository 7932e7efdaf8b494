"""The space in which a head sees flows: the aspects that it reads, each with its weight."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from trafficfsl.features.series import series_views
from trafficfsl.kernels import Array
from trafficfsl.models.data import scaling
from trafficfsl.models.data.checking import LARGEST_VALUE, checked
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.names import Name
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import COLUMNS_FOR, STORED_VIEWS
from trafficfsl.models.methods.fingerprint import defaults
from trafficfsl.models.methods.fingerprint.aspects import BAGS, Aspect
from trafficfsl.models.methods.fingerprint.bags import WEIGHT_BY_COUNT, bag_of
from trafficfsl.models.methods.fingerprint.base import BaseWeights
from trafficfsl.models.methods.fingerprint.counting import BACKGROUND_BITS
from trafficfsl.models.methods.fingerprint.grids import AXES, MOST_GRIDS, Grids, boxes_of, no_grids
from trafficfsl.models.methods.fingerprint.slicing import by_slice
from trafficfsl.models.methods.fingerprint.vectors import (
    RARITY_BINS,
    Part,
    TokenWeights,
    Vectors,
    weigh,
)
from trafficfsl.models.tokens.exchanges import tokenise
from trafficfsl.models.tokens.hashing import TOKEN, Tokens

# Many apps share a TLS library, and a firm's domain serves several of its apps.
WEIGHT_BY_NAME = np.zeros(len(Name), np.float32)
WEIGHT_BY_NAME[[Name.SERVER, Name.DNS]] = 1
WEIGHT_BY_NAME[Name.DOMAIN] = 0.6
WEIGHT_BY_NAME[Name.JA4] = 0.3


@dataclass(frozen=True)
class Space:
    reader: FlowReader
    base: BaseWeights
    familiarity: float = 0  # of the enrolled flows to the base
    # Of a vector's squared length, by aspect; 0 for one that is not read.
    shares: Array = field(default_factory=lambda: np.ones(len(Aspect), np.float32))
    grids: Grids = field(default_factory=no_grids)
    whole_flows: bool = False  # even a flow that fills its series is judged by its stored views
    faint: int = 0  # as in `TokenWeights`
    # By key, in the background; of length 1 if there is too little of it.
    rarity: Array = field(default_factory=lambda: np.zeros(1, np.uint8))

    def tensors(self) -> Tensors:
        return {
            "familiarity": np.array([self.familiarity], np.float32),
            "shares": self.shares,
            "whole_flows": np.array([self.whole_flows], np.uint8),
            "faint": np.array([self.faint], np.uint8),
            "rarity": self.rarity,
            **{f"grid_{name}": values for name, values in self.grids._asdict().items()},
        }

    @staticmethod
    def of(head: Tensors, reader: FlowReader, base: BaseWeights) -> "Space":
        return Space(
            reader,
            base,
            familiarity=float(head["familiarity"][0]),
            shares=head["shares"],
            grids=Grids(*(head[f"grid_{name}"] for name in Grids._fields)),
            whole_flows=bool(head["whole_flows"][0]),
            faint=int(head["faint"][0]),
            rarity=head["rarity"],
        )

    @staticmethod
    def check(head: Tensors, reader: FlowReader) -> None:
        checked(head, "familiarity", np.float32, (1,), most=1)
        checked(head, "shares", np.float32, (len(Aspect),), most=1)
        checked(head, "whole_flows", np.uint8, (1,), most=STORED_VIEWS in reader.reads)
        checked(head, "faint", np.uint8, (1,), most=100)
        checked(head, "rarity", np.uint8, (1, 1 << BACKGROUND_BITS), most=RARITY_BINS - 1)
        lengths = tuple(range(0, AXES * MOST_GRIDS + 1, AXES))
        axes = len(checked(head, "grid_features", np.int32, lengths, 0, scaling.FEATURE_COUNT - 1))
        checked(head, "grid_scales", np.float32, (axes,))
        checked(head, "grid_offsets", np.float32, (axes,), least=-LARGEST_VALUE)

    @cached_property
    def _exchange_weights(self) -> TokenWeights:
        weights = self.base.token_weights(self.familiarity)._replace(faint=self.faint)
        if len(self.rarity) == 1:
            return weights
        # A familiar base has counted much the same, and on more flows.
        by_rarity = defaults.by_rarity() ** np.float32(1 - self.familiarity / 2)
        return weights._replace(by_rarity=by_rarity, rarity=self.rarity)

    def features(self, flows: Flows) -> Array:
        """Return (flows, 128), from the stored views where that makes no pipe wait."""
        if STORED_VIEWS not in self.reader.reads:
            return series_features(flows, self.reader)
        features = scaling.compressed(flows.views).reshape(len(flows), scaling.FEATURE_COUNT)
        if not self.whole_flows:
            long = np.flatnonzero(fills_series(flows, self.reader))
            features[long] = series_features(flows.take(long), self.reader)
        return features

    def part(self, flows: Flows, aspect: Aspect) -> Part:
        share = float(self.shares[aspect])
        if aspect == Aspect.EXCHANGES:
            return Part(tokenise(flows), self._exchange_weights, share)
        if aspect in BAGS:
            return Part(bag_of(flows, aspect), TokenWeights(WEIGHT_BY_COUNT), share)
        if aspect == Aspect.STATISTICS:
            boxes = boxes_of(self.features(flows), self.grids)
            return Part(boxes, TokenWeights(np.ones(1, np.float32)), share)
        return _names_part(flows.names, share)

    def parts(self, flows: Flows) -> list[Part]:
        """Return the aspects that are read. The exchanges always are, and come first."""
        read = [aspect for aspect in Aspect if self.shares[aspect] or aspect == Aspect.EXCHANGES]
        return [self.part(flows, aspect) for aspect in read]

    def vectors(self, flows: Flows) -> Vectors:
        return Vectors.join(by_slice(lambda part: weigh(self.parts(part)), flows))


def series_features(flows: Flows, reader: FlowReader) -> Array:
    """Return the compressed views of the series, (flows, 128)."""
    unknown = COLUMNS_FOR.keys() - reader.reads
    views = series_views(flows.series, flows.protocols, unknown).transpose(1, 0, 2)
    return scaling.compressed(views).reshape(len(flows), scaling.FEATURE_COUNT)


def fills_series(flows: Flows, reader: FlowReader) -> Array:
    return np.diff(flows.offsets) >= reader.settings.packets


def _names_part(names: Array, share: float) -> Part:
    """A flow's names weigh as much as it has of them: a JA4 alone is far from a server's name."""
    strength = (names != 0) @ np.square(WEIGHT_BY_NAME[: names.shape[1]])
    return Part(name_tokens(names), TokenWeights(WEIGHT_BY_NAME), share * strength)


def name_tokens(names: Array) -> Tokens:
    """Return a token for each hash in `Flows.names`, with its column as its cell."""
    rows, columns = np.nonzero(names)
    items = np.zeros(len(rows), TOKEN)
    items["key"] = names[rows, columns]
    items["cell"] = columns
    return Tokens(np.searchsorted(rows, np.arange(len(names) + 1)), items)
