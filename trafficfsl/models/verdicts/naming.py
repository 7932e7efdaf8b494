"""The four columns of a verdict, for rows that have a `nearest` class number and a `chance`."""

from dataclasses import dataclass

import polars as pl

LEAST_CHANCE = 1e-30


@dataclass(frozen=True)
class Naming:
    classes: list[str]
    false_alarms: float

    @property
    def is_named(self) -> pl.Expr:
        return pl.col("chance") <= self.false_alarms

    @property
    def columns(self) -> list[pl.Expr]:
        nearest = pl.lit(pl.Series(self.classes, dtype=pl.String)).gather(pl.col("nearest"))
        has_rivals = pl.lit(len(self.classes) > 1)
        novelty = (pl.col("chance").clip(LEAST_CHANCE) / self.false_alarms).log10()
        return [
            pl.when(self.is_named).then(nearest).alias("prediction"),
            nearest.alias("nearest"),
            pl.when(has_rivals).then("confidence").cast(pl.Float32).alias("confidence"),
            novelty.cast(pl.Float32).alias("novelty"),
        ]
