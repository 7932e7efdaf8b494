"""Scores of flows by heads that had not seen them: all that a calibration rests on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import rows_by_class

RIVALS_KEPT = 32


class Role(IntEnum):
    """What a flow was to the head that scored it."""

    KNOWN = 0
    OTHER_CLASS = 1  # its whole class was left out
    BACKGROUND = 2
    BASE_CLASS = 3  # of a class that the model was trained on, and no longer names
    BACKGROUND_UNAIDED = 4  # the last two again, to a head that had no background at all
    BASE_UNAIDED = 5
    MADE_UP = 6


@dataclass(frozen=True)
class HeldOutScores:
    """One row a flow."""

    roles: Array
    labels: Array  # the class of a flow that has one
    sources: Array  # flows of one source are alike; see `holding_out`
    evidence: Array
    nearest: Array
    best_logits: Array
    gaps: Array  # see `logit_gaps`

    def __len__(self) -> int:
        return len(self.roles)

    def of(self, role: Role) -> "HeldOutScores":
        is_wanted = self.roles == role
        return HeldOutScores(*(values[is_wanted] for values in vars(self).values()))

    def rows_by_label(self) -> Iterator[tuple[int, Array]]:
        return ((label, rows) for label, rows in enumerate(rows_by_class(self.labels)) if len(rows))

    @staticmethod
    def join(parts: Sequence["HeldOutScores"]) -> "HeldOutScores":
        numbers = np.empty(0, np.int64)
        values = np.empty(0, np.float32)
        gaps = np.empty((0, RIVALS_KEPT), np.float32)
        nothing = HeldOutScores(numbers, numbers, numbers, values, numbers, values, gaps)
        columns = zip(*(vars(part).values() for part in (nothing, *parts)))
        return HeldOutScores(*map(np.concatenate, columns))


def logit_gaps(logits: Array) -> Array:
    """Return each flow's highest logits less its best, falling; -inf past the last class."""
    gaps = np.full((len(logits), RIVALS_KEPT), -np.inf, np.float32)
    highest = np.sort(logits, axis=1)[:, ::-1][:, :RIVALS_KEPT]
    gaps[:, : highest.shape[1]] = highest - highest[:, :1]
    return gaps
