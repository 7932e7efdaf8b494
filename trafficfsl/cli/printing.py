"""Everything that reaches the terminal. Text from outside is shown, never obeyed."""

import contextlib
import functools
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from trafficfsl import progress
from trafficfsl.errors import WriteError
from trafficfsl.text import cell, plain

if TYPE_CHECKING:
    from trafficfsl.extract.report import Report


class _StandardOutput(io.FileIO):
    """Names itself when a write fails. It then takes what is left, so that it fails only once."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as failure:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if isinstance(failure, BrokenPipeError):
                raise
            raise WriteError(f"Cannot write to standard output: {failure.strerror}.") from None


def prepare_streams() -> None:
    """Treat a closed stream as the null device, and keep a label from failing in a poor locale."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # in this order, each gets its own descriptor back
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), mode, closefd=False))  # noqa: SIM115
    if not sys.stdout.isatty():
        output = io.BufferedWriter(_StandardOutput(sys.stdout.fileno(), "w", closefd=False))
        is_unbuffered = getattr(sys.stdout, "write_through", False)
        sys.stdout = io.TextIOWrapper(output, sys.stdout.encoding, line_buffering=is_unbuffered)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str) -> None:
    """Print a result."""
    print(plain(text))


def note(text: str) -> None:
    """Print a remark about the work."""
    print(plain(text), file=sys.stderr)


def error(text: str) -> None:
    for line in text.split("\n"):
        note(f"Error: {line}")


def close_with(report: "Report") -> None:
    """Say what went wrong with any capture, and exit with 1 if one failed."""
    for warning in report.all_warnings():
        note(f"Warning: {warning}")
    for failure in report.failures.values():
        error(failure)
    if report.failures:
        raise SystemExit(1)


def count(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> None:
    """Print a table of results. Off a terminal, no cell is wrapped or cut."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    shown = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        is_number = any(isinstance(row[index], int | float) for row in rows)
        shown.add_column(
            Text(plain(name)), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        shown.add_row(*(Text(cell(value)) for value in row))
    if title:
        say(title)
    Console(width=None if sys.stdout.isatty() else 10_000).print(shown)
    print()


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextlib.contextmanager
def show_messages() -> Iterator[None]:
    """Send the library's remarks, warnings and progress to standard error."""
    log = logging.getLogger("trafficfsl")
    handler = _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    token = progress.display.set(_bar if sys.stderr.isatty() else None)
    try:
        with warnings.catch_warnings():
            once = functools.cache(note)  # a classifier may warn in each of a thousand episodes
            warnings.showwarning = lambda message, *rest, **more: once(f"Warning: {message}")
            yield
    finally:
        progress.display.reset(token)
        log.removeHandler(handler)


@contextlib.contextmanager
def _bar(title: str, total: float | None) -> Iterator[Callable[[float], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        task = bars.add_task(escape(plain(title)), total=total)
        yield lambda amount: bars.advance(task, amount)
