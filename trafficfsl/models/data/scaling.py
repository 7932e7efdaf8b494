"""Brings the views' counts, bytes and seconds to one scale."""

import numpy as np

from trafficfsl.features.catalogue import CATALOGUE
from trafficfsl.kernels import Array

CLIPPED_AT = 6.0  # standard deviations
_UNITS = [[feature.unit for feature in view for _ in feature.names] for view in CATALOGUE.values()]
_PER_UNIT = np.where(np.array(_UNITS) == "s", 1000, 1).astype(np.float32)
FEATURE_COUNT = _PER_UNIT.size


def compressed(views: Array) -> Array:
    """Take the signed logarithm of views (flows, 4, 32), with times in milliseconds."""
    return np.asarray(np.copysign(np.log1p(np.abs(views) * _PER_UNIT), views))


def standardiser(values: Array, axis: int | tuple[int, ...] = 0) -> tuple[Array, Array]:
    """Return the mean and 1 / deviation. What never varied in training is ignored from then on."""
    mean = values.mean(axis, np.float64)
    deviation = values.std(axis, np.float64)
    factor = (deviation > 1e-6) / np.maximum(deviation, 1e-3)
    return mean.astype(np.float32), factor.astype(np.float32)
