"""The list of kernels. Marking a function leaves it plain Python, until something compiles it."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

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
