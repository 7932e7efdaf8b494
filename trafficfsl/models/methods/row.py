"""A row of the table of methods, and a method that has none."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self


class Method(NamedTuple):
    summary: str
    # Takes the method's module, so that torch is imported only for use. Returns a maker: a
    # `Learner`'s class, or anything else that has `options_type` and makes one from options and
    # settings.
    maker: Callable[[Any], Any]
    module: str = "neural"
    remark: str = ""  # what whoever cites a result of it must know


class UnlistedMethod(str):
    """The name of a method that was handed over as an object.

    No table knows it, so it carries its own maker, and goes wherever a method's name does.
    """

    maker: Any

    def making(self, maker: Any) -> Self:
        self.maker = maker
        return self
