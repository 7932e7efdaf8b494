"""How predictions compare with the labels that their input came with."""

import collections
from collections.abc import Sequence
from typing import Any

import polars as pl

from trafficfsl.models.data.labelled import NO_LABEL, tidy_label


class LabelTally:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = {*classes}
        self._counts = collections.Counter[tuple[Any, str | None]]()

    def add(self, predictions: pl.DataFrame) -> None:
        if {"label", "nearest"} <= {*predictions.columns}:
            judged = predictions.select("label", "prediction", "nearest").drop_nulls(
                ["label", "nearest"]
            )
            for label, prediction, count in judged.group_by("label", "prediction").len().rows():
                self._counts[label, prediction] += count

    def to_dict(self) -> dict[str, int]:
        """It is empty if no label is one of the classes, since folders' names are labels too."""
        counts = dict.fromkeys(("known", "right", "wrong", "unknown", "unknown_named"), 0)
        for (label, prediction), count in self._counts.items():
            if (name := tidy_label(str(label))) in self._classes:
                counts["known"] += count
                counts["right"] += count * (prediction == name)
                counts["wrong"] += count * (prediction not in (name, None))
            elif name not in NO_LABEL:
                counts["unknown"] += count
                counts["unknown_named"] += count * (prediction is not None)
        return counts if counts["known"] else {}

    def describe(self) -> str:
        if not (counts := self.to_dict()):
            return ""
        known, right, wrong, unknown, named = counts.values()
        text = (
            f"Of {known:,} labelled as one of the model's classes, {right / known:.1%} were named "
            f"right and {wrong / known:.1%} wrong."
        )
        others = f" Of {unknown:,} with other labels, {named / max(unknown, 1):.1%} got a name."
        return text + others * bool(unknown)
