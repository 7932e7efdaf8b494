"""Polars expressions over a frame of flows that may lack any column. Times are microseconds."""

import polars as pl

MICROSECONDS = 1_000_000
TIME = pl.Datetime("us", "UTC")


def column_or_null(
    frame: pl.DataFrame, name: str, kind: pl.DataType | type[pl.DataType]
) -> pl.Expr:
    return pl.col(name).cast(kind) if name in frame.columns else pl.lit(None, kind).alias(name)


def start_of(frame: pl.DataFrame) -> pl.Expr:
    return column_or_null(frame, "start_time", TIME).dt.epoch("us")


def seconds_of(frame: pl.DataFrame) -> pl.Expr:
    return column_or_null(frame, "duration", pl.Float64).fill_nan(0).fill_null(0)


def as_time(name: str) -> pl.Expr:
    return pl.col(name).cast(TIME)
