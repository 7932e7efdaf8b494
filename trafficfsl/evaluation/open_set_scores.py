"""How well known flows are told from unknown ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from trafficfsl.evaluation import metrics
from trafficfsl.kernels import Array

# The values of `false_alarms` at which the curve is taken.
CURVE_LEVELS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
FALSE_POSITIVE_RATES = {"tpr_at_1_percent": 0.01, "tpr_at_0_1_percent": 0.001}
ROC_POINTS = np.geomspace(1e-4, 1, 81)
HEADINGS = {
    "auroc": "AUROC",
    "tpr_at_1_percent": "TPR at 1%",
    "tpr_at_0_1_percent": "TPR at 0.1%",
    "precision": "Precision",
    "known_named": "Recall",
    "unknown_named": "Unknown named",
}
LEGEND = (
    "TPR: known flows above the threshold that this share of unknown flows passes; a dash if those "
    "are too few. Precision: of the flows that got a name, those named right. Recall: known flows "
    "named right, a mean over classes. ± is the 95% interval."
)


@dataclass
class OpenSetScore:
    """Each interval is of 95%: its low and high end. What cannot be measured is None."""

    method: str
    shots: int | None
    test: str | None
    unknown: str  # "other classes" or "background"
    false_alarms: float  # as asked for
    known_flows: int  # distinct ones
    unknown_flows: int
    auroc: float
    auroc_interval: list[float] | None
    tpr_at_1_percent: float | None
    tpr_at_1_percent_interval: list[float] | None
    tpr_at_0_1_percent: float | None
    tpr_at_0_1_percent_interval: list[float] | None
    precision: float | None
    precision_interval: list[float] | None
    recall: float  # `known_named`, by its usual name
    known_named: float
    known_named_interval: list[float] | None
    unknown_named: float
    unknown_named_interval: list[float] | None
    # The last two shares at each of CURVE_LEVELS.
    curve_known_named: list[float]
    curve_unknown_named: list[float]
    roc_fpr: list[float]
    roc_tpr: list[float]
    age_days: float | None = None


class Detections:
    """Flows in the order in which a falling threshold would name them.

    Each has its `row`, `label`, `is_known`, `nearest`, `p_value` and `score`, the `episode` that
    it was in, and the `unit` that an interval takes as independent.
    """

    def __init__(self, flows: pl.DataFrame) -> None:
        self.flows = flows.sort("p_value", "score", descending=[False, True])
        columns = self.flows.select(
            "is_known",
            "p_value",
            is_right=pl.col("is_known") & (pl.col("label") == pl.col("nearest")),
            step=pl.struct("p_value", "score").rle_id(),  # flows that tie are named together
            cell=pl.struct("episode", "label").rank("dense"),
        )
        self.is_known, self.p_value, self.is_right, self.step, self.cell = (
            column.to_numpy() for column in columns
        )

    def roc(self, is_kept: Array) -> tuple[Array, Array]:
        """Return the false- and true-positive rates at each threshold, from (0, 0)."""
        counts = [
            np.bincount(self.step, is_kept & is_one).cumsum()
            for is_one in (~self.is_known, self.is_known)
        ]
        false, true = (np.insert(count / count[-1], 0, 0) for count in counts)
        return false, true

    def named(self, false_alarms: float, is_kept: Array) -> tuple[float, float, float]:
        """Return the precision, the known flows named right and the unknown flows named."""
        is_named = (self.p_value <= false_alarms) & is_kept
        known = np.bincount(self.cell, is_kept & self.is_known)
        right = np.bincount(self.cell, is_named & self.is_right)
        recalls = right[known > 0] / known[known > 0]
        return (
            right.sum() / is_named.sum(),
            recalls.sum() / len(recalls),
            (is_named & ~self.is_known).sum() / (is_kept & ~self.is_known).sum(),
        )


@np.errstate(invalid="ignore")  # a share of no flows is NaN
def open_set_score(flows: pl.DataFrame, false_alarms: float, **which: Any) -> OpenSetScore:
    """`flows` are as in `Detections`, with both known and unknown ones."""
    found = Detections(flows)

    def statistics(is_kept: Array) -> Array:
        false, true = found.roc(is_kept)
        rates = true[np.searchsorted(false, list(FALSE_POSITIVE_RATES.values()), "right") - 1]
        return np.array([np.trapezoid(true, false), *rates, *found.named(false_alarms, is_kept)])

    known_flows, unknown_flows = (
        flows.filter(is_known=is_one)["row"].n_unique() for is_one in (True, False)
    )
    values: dict[str, Any] = {}
    for name, value, margin in zip(
        HEADINGS, *metrics.jackknife(statistics, found.flows["unit"].to_numpy())
    ):
        is_measured = np.isfinite(value) and unknown_flows * FALSE_POSITIVE_RATES.get(name, 1) >= 1
        values[name] = float(value) if is_measured else None
        ends = np.clip([value - margin, value + margin], 0, 1).tolist()
        values[f"{name}_interval"] = ends if is_measured and np.isfinite(margin) else None
    everything = np.ones(len(flows), bool)
    _, known, unknown = np.transpose([found.named(level, everything) for level in CURVE_LEVELS])
    false, true = found.roc(everything)
    points = ROC_POINTS[ROC_POINTS * unknown_flows >= 1]
    return OpenSetScore(
        **which,
        **values,
        false_alarms=false_alarms,
        known_flows=known_flows,
        unknown_flows=unknown_flows,
        recall=values["known_named"],
        curve_known_named=known.tolist(),
        curve_unknown_named=unknown.tolist(),
        roc_fpr=points.tolist(),
        roc_tpr=true[np.searchsorted(false, points, "right") - 1].tolist(),
    )


def open_set_cells(scores: Sequence[OpenSetScore]) -> list[dict[str, Any]]:
    """Return the rows of the table that people read."""
    return [
        {
            "Method": score.method,
            "Shots": score.shots,
            "Test": score.test,
            "Unknown": f"{score.unknown} ({score.unknown_flows:,})",
            **{heading: _cell(score, name) for name, heading in HEADINGS.items()},
        }
        for score in scores
    ]


def _cell(score: OpenSetScore, name: str) -> str:
    if (value := getattr(score, name)) is None:
        return "-"
    digits = 4 if name == "unknown_named" else 3
    margin = max(
        (abs(end - value) for end in getattr(score, f"{name}_interval") or ()), default=None
    )
    return f"{value:.{digits}f}" + ("" if margin is None else f" ± {margin:.{digits}f}")
