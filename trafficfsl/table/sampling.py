"""Samples each class of a table that may be larger than memory."""

import logging
from collections.abc import Iterable

import numpy as np
import polars as pl

log = logging.getLogger(__name__)
LOT = "__lot"


def sample_classes(
    frames: Iterable[pl.DataFrame], most: int, seed: int, quietly: bool = False
) -> pl.DataFrame:
    """Return at most `most` rows of each label, evenly drawn, in their order."""
    random = np.random.default_rng(seed)
    held: list[pl.DataFrame] = []
    rows_seen = rows_held = rows_kept = 0

    def thinned() -> pl.DataFrame:
        joined = pl.concat(held, how="diagonal_relaxed", rechunk=False)
        if len(joined) <= most or "label" not in joined.columns:
            return joined
        # Flows without payload are of no use, so they must not crowd out those that have some.
        has_payload = pl.col("sizes").list.max().fill_null(0) > 0
        kept = joined.select(
            pl.col(LOT).rank("ordinal").over("label", has_payload) <= most
        ).to_series()
        return joined if kept.all() else joined.filter(kept)

    for frame in frames:
        held.append(frame.with_columns(pl.Series(LOT, random.random(len(frame)))))
        rows_seen += len(frame)
        rows_held += len(frame)
        if rows_held > 2 * max(rows_kept, 10 * most):  # doubling keeps the total work linear
            held = [thinned()]
            rows_held = rows_kept = len(held[0])
    sample = thinned().drop(LOT)
    if len(sample) < rows_seen and not quietly:
        log.info(
            f"Sampled {len(sample):,} of {rows_seen:,} flows: at most {most:,} a class "
            "(see --max-flows)."
        )
    return sample
