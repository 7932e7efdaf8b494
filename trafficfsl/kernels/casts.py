"""Integer casts that mean the same in machine code and in Python."""

from typing import Any

import numpy as np

from trafficfsl.kernels.marking import kernel


@kernel
def widen(value: Any) -> int:
    """Return any integer as a signed one of 64 bits.

    Numba compiles a kernel anew for each width of its arguments, and gives a variable that is
    assigned both signed and unsigned values the type float.
    """
    return np.int64(value)  # type: ignore[return-value]


@kernel
def unsigned(value: Any) -> Any:
    """Return an integer's 64 bits without a sign, for hashing."""
    return np.uint64(np.int64(value))
