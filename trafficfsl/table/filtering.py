"""Keeps the flows that meet a condition."""

import re
from collections.abc import Sequence
from typing import TypeAlias, TypeGuard

import polars as pl

from trafficfsl.errors import UsageError, suggest
from trafficfsl.table.times import parse_time

Condition: TypeAlias = str | pl.Expr  # a string is SQL
MET = "__is_met"
TRIAL_PARTS = 8
TEXT = r"'(?:[^']|'')*'"
COMPARISON = r"\s*(?:<=|>=|<>|!=|==|=|<|>)\s*"
# In quotes, or a bare number or date, which SQL would take for a subtraction.
MOMENT = (
    rf"(?:(?:TIMESTAMP|DATE)\s*)?(?:{TEXT}|\b\d[\d./-]*)(?:::(?:TIMESTAMPTZ|TIMESTAMP|DATE)\b)?"
)
WHOLE_MOMENT = rf"(?>{MOMENT})(?!\s*::)"


def is_given(where: Condition | None) -> TypeGuard[Condition]:
    """An expression has no truth value, and an empty string is no condition."""
    return isinstance(where, pl.Expr) or bool(where)


def matching(
    frame: pl.DataFrame, where: Condition | None, names: Sequence[str] = ()
) -> pl.DataFrame:
    """`names` are all the columns that there were to choose from, if the frame has fewer."""
    return frame.filter(meets(frame, where, names)) if is_given(where) else frame


def meets(frame: pl.DataFrame, where: Condition, names: Sequence[str] = ()) -> pl.Series:
    """Return whether each flow meets the condition. A null does not."""
    try:
        if isinstance(where, str):
            text, moments = _with_moments_as_columns(where, frame.schema)
            # Without the brackets, Polars takes a stray word at the end for an alias.
            condition = pl.sql_expr(f"({text}\n)")
            flows = frame.with_columns(**moments)
        else:
            condition = where
            flows = frame
        for name in set(condition.meta.root_names()) - set(flows.columns):
            raise UsageError(
                f"The condition names a column {name!r} that is not there. "
                f"{suggest(name, names or frame.columns)} "
                f"Text goes in {'single quotes' if isinstance(where, str) else 'pl.lit'}."
            )
        is_met = _evaluated(condition, flows)
        if _depends_on_other_rows(condition, flows, is_met):
            raise UsageError(
                f"The condition {str(where)!r} depends on other flows, but flows are read a batch "
                "at a time. Filter the frame of `read_flows` instead."
            )
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"The condition {str(where)!r} fails: {cause}") from None
    return is_met


def _evaluated(condition: pl.Expr, flows: pl.DataFrame) -> pl.Series:
    return flows.with_columns(pl.when(condition).then(True).otherwise(False).alias(MET))[MET]


def _depends_on_other_rows(condition: pl.Expr, flows: pl.DataFrame, is_met: pl.Series) -> bool:
    """Polars suspects some conditions wrongly, so those are tried on parts of the flows."""
    if flows.is_empty() or condition.meta.is_row_separable(schema=flows.schema):
        return False
    parts = flows.iter_slices(len(flows) // TRIAL_PARTS + 1)
    return not is_met.equals(pl.concat([_evaluated(condition, part) for part in parts]))


def columns_in(where: Condition | None, names: Sequence[str]) -> set[str]:
    """Return those of `names` that the condition may be about."""
    if isinstance(where, pl.Expr):
        has_selector = where.meta.has_multiple_outputs()
        return {name for name in names if has_selector or name in where.meta.root_names()}
    words = set(re.findall(r"\w+", (where or "").lower()))
    return {name for name in names if words and words.issuperset(re.findall(r"\w+", name.lower()))}


def _with_moments_as_columns(where: str, schema: pl.Schema) -> tuple[str, dict[str, pl.Expr]]:
    """Put a column in the place of each time that a column of times is compared with.

    Polars would refuse a time in quotes, and take a number for the column's own ticks.
    """
    moments: dict[str, pl.Expr] = {}
    for name, kind in schema.items():
        if not isinstance(kind, pl.Datetime):
            continue
        column = rf'(?<![\w"])"?{re.escape(name)}"?(?![\w"])'
        shapes = (
            rf"{column}{COMPARISON}({WHOLE_MOMENT})",
            rf"{column}\s+(?:NOT\s+)?BETWEEN\s+({WHOLE_MOMENT})\s+AND\s+({WHOLE_MOMENT})",
            rf"({WHOLE_MOMENT}){COMPARISON}{column}(?!\s*::)",
            TEXT,  # so that nothing inside other text is taken for a comparison
        )
        spans = [
            match.span(group)
            for match in re.finditer("|".join(shapes), where, re.IGNORECASE)
            for group in range(1, match.re.groups + 1)
            if match[group]
        ]
        for start, end in reversed(spans):
            stand_in = f"__moment_{len(moments)}"
            moments[stand_in] = _moment(where[start:end], kind)
            where = f"{where[:start]} {stand_in} {where[end:]}"
    return where, moments


def _moment(literal: str, kind: pl.Datetime) -> pl.Expr:
    text = literal.split("'")[1] if "'" in literal else literal.partition("::")[0]
    try:
        nanoseconds = parse_time(text.strip(), day_first=None)
    except ValueError as error:
        raise UsageError(f"In the condition, {error}") from None
    return pl.lit(nanoseconds, pl.Int64).cast(pl.Datetime("ns", kind.time_zone)).cast(kind)
