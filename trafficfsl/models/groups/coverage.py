"""The one statistic of a group of flows: how much of a class it covers.

Each landmark, which is an enrolled flow of the class, gets the credit of the group's flow that
matches it best. Coverage is the weighted mean of those credits. So a flow that matches nothing adds
nothing, and one that is repeated adds no more than it did once. A class that has several forms is
covered as much as the best of them is.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import polars as pl

from trafficfsl.features.series import flat_values, list_lengths
from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import lists_of, offsets_of
from trafficfsl.models.openset.classifier import Measures
from trafficfsl.models.openset.score import OpenSetScores
from trafficfsl.models.tokens.index import FORMS, LANDMARKS, LEAST_MATCH, STEPS, Landmarks

# Credit rises from 0 to 1 between these matches, where a class is sought among other traffic.
CREDITED_MATCHES = (LEAST_MATCH, 0.4)
# And between these shares of a landmark's match with itself, where all traffic is judged. A
# device's flows may be tiny, and then count if they are the same.
CREDITED_SHARES = (0.2, 0.8)
# Long flows come in families, such as the pages of a site, which match each other well. So from the
# first of these lengths to the second, credit comes to depend on the flow's own p-value.
LONG_PACKETS = (32, 90)
HALVING_P_VALUE = 0.03
MATCH_BITS = 8  # a note has each landmark's number, and below it the match in STEPS
# Beside a background, an activity's null shrinks with this power of the class's distinctness, below
# the distinctness that a background of quite another kind leaves.
BACKGROUND_POWER = 10
CHANCE_DISTINCTNESS = 0.93
MARGIN = 1.3  # on the highest coverage in the background


class Unit(IntEnum):
    ACTIVITY = 0  # and a client, which sums up its activities
    HOST = 1
    CAPTURE = 2


# The share of unknown groups with a coverage above c is taken to be exp(-c / scale).
NULL_SCALES = {Unit.ACTIVITY: 0.037, Unit.HOST: 0.056, Unit.CAPTURE: 0.032}


def ramp(values: Array, bounds: tuple[float, float]) -> Array:
    low, high = bounds
    return np.asarray(((values - low) / (high - low)).clip(0, 1), np.float32)


def credits_of(measures: Measures, found: OpenSetScores) -> pl.DataFrame:
    """Return the `landmarks` that each flow matches, and the most credit that it gives to one.

    That is `credit` towards an activity, which is scaled by `belief`, and `likeness` towards a host
    or a capture. Both are in STEPS, since whole numbers add up to the same in any order.
    """
    least = CREDITED_MATCHES[0]
    is_matching = (measures.match > least) & ~measures.is_refuted
    matches = measures.landmarks.ravel()
    cells = np.flatnonzero(matches > int(least * STEPS))
    cells = cells[is_matching[cells // LANDMARKS]]
    rows, landmarks = np.divmod(cells, LANDMARKS)
    packed = landmarks.astype(np.uint16) << MATCH_BITS | matches[cells]
    lengths = np.bincount(rows, minlength=len(is_matching))
    longness = np.interp(np.log(measures.packets), np.log(LONG_PACKETS), [0, 1])
    belief = 1 - longness / (1 + (HALVING_P_VALUE / found.null_p_values) ** 2)
    most = STEPS * is_matching
    return pl.DataFrame(
        {
            "landmarks": lists_of(offsets_of(lengths), packed),
            "belief": belief.astype(np.float32),
            "credit": (most * belief * ramp(measures.match, CREDITED_MATCHES)).astype(np.int64),
            "likeness": (most * ramp(measures.exactness, CREDITED_SHARES)).astype(np.int64),
        }
    )


def unpacked(landmarks: pl.Series) -> tuple[Array, Array, Array]:
    """Return the offsets of the lists, and each item's landmark and its match."""
    return offsets_of(list_lengths(landmarks)), *_split(flat_values(landmarks, pl.Int32))


def _split(items: Array) -> tuple[Array, Array]:
    return items >> MATCH_BITS, (items & (1 << MATCH_BITS) - 1) / np.float32(STEPS)


@dataclass(frozen=True)
class Coverage:
    landmarks: Landmarks
    highest: Array  # (units, classes): the most that a held-out group of the background covered
    background_flows: int = 0

    def of(self, merged: pl.DataFrame) -> Array:
        """Return how much of its `nearest` class each merged note of a host or capture covers."""
        rows = np.arange(len(merged)).repeat(list_lengths(merged["landmarks"]))
        items = np.sort(rows << 2 * MATCH_BITS | flat_values(merged["landmarks"], pl.Int32))
        numbers, matches = _split(items % (1 << 2 * MATCH_BITS))
        is_best = np.diff(items >> MATCH_BITS, append=-1) != 0
        at = (merged["nearest"].to_numpy()[rows], numbers)
        credits = ramp(matches / self.landmarks.self_matches[at], CREDITED_SHARES) * is_best
        cells = rows * FORMS + self.landmarks.forms[at]
        by_form = np.bincount(cells, self.landmarks.weights[at] * credits, len(merged) * FORMS)
        return np.asarray(by_form.reshape(-1, FORMS).max(axis=1), np.float64)

    def bars(self, unit: Unit) -> Array:
        """Return the coverage of each class at or below which nothing is named."""
        return np.asarray(1 - (1 - self.highest[unit].clip(max=1)) ** MARGIN)

    def scales(self, unit: Unit) -> Array:
        """Return the scale of each class's null. What negatives share earns an activity less."""
        if unit != Unit.ACTIVITY:
            return np.full(self.highest.shape[1], NULL_SCALES[unit])
        kept = self.landmarks.distinctness
        if self.background_flows:
            kept = (kept / CHANCE_DISTINCTNESS).clip(max=1) ** BACKGROUND_POWER
        return np.asarray(NULL_SCALES[unit] * kept)

    def needed(self, unit: Unit, false_alarms: float) -> Array:
        """Return the coverage of each class above which a group of one try is named."""
        return np.asarray(np.maximum(self.bars(unit), -self.scales(unit) * np.log(false_alarms)))

    def p_value(self, unit: Unit, tries: pl.Expr | float = 1) -> pl.Expr:
        """Return the p-value of each row's `coverage` of its `nearest` class."""
        scale, bar = (
            pl.lit(pl.Series(values)).gather(pl.col("nearest"))
            for values in (self.scales(unit), self.bars(unit))
        )
        by_luck = ((-pl.col("coverage") / scale).exp() * tries).clip(upper_bound=1)
        return pl.when(pl.col("coverage") > bar).then(by_luck).otherwise(1)
