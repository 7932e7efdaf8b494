"""The token weights: those that ship, those that a base has taught, and how far these hold."""

import functools
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data import scaling
from trafficfsl.models.data.flows import Tensors
from trafficfsl.models.data.scaling import FEATURE_COUNT
from trafficfsl.models.data.tensors import LARGEST_VALUE, checked_tensor
from trafficfsl.models.methods.fingerprint.tokens import CELL_AXES, SALTS, Kind, Shape
from trafficfsl.models.methods.fingerprint.vectors import (
    IDF_BINS,
    REPEAT_BIN,
    REPEAT_BINS,
    TokenWeights,
)

SHIPPED = Path(__file__).with_name("weights.json")  # models/token_weights.py writes it
BUCKET_BITS = 22  # of a key, by which a base counts it
LEAST_WEIGHT = 1e-6
MOST_WEIGHT = 1e6
OLD_SPREAD_BINS = 10

# The axes of the first three tables of `TokenWeights`.
AXES = {
    "by_cell": CELL_AXES,
    "by_repeats": {"kind": len(Kind), "repeats": REPEAT_BINS},
    "by_idf": {"idf": IDF_BINS},
}
# A table's logarithm is the sum of small terms, each over a few of its axes.
TERMS = {
    "by_cell": (
        "kind",
        "position",
        "size",
        "kind position",
        "kind size",
        "position side size",
        "shape kind",
        "shape kind side",
        "shape position",
        "shape side size",
    ),
    "by_repeats": ("kind repeats",),
    "by_idf": ("idf",),
}

# In the base flows' own distance from their mean: traffic is familiar up to the first of these,
# and not at all from the second.
FAMILIAR = 1.15
FOREIGN = 1.5


def zero_terms() -> Tensors:
    """Return each term, shaped to broadcast over its table."""
    return {
        term: np.zeros([size if axis in term.split() else 1 for axis, size in AXES[table].items()])
        for table, terms in TERMS.items()
        for term in terms
    }


def changed(weights: TokenWeights, terms: Mapping[str, Array]) -> TokenWeights:
    """Return the weights with these terms added to their logarithms."""
    tables = {}
    for name, axes in AXES.items():
        change = np.exp(sum(terms[term].astype(np.float32) for term in TERMS[name]))
        table = getattr(weights, name).reshape(*axes.values()) * change
        tables[name] = table.clip(2 * LEAST_WEIGHT, MOST_WEIGHT).ravel()
    return weights._replace(**tables)


def _length_of(table: str) -> int:
    return math.prod(AXES[table].values())


def equal_weights() -> TokenWeights:
    by_cell, by_repeats, by_idf = (np.ones(_length_of(table), np.float32) for table in AXES)
    return TokenWeights(by_cell, by_repeats, by_idf, idf_bins=np.zeros(1, np.uint8))


@functools.cache
def shipped_weights() -> TokenWeights:
    terms = zero_terms()
    for term, values in json.loads(SHIPPED.read_text())["terms"].items():
        terms[term] = np.reshape(values, terms[term].shape)
    return changed(equal_weights(), terms)


def idf_weights(idf_bins: Array) -> TokenWeights:
    """Return the inverse document frequency of text search, from which a base starts."""
    by_idf = np.arange(1, IDF_BINS + 1, dtype=np.float32) / IDF_BINS
    return equal_weights()._replace(by_idf=by_idf, idf_bins=idf_bins)


class BaseWeights(NamedTuple):
    """What base classes have taught, and what their flows were like."""

    weights: TokenWeights
    # These standardise the features of a series. With no factor, all traffic is familiar.
    mean: Array
    factor: Array
    typical_deviations: Array  # of the base flows, for each standardised feature

    @staticmethod
    def for_flows_like(features: Array, weights: TokenWeights) -> "BaseWeights":
        """`features` are the base flows', (flows, 128)."""
        mean, factor = scaling.standardiser(features)
        deviations = _deviations(features, mean, factor)
        distances = deviations.mean(axis=1)
        # Scaled so that the median flow, not the mean one, is at a distance of 1.
        typical = deviations.mean(axis=0) * np.median(distances) / max(distances.mean(), 1e-6)
        return BaseWeights(weights, mean, factor, typical.astype(np.float32))

    def tensors(self) -> Tensors:
        return self.weights._asdict() | {name: getattr(self, name) for name in self._fields[1:]}

    @staticmethod
    def of(tensors: Tensors) -> "BaseWeights":
        """Raise `ValueError` for tensors that training cannot have made."""

        def table(name: str) -> Array:
            return checked_tensor(
                tensors, name, np.float32, (_length_of(name),), LEAST_WEIGHT, MOST_WEIGHT
            )

        def by_feature(name: str, least: float = 0) -> Array:
            return checked_tensor(tensors, name, np.float32, (FEATURE_COUNT,), least)

        buckets = (1 << BUCKET_BITS,)
        idf_bins = checked_tensor(tensors, "idf_bins", np.uint8, buckets, most=IDF_BINS - 1)
        return BaseWeights(
            weights=TokenWeights(table("by_cell"), table("by_repeats"), table("by_idf"), idf_bins),
            mean=by_feature("mean", least=-LARGEST_VALUE),
            factor=by_feature("factor"),
            typical_deviations=by_feature("typical_deviations"),
        )

    def familiarity(self, features: Array, is_known: Array) -> float:
        """Return from 1 to 0 how much flows resemble the base's, by the features `is_known`."""
        typical = max(self.typical_deviations[is_known].sum(), 1e-6)
        distances = _deviations(features, self.mean, self.factor)[:, is_known].sum(axis=1) / typical
        return float(np.interp(np.median(distances), [FAMILIAR, FOREIGN], [1, 0]))

    def faded(self, familiarity: float) -> TokenWeights:
        """What is rare among apps says nothing of a web page, so weights fade to the shipped."""
        shipped = shipped_weights()
        if familiarity == 0:  # spares the look-ups
            return shipped
        tables = {}
        for name in AXES:
            plain = getattr(shipped, name)
            tables[name] = plain * (getattr(self.weights, name) / plain) ** np.float32(familiarity)
        return self.weights._replace(**tables)


def _deviations(features: Array, mean: Array, factor: Array) -> Array:
    return np.asarray(np.abs((features - mean) * factor).clip(max=scaling.CLIPPED_AT))


def upgraded_weights(old: Tensors) -> Tensors:
    """Turn the encoder of a model of format 1 or 2 into today's; none, if it was untrained.

    It had a kind for each of `SALTS` and more, no shapes, four bins of repeats, and weights by
    kind, IDF and the number of classes that have a token.
    """
    if old["commonness"].size == 1:
        return {}
    by_commonness = old["by_commonness"].reshape(-1, IDF_BINS, OLD_SPREAD_BINS)
    by_kind = by_commonness.mean(axis=(1, 2))[:, None, None]
    by_cell = old["by_cell"].reshape(len(by_kind), -1, 4) * by_kind
    # The kinds that format 1 lacked take the weights of a coarse one.
    by_cell = by_cell[np.where(len(by_kind) > SALTS, SALTS, SALTS[Kind.BURST_ROUGH_AT])]
    by_cell[[Kind.MESSAGE_ROUGH, Kind.MESSAGE_GAP]] /= 10  # it counted these by packet
    repeats = np.searchsorted(REPEAT_BIN, np.arange(REPEAT_BINS)).clip(max=3)
    weights = idf_weights(old["commonness"] // OLD_SPREAD_BINS)._replace(
        by_cell=np.tile(by_cell[:, :, 0].ravel(), len(Shape)),
        by_repeats=(by_cell[:, 0, repeats] / by_cell[:, 0, :1]).ravel(),
    )
    nothing = np.zeros(FEATURE_COUNT, np.float32)  # format 1 did not say what its flows were like
    return BaseWeights(
        weights, *(old.get(name, nothing) for name in BaseWeights._fields[1:])
    ).tensors()
