"""A tail gives, for each amount of evidence, the share of some flows that show more."""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array

USUAL_SHARE = 0.02  # of false alarms; tails are compared there
WIDTHS_TO_REACH = np.log(1 / USUAL_SHARE - 1)
# A bound lies so many standard errors below the mean, over the number of sources. Two siblings
# among four classes show little of what unknown traffic is like.
ERRORS_OF_ONE_SOURCE = 16.0


class Logistic(NamedTuple):
    """The tail of a logistic distribution, or of one for each flow."""

    centre: Array | float
    width: Array | float

    def above(self, values: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, (values - self.centre) / self.width)))

    @property
    def reach(self) -> float:
        """The value that the usual share passes."""
        return float(self.centre + WIDTHS_TO_REACH * self.width)

    @staticmethod
    def reaching(reach: float, width: float) -> "Logistic":
        return Logistic(reach - WIDTHS_TO_REACH * width, width)


def lower_bound(tails: Array) -> Array:
    """Return the tail that further sources show at least, given `tails_by_source`.

    Flows of one class or capture are alike, so each such source counts as one observation.
    """
    count = len(tails)
    error = tails.std(axis=0, ddof=1) / np.sqrt(count)
    return np.asarray(tails.mean(axis=0) - ERRORS_OF_ONE_SOURCE / count * error)


def tails_by_source(evidence: Array, sources: Array, grid: Array, blur: float) -> Array:
    """Return (sources, grid). Blurring each flow lets a tail go on past the highest of them."""
    _, numbers, flow_counts = np.unique(sources, return_inverse=True, return_counts=True)
    places = np.interp(evidence, grid, np.arange(len(grid))).round().astype(np.intp)
    counts = np.bincount(numbers * len(grid) + places, minlength=len(flow_counts) * len(grid))
    shares = counts.reshape(-1, len(grid)) / flow_counts[:, None]
    # Unlike `@`, this wakes no threads of a BLAS.
    return np.asarray(np.einsum("sp,pg->sg", shares, Logistic(grid[:, None], blur).above(grid)))
