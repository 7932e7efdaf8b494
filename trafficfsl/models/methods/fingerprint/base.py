"""What the method has learned from base classes, and how far that holds for other traffic."""

import math
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data import scaling
from trafficfsl.models.data.checking import LARGEST_VALUE, checked
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.data.scaling import FEATURE_COUNT
from trafficfsl.models.methods.fingerprint import defaults
from trafficfsl.models.methods.fingerprint.aspects import CHOSEN
from trafficfsl.models.methods.fingerprint.vectors import (
    BUCKET_BITS,
    COMMONNESS_BINS,
    TokenWeights,
)
from trafficfsl.models.tokens.exchanges import CELL_SHAPE, Kind

# In the base flows' own distance from their mean: traffic is familiar up to the first of these,
# and not at all from the second.
FAMILIAR = 1.15
FOREIGN = 1.5
LEAST_WEIGHT = 1e-6
MOST_WEIGHT = 1e6


class BaseWeights(NamedTuple):
    by_cell: Array
    by_commonness: Array
    commonness: Array  # of length 1 if there was nothing to count
    shares: Array  # of the chosen aspects; empty if there was too little to learn them from
    # These standardise the features of a series. With no factor, all traffic is familiar.
    mean: Array
    factor: Array
    typical_deviations: Array  # of the base flows, for each standardised feature

    @staticmethod
    def untrained() -> "BaseWeights":
        nothing = np.zeros(FEATURE_COUNT, np.float32)
        return BaseWeights(
            by_cell=defaults.by_cell().ravel(),
            by_commonness=defaults.by_commonness().ravel(),
            commonness=np.zeros(1, np.uint8),
            shares=np.empty(0, np.float32),
            mean=nothing,
            factor=nothing,
            typical_deviations=nothing,
        )

    @staticmethod
    def of(tensors: Tensors) -> "BaseWeights":
        """Raise `ValueError` for tensors that training cannot have made."""

        def positive(name: str, *lengths: int) -> Array:
            return checked(tensors, name, np.float32, lengths, LEAST_WEIGHT, MOST_WEIGHT)

        def by_feature(name: str, least: float = 0) -> Array:
            return checked(tensors, name, np.float32, (FEATURE_COUNT,), least)

        buckets = (1, 1 << BUCKET_BITS)
        return BaseWeights(
            by_cell=positive("by_cell", math.prod(CELL_SHAPE)),
            by_commonness=positive("by_commonness", len(Kind) * COMMONNESS_BINS),
            commonness=checked(tensors, "commonness", np.uint8, buckets, most=COMMONNESS_BINS - 1),
            shares=positive("shares", 0, len(CHOSEN)),
            mean=by_feature("mean", least=-LARGEST_VALUE),
            factor=by_feature("factor"),
            typical_deviations=by_feature("typical_deviations"),
        )

    @property
    def is_trained(self) -> bool:
        return len(self.commonness) > 1

    def used_to(self, features: Array) -> "BaseWeights":
        """Return these weights, knowing what the base flows' features, (flows, 128), are like."""
        mean, factor = scaling.standardiser(features)
        base = self._replace(mean=mean, factor=factor)
        deviations = base._deviations(features)
        distances = deviations.mean(axis=1)
        # Scaled so that the median flow, not the mean one, is at a distance of 1.
        typical = deviations.mean(axis=0) * np.median(distances) / max(distances.mean(), 1e-6)
        return base._replace(typical_deviations=typical.astype(np.float32))

    def familiarity(self, features: Array, is_known: Array) -> float:
        """Return from 1 to 0 how much flows resemble the base's, by the features `is_known`."""
        typical = self.typical_deviations[is_known].sum()
        distances = self._deviations(features)[:, is_known].sum(axis=1) / max(typical, 1e-6)
        return float(np.interp(np.median(distances), [FAMILIAR, FOREIGN], [1, 0]))

    def _deviations(self, features: Array) -> Array:
        return np.asarray(np.abs((features - self.mean) * self.factor).clip(max=scaling.CLIPPED_AT))

    def token_weights(self, familiarity: float) -> TokenWeights:
        """What is rare among apps says nothing of a web page, so weights fade to the plain ones."""
        plain = defaults.by_cell().ravel()
        by_cell = plain * (self.by_cell / plain) ** np.float32(familiarity)
        by_commonness = self.by_commonness ** np.float32(familiarity)
        if familiarity == 0:  # spares the look-ups
            return TokenWeights(by_cell, by_commonness)
        return TokenWeights(by_cell, by_commonness, self.commonness)

    def starting_shares(self, packets: Array, familiarity: float) -> Array:
        shares = defaults.shares_for(packets)
        return defaults.blended(shares, self.shares, familiarity) if len(self.shares) else shares


def upgraded_weights(old: Tensors) -> Tensors:
    """Turn the encoder's tensors of a format-1 model into today's; none, if it was untrained."""
    if old["commonness"].size == 1:
        return {}
    base = BaseWeights.untrained()._replace(commonness=old["commonness"])
    for name in ("by_cell", "by_commonness"):
        table = getattr(base, name).reshape(len(Kind), -1)
        table[: Kind.BURST_ROUGH] = old[name].reshape(Kind.BURST_ROUGH, -1)
        # The newer kinds take the weights of a coarse one.
        table[Kind.BURST_ROUGH :] = table[Kind.BURST_ROUGH_AT]
    return base._asdict()
