"""A row of the table of methods."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Method(NamedTuple):
    summary: str
    # Takes the method's module, so that torch is imported only for use. Returns a `Learner`'s
    # class, or anything else that has `options_type` and makes one from options and settings.
    maker: Callable[[Any], Any]
    module: str = "neural"
