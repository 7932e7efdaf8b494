"""What a method says of some flows."""

from typing import NamedTuple

from trafficfsl.kernels import Array


class Scores(NamedTuple):
    # (flows, classes). A softmax of them, at the right temperature, gives probabilities.
    logits: Array
    # (flows,): how much speaks for each flow's best class; by default, its logit.
    evidence: Array | None = None
