"""What a method says of some flows."""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array


class Best(NamedTuple):
    """Each flow's best class, with its logit and the evidence for it."""

    nearest: Array
    logits: Array
    evidence: Array


class Scores(NamedTuple):
    # (flows, classes). A softmax of them, at the right sharpness, gives probabilities.
    logits: Array
    # (flows,): how much speaks for each flow's best class; by default, its logit.
    evidence: Array | None = None
    # (flows,): a number for the enrolled flow of that class which gave the evidence, or -1.
    closest: Array | None = None

    @property
    def best(self) -> Best:
        nearest = self.logits.argmax(axis=1)
        logits = self.logits[np.arange(len(nearest)), nearest]
        return Best(nearest, logits, logits if self.evidence is None else self.evidence)
