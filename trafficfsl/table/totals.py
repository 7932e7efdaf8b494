"""Totals by key that are added up a batch at a time."""

from collections.abc import Sequence

import polars as pl

LEAST_ROWS_TO_MERGE = 200_000
MOST_PIECES = 256


class Totals:
    """`aggregations` keep their columns' names, and give the same when applied twice."""

    def __init__(self, keys: Sequence[str], *aggregations: pl.Expr) -> None:
        self._keys = keys
        self._aggregations = aggregations
        self._pieces: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> None:
        self._pieces.append(self._summed(rows))
        # Merging only when the rows have doubled keeps the work linear.
        enough = max(2 * len(self._pieces[0]), LEAST_ROWS_TO_MERGE)
        if sum(map(len, self._pieces)) > enough or len(self._pieces) > MOST_PIECES:
            self.whole()

    def whole(self) -> pl.DataFrame:
        if len(self._pieces) > 1:
            self._pieces = [self._summed(pl.concat(self._pieces))]
        return self._pieces[0]

    def keep(self, condition: pl.Expr) -> None:
        self._pieces = [self.whole().filter(condition)]

    def _summed(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.group_by(self._keys).agg(*self._aggregations)
