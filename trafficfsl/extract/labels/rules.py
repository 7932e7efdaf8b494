"""Labels flows by the first rule that matches them, or by their own process or domain."""

import collections
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.domains import HOST_NAME_COLUMNS, flow_domains
from trafficfsl.errors import TrafficError
from trafficfsl.extract.labels.conditions import Pattern, PatternIndex, Range, RangeIndex
from trafficfsl.kernels import Array
from trafficfsl.table import columns

ColumnNames: TypeAlias = tuple[str, ...]  # a condition holds if it does in one of them
Condition: TypeAlias = Range | Pattern
NO_RULE = NO_CONDITION = -1


@dataclass(frozen=True)
class Rule:
    line: int
    label: str
    conditions: Mapping[ColumnNames, Condition]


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
