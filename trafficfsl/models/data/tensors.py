"""Checks tensors from a file, since compiled code checks no bounds."""

from typing import Any

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Tensors

LARGEST_VALUE = 1e9


def checked_tensor(
    tensors: Tensors,
    name: str,
    kind: Any,
    lengths: tuple[int, ...] | None = None,
    least: float = 0,
    most: float = LARGEST_VALUE,
) -> Array:
    """Return a flat tensor of that type, of one of the `lengths`, or raise `ValueError`."""
    if name not in tensors:
        raise ValueError(f"{name} is missing")
    values = tensors[name]
    if values.dtype != kind or values.ndim != 1 or (lengths and len(values) not in lengths):
        raise ValueError(f"{name} has the wrong shape or type")
    # NaN fails both comparisons.
    if len(values) and not (least <= values.min() and values.max() <= most):
        raise ValueError(f"{name} is out of range")
    return np.asarray(values)
