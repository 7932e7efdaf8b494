"""What a rule can ask of a column, and indexes that find the rows which meet it.

An index holds one batch's values and many rules' conditions, so that the work grows with the
rules and the rows, and not with their product.
"""

import collections
import fnmatch
import functools
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from trafficfsl.kernels import Array

WILDCARDS = re.compile(r"[*?]")
ADDRESS_KEY = np.dtype("S17")
NO_NUMBER = np.iinfo(np.int64).min  # below every range
NO_ROWS = np.empty(0, np.intp)


@dataclass(frozen=True)
class Range:
    """Numbers, nanoseconds or address keys, with both ends included."""

    low: Any
    high: Any


@dataclass(frozen=True)
class Pattern:
    """Text with the wildcards * and ?."""

    text: str
    ignores_case: bool = False
    is_path: bool = False  # whose last parts are enough

    @functools.cached_property
    def _anchored(self) -> str:
        """The pattern for a value that `normalised` has put a slash before."""
        text = self.text.lower() if self.ignores_case else self.text
        return f"*/{text}" if self.is_path else f"/{text}"

    @functools.cached_property
    def _expression(self) -> re.Pattern[str]:
        return re.compile(fnmatch.translate(self._anchored.replace("[", "[[]")))

    def normalised(self, values: pl.Series) -> pl.Series:
        return "/" + (values.str.to_lowercase() if self.ignores_case else values)

    def fragments(self) -> list[str]:
        """Return the runs of plain text, each of which a matching value holds."""
        return [fragment for fragment in WILDCARDS.split(self._anchored) if fragment]

    def matches(self, value: str) -> bool:
        if WILDCARDS.search(self.text):
            return bool(self._expression.match(value))
        plain = self._anchored.removeprefix("*")  # spares compiling thousands of expressions
        return value.endswith(plain) if self.is_path else value == plain


def address_key(text: str) -> bytes:
    """Return bytes that sort as addresses do, or none for what is no address."""
    version, family = (6, socket.AF_INET6) if ":" in text else (4, socket.AF_INET)
    try:
        return version.to_bytes() + socket.inet_pton(family, text)
    except (OSError, ValueError):
        return b""


class RangeIndex:
    """Values are sorted, which makes each range a slice of them."""

    def __init__(self, ranges: Sequence[Range], values: pl.Series) -> None:
        self._keys = _address_keys(values) if isinstance(ranges[0].low, bytes) else _numbers(values)
        self._lows = np.array([each.low for each in ranges], self._keys.dtype)
        self._highs = np.array([each.high for each in ranges], self._keys.dtype)
        self._order = np.argsort(self._keys)
        ordered = self._keys[self._order]
        self._starts = np.searchsorted(ordered, self._lows, "left")
        self.counts = np.searchsorted(ordered, self._highs, "right") - self._starts

    def positions(self, number: int) -> Array:
        """Return where the values are that meet the condition of this number."""
        start = self._starts[number]
        return self._order[start : start + self.counts[number]]

    def holds(self, number: int, positions: Array) -> Array:
        keys = self._keys[positions]
        return np.asarray((self._lows[number] <= keys) & (keys <= self._highs[number]))


def _numbers(values: pl.Series) -> Array:
    numbers = values.dt.epoch("ns") if values.dtype.is_temporal() else values
    return numbers.cast(pl.Int64, strict=False).fill_null(NO_NUMBER).to_numpy()


def _address_keys(values: pl.Series) -> Array:
    distinct, codes = _encoded(values)
    keys = np.array([b"", *map(address_key, distinct.to_list())], ADDRESS_KEY)
    return np.asarray(keys[codes + 1])


def _encoded(values: pl.Series) -> tuple[pl.Series, Array]:
    """Return the distinct texts, and each value's position among them, which is -1 for null."""
    if values.dtype.is_float():  # as pandas holds whole numbers among which one is missing
        values = values.cast(pl.Int64, strict=False)
    texts = values.cast(pl.String)
    distinct = texts.drop_nulls().unique()
    codes = texts.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(-1)
    return distinct, codes.to_numpy()


class PatternIndex:
    """A pattern is tried only on the values that hold the rarest of its fragments."""

    def __init__(self, patterns: Sequence[Pattern], values: pl.Series) -> None:
        distinct, self._codes = _encoded(values)
        self._order = np.argsort(self._codes)
        self._starts = np.searchsorted(self._codes[self._order], np.arange(len(distinct) + 1))
        self._matching = _matching_codes(patterns, patterns[0].normalised(distinct))
        sizes = np.diff(self._starts).tolist()
        self.counts = np.array([sum(sizes[code] for code in codes) for codes in self._matching])

    def positions(self, number: int) -> Array:
        starts = self._starts
        runs = (self._order[starts[code] : starts[code + 1]] for code in self._matching[number])
        return np.concatenate([NO_ROWS, *runs])

    def holds(self, number: int, positions: Array) -> Array:
        return np.isin(self._codes[positions], self._matching[number])


def _matching_codes(patterns: Sequence[Pattern], values: pl.Series) -> list[list[int]]:
    """Return, for each pattern, the positions of the values that it matches."""
    by_fragment = _by_rarest_fragment(tuple(patterns))
    found = values.str.extract_many(list(by_fragment), overlapping=True)
    matching: list[list[int]] = [[] for _ in patterns]
    for code, (value, fragments) in enumerate(zip(values.to_list(), found.to_list())):
        for fragment in set(fragments):
            for number in by_fragment[fragment]:
                if patterns[number].matches(value):
                    matching[number].append(code)
    return matching


@functools.lru_cache(maxsize=16)  # each batch asks for the same
def _by_rarest_fragment(patterns: tuple[Pattern, ...]) -> dict[str, list[int]]:
    uses = collections.Counter(fragment for each in patterns for fragment in each.fragments())
    by_fragment = collections.defaultdict(list)
    for number, pattern in enumerate(patterns):
        rarest = min(pattern.fragments(), key=lambda fragment: (uses[fragment], -len(fragment)))
        by_fragment[rarest].append(number)
    return by_fragment
