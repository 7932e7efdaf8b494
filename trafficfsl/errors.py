"""The errors and warnings that a user can cause."""

import difflib
from collections.abc import Iterable


class TrafficError(Exception):
    """Something is wrong with the input. The message names the cause and the way out."""


class UsageError(TrafficError, ValueError):
    """The call itself is wrong: an unknown name, or a value out of range."""


class WriteError(TrafficError, OSError):
    """An output or a temporary file could not be written."""


class TrafficWarning(UserWarning):
    """The result is usable, but something in the input deserves a look."""


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest of `choices`, or lists them."""
    names = sorted(choices)
    if close := difflib.get_close_matches(wrong.lower(), names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {list_some(names, 40)}."


def list_some(names: Iterable[str], most: int = 8) -> str:
    """Join names with commas, and count those past the first `most`."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
