"""Lets long work report its progress without knowing whether anyone is watching."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar

Advance = Callable[[float], None]
Display = Callable[[str, float | None], AbstractContextManager[Advance]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextlib.contextmanager
def stage(title: str, total: float | None) -> Iterator[Advance]:
    """Yield a function that takes each amount done. Stages inside this one are not shown."""
    show = display.get()
    token = display.set(None)
    try:
        with show(title, total) if show else contextlib.nullcontext(lambda amount: None) as advance:
            yield advance
    finally:
        display.reset(token)
