"""What an evaluation found."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.splits import ClassSplit
from trafficfsl.kernels import Array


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


@dataclass
class Detail:
    """One method at the most shots, on the first class split."""

    classes: list[str]
    confusion: Array
    confidence: Array
    is_right: Array
    embeddings: Array
    embedded_labels: Array


@dataclass
class Evaluation:
    protocol: Protocol
    scores: list[Score] = field(default_factory=list)
    splits: list[ClassSplit] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: dict[str, Detail] = field(default_factory=dict)
    tested_flows: pl.DataFrame | None = None  # with `details`

    def table(self) -> pl.DataFrame:
        """Return one row for each method and number of shots."""
        return pl.DataFrame([vars(score) for score in self.scores])

    def to_dict(self) -> dict[str, Any]:
        protocol = dataclasses.asdict(self.protocol)
        del protocol["details"]
        return {
            "protocol": protocol,
            "results": [vars(score) for score in self.scores],
            "class_splits": [split._asdict() for split in self.splits],
            "notes": self.notes,
        }

    def describe(self) -> str:
        protocol, classes = self.protocol, len(self.splits[0].tested)
        if protocol.closed_set:
            return f"Closed set of {classes} classes, a fifth of the {protocol.split}s held out"
        apart = {"capture": "from different captures", "flow": "mixed, as in the papers"}
        splits = f" on each of {len(self.splits)} class splits" if len(self.splits) > 1 else ""
        return (
            f"{protocol.ways}-way, {protocol.queries} queries a class, {protocol.episodes:,} "
            f"episodes{splits}, {classes} unseen classes; support and queries "
            + apart[protocol.split]
        )

    def rows(self) -> tuple[list[str], list[list[Any]]]:
        """Return the header and cells of the table that people read."""
        header = ["Method", "Shots", "Macro-F1", "Balanced accuracy", "Repeated", "By capture"]
        rows = [
            [
                score.method,
                score.shots,
                f"{score.macro_f1:.3f} ± {score.macro_f1_margin:.3f}",
                f"{score.balanced_accuracy:.3f} ± {score.balanced_accuracy_margin:.3f}",
                f"{score.repeated_share:.1%}",
                score.capture_accuracy,
            ]
            for score in self.scores
        ]
        kept = [at for at in range(len(header)) if any(row[at] is not None for row in rows)]
        return [header[at] for at in kept], [[row[at] for at in kept] for row in rows]
