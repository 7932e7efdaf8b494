"""What an evaluation found."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from trafficfsl.errors import UsageError
from trafficfsl.evaluation.episode_scores import Round
from trafficfsl.evaluation.open_set_scores import LEGEND, OpenSetScore, open_set_rows
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.splits import ClassSplit
from trafficfsl.kernels import Array

# Columns that the flows of an evaluation get.
INPUT_ROW = "input_row"
SERIES_HASH = "series"


@dataclass
class Score:
    method: str
    shots: int | None  # None in a closed set
    macro_f1: float
    macro_f1_margin: float  # half the width of the 95% interval
    balanced_accuracy: float
    balanced_accuracy_margin: float
    repeated_share: float  # of the queries, whose series is also in the support set
    capture_accuracy: float | None = None  # in a closed set
    difference: float = 0.0  # in macro-F1 from the best method at these shots, so at most 0
    difference_margin: float = 0.0  # paired: from the differences on the same episodes


@dataclass
class Detail:
    """One method at the most shots, on the first class split."""

    classes: list[str]
    confusion: Array
    confidence: Array
    is_right: Array
    embeddings: Array
    embedded_labels: Array


@dataclass(repr=False)
class Evaluation:
    protocol: Protocol
    class_sizes: dict[str, int] = field(default_factory=dict)  # in flows, before any sampling
    rounds: list[Round] = field(default_factory=list)
    scores: list[Score] = field(default_factory=list)
    open_set_scores: list[OpenSetScore] = field(default_factory=list)  # in the place of `scores`
    splits: list[ClassSplit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, Detail] = field(default_factory=dict)
    tested_flows: pl.DataFrame | None = None  # with `details`

    def __repr__(self) -> str:
        return "\n".join([f"{self.describe()}.", str(self.table()), *self.notes])

    def table(self) -> pl.DataFrame:
        """Return one row for each method and number of shots."""
        return pl.DataFrame(self._records)

    def episodes(self) -> pl.DataFrame:
        """Return one row for each episode and method, with its flows' rows and its scores."""
        if not self.rounds:
            raise UsageError("An open set keeps no episodes.")
        return pl.concat(one.frame(method) for one in self.rounds for method in one.answers)

    def to_dict(self) -> dict[str, Any]:
        protocol = dataclasses.asdict(self.protocol)
        del protocol["details"]
        return {
            "protocol": protocol,
            "results": self._records,
            "class_splits": [split._asdict() for split in self.splits],
            "notes": self.notes,
        }

    def describe(self) -> str:
        protocol = self.protocol
        classes = len(self.splits[0].tested)
        if protocol.closed_set:
            return f"Closed set of {classes} classes, a fifth of the {protocol.split}s held out"
        apart = {"capture": "from different captures", "flow": "mixed, as in the papers"}
        splits = f" on each of {len(self.splits)} class splits" if len(self.splits) > 1 else ""
        if protocol.open_set:
            return (
                f"Open set: {protocol.ways} of {classes} unseen classes enrolled and the others "
                f"unknown, {protocol.episodes:,} episodes{splits}"
            )
        return (
            f"{protocol.ways}-way, {protocol.queries} queries a class, {protocol.episodes:,} "
            f"episodes{splits}, {classes} unseen classes; support and queries "
            + apart[protocol.split]
        )

    def rows(self) -> tuple[list[str], list[list[Any]]]:
        """Return the header and cells of the table that people read."""
        if self.protocol.open_set:
            return open_set_rows(self.open_set_scores)
        rows = [_cells(score, self._compares) for score in self.scores]
        header = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        return header, [[row[name] for name in header] for row in rows]

    @property
    def legend(self) -> str:
        if self.protocol.open_set:
            return LEGEND
        paired = " From the best: the difference in macro-F1, on the same episodes."
        return (
            f"± is the 95% interval.{paired if self._compares else ''} "
            "Repeated: queries whose exact series is also enrolled."
        )

    @property
    def _records(self) -> list[dict[str, Any]]:
        return [dict(vars(score)) for score in (*self.scores, *self.open_set_scores)]

    @property
    def _compares(self) -> bool:
        return len({score.method for score in self.scores}) > 1


def _cells(score: Score, compares: bool) -> dict[str, Any]:
    difference = f"{score.difference:.3f} ± {score.difference_margin:.3f}"
    return {
        "Method": score.method,
        "Shots": score.shots,
        "Macro-F1": f"{score.macro_f1:.3f} ± {score.macro_f1_margin:.3f}",
        "From the best": (difference if score.difference else "best") if compares else None,
        "Balanced accuracy": (
            f"{score.balanced_accuracy:.3f} ± {score.balanced_accuracy_margin:.3f}"
        ),
        "Repeated": f"{score.repeated_share:.1%}",
        "By capture": score.capture_accuracy,
    }
