"""What kernels are written with: their marks, parameter types and integer casts.

Marking a function leaves it plain Python, until something compiles it. An entry's annotations are
the signature that it is compiled for. The casts mean the same in machine code and in Python.
"""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Record: TypeAlias = Any  # one element of a structured array, passed by reference

Bytes: TypeAlias = Annotated[Array, np.dtype(np.uint8)]
Int8s: TypeAlias = Annotated[Array, np.dtype(np.int8)]
Int32s: TypeAlias = Annotated[Array, np.dtype(np.int32)]
Int64s: TypeAlias = Annotated[Array, np.dtype(np.int64)]
Floats: TypeAlias = Annotated[Array, np.dtype(np.float32)]

Kernel: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Kernel)

KERNELS: set[Kernel] = set()
ENTRIES: list[Kernel] = []
OUTLINED: set[Kernel] = set()


def kernel(function: Function) -> Function:
    """Mark a function that only other kernels call."""
    KERNELS.add(function)
    return function


def outlined_kernel(function: Function) -> Function:
    """Mark a kernel that is called, not copied into its callers: it is long, or seldom needed."""
    OUTLINED.add(function)
    return kernel(function)


def parameter_types(function: Kernel) -> list[Any]:
    return [kind for name, kind in function.__annotations__.items() if name != "return"]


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
