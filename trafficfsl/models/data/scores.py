"""What a method says of some flows."""

from typing import NamedTuple

from trafficfsl.kernels import Array


class Scores(NamedTuple):
    # (flows, classes). A softmax of them, at the right sharpness, gives probabilities.
    logits: Array
    # (flows, classes): how much speaks for a class, whatever its rivals. None: the logits say it.
    evidence: Array | None = None
