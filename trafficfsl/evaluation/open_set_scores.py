"""Known flows named right, against unknown flows named at all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from trafficfsl.evaluation import metrics
from trafficfsl.kernels import Array

UNKNOWN = -1
# The values of `false_alarms` at which the curve is taken.
CURVE_LEVELS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
SHARE_CELL = "{:.3f} ({:.3f} to {:.3f})"
LEGEND = (
    "Known named right: a mean over the enrolled classes. Unknown named: flows of the other "
    "unseen classes that got any name. In brackets is the 95% interval."
)


class OpenSetAnswers(NamedTuple):
    """What one model said of some flows."""

    truth: Array  # a class, or UNKNOWN
    nearest: Array
    chance: Array

    def known_named(self, false_alarms: float) -> float:
        """Return the share of a class's flows that are named right, as a mean over classes."""
        is_known = self.truth != UNKNOWN
        is_named_right = (self.chance <= false_alarms) & (self.nearest == self.truth)
        _, classes = np.unique(self.truth[is_known], return_inverse=True)
        return float(np.mean(np.bincount(classes, is_named_right[is_known]) / np.bincount(classes)))

    def unknown_named(self, false_alarms: float) -> float:
        return float(np.mean(self.chance[self.truth == UNKNOWN] <= false_alarms))


@dataclass
class OpenSetScore:
    method: str
    shots: int
    false_alarms: float  # as asked for
    known_named: float
    known_named_interval: list[float]  # of 95%: its low and high end
    unknown_named: float
    unknown_named_interval: list[float]
    # The same two shares at each of CURVE_LEVELS.
    curve_known_named: list[float]
    curve_unknown_named: list[float]


def open_set_score(
    method: str, shots: int, false_alarms: float, episodes: Sequence[OpenSetAnswers], splits: int
) -> OpenSetScore:
    """The episodes are those of each of the class `splits` in turn."""
    levels = (false_alarms, *CURVE_LEVELS)
    known = np.array([[one.known_named(level) for one in episodes] for level in levels])
    unknown = np.array([[one.unknown_named(level) for one in episodes] for level in levels])
    return OpenSetScore(
        method=str(method),
        shots=shots,
        false_alarms=false_alarms,
        known_named=float(known[0].mean()),
        known_named_interval=_interval(known[0], splits),
        unknown_named=float(unknown[0].mean()),
        unknown_named_interval=_interval(unknown[0], splits),
        curve_known_named=known[1:].mean(axis=1).tolist(),
        curve_unknown_named=unknown[1:].mean(axis=1).tolist(),
    )


def _interval(shares: Array, splits: int) -> list[float]:
    margin = metrics.margin(metrics.independent(shares.reshape(splits, -1)))
    return [max(float(shares.mean()) - margin, 0.0), min(float(shares.mean()) + margin, 1.0)]


def open_set_rows(scores: Sequence[OpenSetScore]) -> tuple[list[str], list[list[Any]]]:
    """Return the header and cells of the table that people read."""
    header = ["Method", "Shots", "Known named right", "Unknown named", "Asked for"]
    rows = [
        [
            score.method,
            score.shots,
            SHARE_CELL.format(score.known_named, *score.known_named_interval),
            SHARE_CELL.format(score.unknown_named, *score.unknown_named_interval),
            f"{score.false_alarms:g}",
        ]
        for score in scores
    ]
    return header, rows
