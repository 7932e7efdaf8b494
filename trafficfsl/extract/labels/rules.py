"""Labels flows by the first rule that matches them, or by their own process or domain.

An index holds one batch's values and many rules' conditions, so that the work grows with the
rules and the rows, and not with their product.
"""

import collections
import fnmatch
import functools
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.domains import HOST_NAME_COLUMNS, flow_domains
from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.table import columns

WILDCARDS = re.compile(r"[*?]")
ADDRESS_KEY = np.dtype("S17")
NO_NUMBER = np.iinfo(np.int64).min  # below every range
NO_ROWS = np.empty(0, np.intp)

ColumnNames: TypeAlias = tuple[str, ...]  # a condition holds if it does in one of them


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


Criterion: TypeAlias = Range | Pattern
NO_RULE = NO_CONDITION = -1


@dataclass(frozen=True)
class Rule:
    line: int
    label: str
    conditions: Mapping[ColumnNames, Criterion]


class _Asked(NamedTuple):
    """What all the rules ask of the same columns."""

    conditions: list[Any]  # each once
    numbers: Array  # for each rule, the position of its condition, or NO_CONDITION


class _Search:
    """Finds the rows of one frame that meet a rule's condition on some columns."""

    def __init__(self, asked: _Asked, names: ColumnNames, frame: pl.DataFrame) -> None:
        kind = RangeIndex if isinstance(asked.conditions[0], Range) else PatternIndex
        self._indexes = [kind(asked.conditions, frame[name]) for name in names]
        self._numbers = asked.numbers
        counts = np.sum([index.counts for index in self._indexes], axis=0)
        self.counts = np.where(asked.numbers == NO_CONDITION, np.inf, counts[asked.numbers])

    def rows(self, rule: int) -> Array:
        return np.concatenate([index.positions(self._numbers[rule]) for index in self._indexes])

    def narrowed(self, rule: int, rows: Array) -> Array:
        if (number := self._numbers[rule]) == NO_CONDITION:
            return rows
        return np.asarray(rows[np.any([index.holds(number, rows) for index in self._indexes], 0)])


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...] = ()
    groupings: tuple[str, ...] = ()  # the runs of `discover` whose groups they number

    @property
    def columns(self) -> list[str]:
        """The columns that the rules read."""
        return sorted({name for names in self._asked for name in names})

    def label_frame(
        self, frame: pl.DataFrame, matches: collections.Counter[int] | None = None
    ) -> pl.DataFrame:
        """Replace `label`, with null where no rule matches. `matches` counts flows by line."""
        return frame.with_columns(label=pl.Series(self._labels(frame, matches), dtype=pl.String))

    def label_batch(
        self, batch: pa.RecordBatch, matches: collections.Counter[int] | None = None
    ) -> pa.RecordBatch:
        """Like `label_frame`, for rows on their way into a table."""
        wanted = {"label", *self.columns}  # one column at least, which tells the length
        read = batch.select([name for name in batch.schema.names if name in wanted])
        labels = self._labels(cast(pl.DataFrame, pl.from_arrow(read)), matches)
        return batch.set_column(batch.schema.get_field_index("label"), "label", labels)

    @functools.cached_property
    def _asked(self) -> dict[ColumnNames, _Asked]:
        asked = {}
        for names in {names for rule in self.rules for names in rule.conditions}:
            conditions = [rule.conditions.get(names) for rule in self.rules]
            distinct = [condition for condition in dict.fromkeys(conditions) if condition]
            positions = {condition: number for number, condition in enumerate(distinct)}
            numbers = [positions[each] if each else NO_CONDITION for each in conditions]
            asked[names] = _Asked(distinct, np.array(numbers))
        return asked

    def _labels(self, frame: pl.DataFrame, matches: collections.Counter[int] | None) -> pa.Array:
        chosen = self._first_matches(frame)
        if matches is not None:
            numbers, counts = np.unique(chosen[chosen != NO_RULE], return_counts=True)
            matches.update({self.rules[n].line: int(count) for n, count in zip(numbers, counts)})
        labels = columns.strings([None, *(rule.label for rule in self.rules)])
        return columns.choices(labels, chosen - NO_RULE)

    def _first_matches(self, frame: pl.DataFrame) -> Array:
        """Return the position of each row's rule, or NO_RULE."""
        self._check_columns(frame)
        searches = [_Search(asked, names, frame) for names, asked in self._asked.items()]
        chosen = np.full(len(frame), NO_RULE, np.int32)
        # Each rule starts from its condition that the fewest rows meet; the last line is "none".
        counts = np.array([*(s.counts for s in searches), np.full(len(self.rules), len(frame))])
        narrowest = counts.argmin(axis=0)
        for rule in np.flatnonzero(counts.min(axis=0)).tolist():
            start = searches[narrowest[rule]] if narrowest[rule] < len(searches) else None
            rows = start.rows(rule) if start else np.arange(len(frame))
            rows = rows[chosen[rows] == NO_RULE]
            for search in searches:
                if search is not start:
                    rows = search.narrowed(rule, rows)
            chosen[rows] = rule
        return chosen

    def _check_columns(self, frame: pl.DataFrame) -> None:
        if missing := [name for name in self.columns if name not in frame.columns]:
            advice = (
                "Give the table that `discover` wrote with them."
                if "group" in missing
                else "Keep that column in the flows, or take it out of the rules."
            )
            raise TrafficError(
                f"The rules ask for {missing[0]!r}, which these flows lack. {advice}"
            )
        if "group" in self.columns and frame["group"].dtype.is_numeric():
            for rule in self.rules:
                group = rule.conditions.get(("group",))
                if isinstance(group, Pattern) and not re.fullmatch(r"[\d*?]+", group.text):
                    raise TrafficError(
                        f"The rule on line {rule.line} has {group.text!r} for its group, but these "
                        "groups are numbers. Type the group's number in that cell again."
                    )
        if self.groupings and "grouping" in frame.columns:
            is_own = frame["grouping"].cast(pl.String).is_in(self.groupings)
            if not is_own.all():
                raise TrafficError(
                    "These rules number the groups of another run of `discover`. Give the table "
                    "that it wrote with them, or label the groups of this one."
                )


@dataclass(frozen=True)
class OwnLabels(Rules):
    """The one rule that a flow's label is its `process`, or its `domain`."""

    scheme: str = "process"

    @property
    def columns(self) -> list[str]:
        return ["process"] if self.scheme == "process" else [*HOST_NAME_COLUMNS]

    def _labels(self, frame: pl.DataFrame, matches: collections.Counter[int] | None) -> pa.Array:
        if not {*self.columns} & {*frame.columns}:
            raise TrafficError(
                f"To label flows by {self.scheme}, keep their column {self.columns[0]!r}."
            )
        labels = frame["process"] if self.scheme == "process" else flow_domains(frame)
        return labels.cast(pl.String).rechunk().to_arrow().cast(pa.string())
