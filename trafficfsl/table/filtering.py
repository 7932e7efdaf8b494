"""Keeps the flows that meet an SQL condition."""

import re
from collections.abc import Sequence

import polars as pl

from trafficfsl.errors import UsageError, suggest
from trafficfsl.table.times import parse_time

TEXT = r"'(?:[^']|'')*'"
COMPARISON = r"\s*(?:<=|>=|<>|!=|==|=|<|>)\s*"
# In quotes, or a bare number or date, which SQL would take for a subtraction.
MOMENT = (
    rf"(?:(?:TIMESTAMP|DATE)\s*)?(?:{TEXT}|\b\d[\d./-]*)(?:::(?:TIMESTAMPTZ|TIMESTAMP|DATE)\b)?"
)
WHOLE_MOMENT = rf"(?>{MOMENT})(?!\s*::)"


def matching(frame: pl.DataFrame, where: str | None, names: Sequence[str] = ()) -> pl.DataFrame:
    """`names` are all the columns that there were to choose from, if the frame has fewer."""
    if not where:
        return frame
    try:
        text, moments = _with_moments_as_columns(where, frame.schema)
        # Without the brackets, Polars takes a stray word at the end for an alias.
        condition = pl.sql_expr(f"({text}\n)")
        flows = frame.with_columns(**moments)
        for name in set(condition.meta.root_names()) - set(flows.columns):
            raise UsageError(
                f"The condition names a column {name!r} that is not there. "
                f"{suggest(name, names or frame.columns)} Text goes in single quotes."
            )
        return flows.filter(condition).drop(list(moments))
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"The condition {where!r} fails: {str(error).splitlines()[0]}") from None


def columns_in(where: str | None, names: Sequence[str]) -> set[str]:
    """Return those of `names` that the condition may be about."""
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
