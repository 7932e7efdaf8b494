"""What became of each input file's frames."""

from typing import Annotated, TypeAlias

import numpy as np

from trafficfsl.extract.layers.steps import OUTCOME_COUNT, Step
from trafficfsl.kernels import Array, Record, kernel

TALLY = np.dtype(
    [
        ("capture", "i8"),  # that the file belongs to
        ("frames", "i8", OUTCOME_COUNT),
        ("link_type", "i8"),  # the last one that is not supported
        ("ether_type", "i8"),  # the unknown one of most frames, if one has most
        ("ether_type_votes", "i8"),
        ("step_back", "i8"),  # the longest in nanoseconds, of those too long for the window
    ]
)
Tallies: TypeAlias = Annotated[Array, TALLY]


@kernel
def count_frame(tally: Record, outcome: int, link_type: int, ether_type: int) -> None:
    tally.frames[outcome] += 1
    if outcome == Step.UNSUPPORTED_LINK_TYPE:
        tally.link_type = link_type
    elif outcome == Step.UNKNOWN_ETHER_TYPE:  # Boyer and Moore's majority vote
        if tally.ether_type_votes == 0:
            tally.ether_type = ether_type
        tally.ether_type_votes += 1 if ether_type == tally.ether_type else -1
