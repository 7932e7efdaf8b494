"""The flows that a model keeps, each with where it came from."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows


@dataclass(frozen=True)
class KeptFlows:
    flows: Flows
    labels: Array
    weights: Array  # 1 for a user's label, and less for one that the model gave itself
    captures: Array  # alike for the flows of one capture, in whichever enrolment they came
    identities: Array  # see `identities_of`; 0 for none
    enrolments: Array  # the number of the one in which each flow came

    @classmethod
    def of(cls, examples: Examples, enrolment: int) -> "KeptFlows":
        return cls(
            flows=examples.flows,
            labels=examples.labels.astype(np.int32),
            weights=examples.weights.astype(np.float32),
            captures=examples.captures.astype(np.int64),
            identities=np.zeros(len(examples), np.uint64),
            enrolments=np.full(len(examples), enrolment, np.int32),
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def columns(self) -> dict[str, Array]:
        """All but the flows themselves."""
        return {name: values for name, values in vars(self).items() if name != "flows"}

    def take(self, rows: Array) -> "KeptFlows":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return KeptFlows(self.flows.take(rows), **columns)

    def emptied(self) -> "KeptFlows":
        return self.take(np.empty(0, np.intp))  # a slice would keep all the flows in memory

    def without(self, is_dropped: Array) -> "KeptFlows":
        return self.take(~is_dropped) if is_dropped.any() else self

    def relabelled(self, new_labels: Sequence[int]) -> "KeptFlows":
        """Give each label its new number, and drop the flows of those whose number is -1."""
        labels = np.array(new_labels, np.int32)[self.labels]
        if np.array_equal(labels, self.labels):
            return self
        return dataclasses.replace(self, labels=labels).without(labels < 0)

    def followed_by(self, later: "KeptFlows") -> "KeptFlows":
        if len(self) == 0 or len(later) == 0:
            return self if len(self) else later
        columns = {
            name: np.concatenate([values, later.columns[name]])
            for name, values in self.columns.items()
        }
        return KeptFlows(Flows.join([self.flows, later.flows]), **columns)

    def examples(self, class_count: int, background: Examples | None = None) -> Examples:
        captures = self._capture_numbers()
        return Examples(self.flows, self.labels, captures, class_count, self.weights, background)

    def _capture_numbers(self) -> Array:
        """Number the captures by their content, so that no result depends on a file's name."""
        frame = pl.DataFrame({"key": self.captures, "packets": np.diff(self.flows.offsets)})
        frame = frame.with_columns(
            first=self.flows.padded(self.flows.sizes, 1)[:, 0].astype(np.int64)
        )
        order = pl.struct(pl.col("packets", "first").sum().over("key"), "key").rank("dense")
        return frame.select(order).to_series().to_numpy().astype(np.int64) - 1
