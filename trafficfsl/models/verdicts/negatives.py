"""The evidence of held-out flows that were of none of a head's classes."""

from dataclasses import dataclass

import numpy as np

from trafficfsl.kernels import Array

LEAST_NEGATIVES = 5  # fewer show nothing
TAIL_SHARE = 0.1  # of the negatives, whose spread extends a curve past the highest of them
LEAST_IN_TAIL = 4
MOST_IN_TAIL = 50


@dataclass(frozen=True)
class Negatives:
    evidence: Array
    sources: Array  # the class or capture of each flow; flows of one source are alike
    flows_a_source: float  # at most so many independent flows is a source worth
    # Chosen to stand for the unknown, so that even a few sources are a fair sample.
    are_chosen: bool = False
    likeness: float = 1.0  # from 0 to 1: how far they are of the enrolled traffic's kind

    @property
    def is_background(self) -> bool:
        return self.are_chosen and self.likeness > 0

    @property
    def source_count(self) -> int:
        return len(np.unique(self.sources))

    @property
    def worth(self) -> float:
        """Return the number of independent flows that would tell as much."""
        return 1 / (1 / len(self.evidence) + 1 / (self.flows_a_source * self.source_count))

    def passed_by(self, shares: Array) -> Array:
        """Return the evidence that these shares of further such flows would pass.

        Past the highest that was seen, the tail is taken to be exponential.
        """
        falling = np.sort(self.evidence)[::-1]
        count = len(falling)
        in_tail = int(np.clip(TAIL_SHARE * count, LEAST_IN_TAIL, MOST_IN_TAIL))
        spread = np.mean(falling[:in_tail] - falling[in_tail])
        ranks = shares * (count + 1)
        beyond_highest = -spread * np.log(ranks.clip(max=1))
        return np.asarray(np.interp(ranks, np.arange(count) + 1, falling) + beyond_highest)

    def medians(self) -> Array:
        """Return for each flow the median evidence of its source."""
        _, numbers, counts = np.unique(self.sources, return_inverse=True, return_counts=True)
        ordered = self.evidence[np.lexsort((self.evidence, numbers))]
        return np.asarray(ordered[np.cumsum(counts) - (counts + 1) // 2][numbers])
