"""Scores of flows by heads that had not seen them: all that a calibration rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from trafficfsl.kernels import Array

RIVALS_KEPT = 32


class Role(IntEnum):
    """What a flow was to the head that scored it."""

    KNOWN = 0
    OTHER_CLASS = 1  # its whole class was left out
    BACKGROUND = 2
    BASE_CLASS = 3  # of a class that the model was trained on, and no longer names
    BASE_UNAIDED = 4  # the same, to a head that had no background at all
    MADE_UP = 5


@dataclass(frozen=True)
class HeldOutScores:
    """One row a flow."""

    roles: Array
    labels: Array  # the class of a flow that has one
    captures: Array
    evidence: Array  # (flows, measures)
    nearest: Array
    gaps: Array  # see `logit_gaps`

    def __len__(self) -> int:
        return len(self.roles)

    def of(self, role: Role) -> "HeldOutScores":
        is_wanted = self.roles == role
        return HeldOutScores(*(values[is_wanted] for values in vars(self).values()))

    def by_label(self, measure: int) -> Iterator[tuple[int, Array]]:
        """Yield each label with the evidence of its flows."""
        order = np.argsort(self.labels, kind="stable")
        labels, starts = np.unique(self.labels[order], return_index=True)
        yield from zip(labels.tolist(), np.split(self.evidence[order, measure], starts[1:]))

    @staticmethod
    def join(parts: Sequence["HeldOutScores"], measure_count: int) -> "HeldOutScores":
        if parts:
            columns = zip(*(vars(part).values() for part in parts))
            return HeldOutScores(*map(np.concatenate, columns))
        numbers = np.empty(0, np.int64)
        evidence = np.empty((0, measure_count))
        return HeldOutScores(
            numbers, numbers, numbers, evidence, numbers, np.empty((0, RIVALS_KEPT))
        )


def logit_gaps(logits: Array) -> Array:
    """Return each flow's highest logits less its best, falling; -inf past the last class."""
    gaps = np.full((len(logits), RIVALS_KEPT), -np.inf, np.float32)
    highest = np.sort(logits, axis=1)[:, ::-1][:, :RIVALS_KEPT]
    gaps[:, : highest.shape[1]] = highest - highest[:, :1]
    return gaps
