"""What a method says of some flows."""

from typing import NamedTuple

from trafficfsl.kernels import Array


class Scores(NamedTuple):
    # (flows, classes). A softmax of them, at the right sharpness, gives probabilities.
    logits: Array
    # (flows,): how much speaks for each flow's best class; by default, its logit. With several
    # measures of that, (flows, measures): the calibration takes the one that serves a model best.
    evidence: Array | None = None
    # (flows,): a number for the enrolled flow of that class which gave the evidence, or -1.
    closest: Array | None = None

    @property
    def measures(self) -> Array:
        """Return the evidence as (flows, measures)."""
        evidence = self.logits.max(axis=1) if self.evidence is None else self.evidence
        return evidence[:, None] if evidence.ndim == 1 else evidence
