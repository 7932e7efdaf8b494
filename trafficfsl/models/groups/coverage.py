"""The one statistic of a group of flows: how much of a class it covers.

Each landmark, which is an enrolled flow of the class, gets the credit of the group's flow that
matches it best. Coverage is the weighted mean of those credits. So a flow that matches nothing adds
nothing, and one that is repeated adds no more than it did once.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from trafficfsl.features.frames import flat_values, list_lengths
from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import offsets_of
from trafficfsl.models.data.lists import lists_of
from trafficfsl.models.openset.classifier import Measures
from trafficfsl.models.openset.score import OpenSetScores
from trafficfsl.models.tokens.index import STEPS

LEAST_MATCH = 0.1  # earns no credit
FULL_MATCH = 0.4
# At these p-values of its own, a short and a long flow's credit is halved. Long flows come in
# families, such as the pages of a site, which match each other well.
HALVING_P_VALUES = (0.2, 0.02)
CREDIT_BITS = 8  # a note has each landmark's number, and below it the credit in STEPS
MARGIN = 1.3  # on the highest coverage in the background
HALF_TRUSTED_FLOWS = 500  # of background
LEAST_NULL_SHARE = 0.1


class Unit(IntEnum):
    ACTIVITY = 0  # and a client, which sums up its activities
    HOST = 1
    CAPTURE = 2


# The share of unknown groups with a coverage above c is about exp(-c / scale).
NULL_SCALES = {Unit.ACTIVITY: 0.06, Unit.HOST: 0.06, Unit.CAPTURE: 0.06}


def credits_of(measures: Measures, found: OpenSetScores) -> pl.DataFrame:
    """Return the `landmarks` that each flow credits, and the most `credit` that it gives."""
    rows = np.flatnonzero((measures.match > LEAST_MATCH) & ~measures.is_refuted)
    longness = found.longness[rows]
    halving = np.exp(np.interp(longness, [0, 1], np.log(HALVING_P_VALUES)))
    belief = 1 / (1 + (found.null_p_values[rows] / halving) ** 2)

    def credit(matches: Array) -> Array:
        share = ((matches - LEAST_MATCH) / (FULL_MATCH - LEAST_MATCH)).clip(0, 1)
        return np.asarray(share * (STEPS * belief[:, None].astype(np.float32)), np.uint16)

    credits = credit(measures.landmarks[rows] / np.float32(STEPS))
    places, landmarks = np.nonzero(credits)
    packed = landmarks.astype(np.uint16) << CREDIT_BITS | credits[places, landmarks]
    lengths = np.bincount(rows[places], minlength=len(measures.match))
    best = np.zeros(len(measures.match), np.int64)
    best[rows] = credit(measures.match[rows, None])[:, 0]
    return pl.DataFrame({"landmarks": lists_of(offsets_of(lengths), packed), "credit": best})


def unpacked(landmarks: pl.Series) -> tuple[Array, Array, Array]:
    """Return the offsets of the lists, and each item's landmark and its credit from 0 to 1."""
    numbers, credits = np.divmod(flat_values(landmarks, pl.Int32), 1 << CREDIT_BITS)
    return offsets_of(list_lengths(landmarks)), numbers, (credits / STEPS).astype(np.float32)


# These merge the notes of a group into one, and can be applied again to notes so merged.
MERGED = (
    pl.col("landmarks").list.explode(empty_as_null=False).unique(),
    pl.col("flows", "credit", "confidence").sum(),
)


@dataclass(frozen=True)
class Coverage:
    landmark_weights: Array  # (classes, landmarks)
    highest: Array  # (units, classes): the most that a held-out group of the background covered
    background_flows: int = 0

    def of(self, merged: pl.DataFrame) -> Array:
        """Return how much of its `nearest` class each merged note covers."""
        offsets, numbers, credits = unpacked(merged["landmarks"].list.sort())
        rows = np.arange(len(merged)).repeat(np.diff(offsets))
        is_best = np.diff(rows << CREDIT_BITS | numbers, append=-1) != 0
        weights = self.landmark_weights[merged["nearest"].to_numpy()[rows], numbers]
        return np.bincount(rows, weights * credits * is_best, len(merged)).astype(np.float64)

    def bars(self, unit: Unit) -> Array:
        """Return the coverage of each class at or below which nothing is named."""
        return np.asarray(1 - (1 - self.highest[unit].clip(max=1)) ** MARGIN)

    def needed(self, unit: Unit, false_alarms: float) -> Array:
        """Return the coverage of each class above which a group of one try is named."""
        by_null = NULL_SCALES[unit] * np.log(self._null_share / false_alarms)
        return np.maximum(self.bars(unit), by_null)

    @property
    def _null_share(self) -> float:
        """What a large background has never reached is less likely than the shipped null says."""
        doubt = HALF_TRUSTED_FLOWS / (HALF_TRUSTED_FLOWS + self.background_flows)
        return max(doubt, LEAST_NULL_SHARE)

    def p_value(self, unit: Unit, tries: pl.Expr | float = 1) -> pl.Expr:
        """Return the p-value of each row's `coverage` of its `nearest` class."""
        null = (-pl.col("coverage") / NULL_SCALES[unit]).exp() * self._null_share
        bar = pl.lit(pl.Series(self.bars(unit))).gather(pl.col("nearest"))
        return (
            pl.when(pl.col("coverage") > bar).then((null * tries).clip(upper_bound=1)).otherwise(1)
        )
