"""Samples each class of a table that may be larger than memory."""

import logging
from collections.abc import Iterable

import numpy as np
import polars as pl

log = logging.getLogger(__name__)
PRIORITY = "__priority"  # a random number; the lowest of a class are kept


def sample_classes(
    frames: Iterable[pl.DataFrame], most: int, seed: int, quietly: bool = False
) -> pl.DataFrame:
    """Return at most `most` rows of each label, evenly drawn, in their order."""
    random = np.random.default_rng(seed)
    held: list[pl.DataFrame] = []
    rows_seen = 0
    thin_at = min(20 * most, most + 1_000_000)
    for frame in frames:
        held.append(frame.with_columns(pl.Series(PRIORITY, random.random(len(frame)))))
        rows_seen += len(frame)
        if sum(map(len, held)) > thin_at:
            held = [_thinned(held, most)]
            thin_at = max(2 * len(held[0]), thin_at)  # doubling keeps the total work linear
    sample = _thinned(held, most).drop(PRIORITY)
    if len(sample) < rows_seen and not quietly:
        log.info(
            f"Sampled {len(sample):,} of {rows_seen:,} flows: at most {most:,} a class "
            "(see --max-flows)."
        )
    return sample


def _thinned(frames: list[pl.DataFrame], most: int) -> pl.DataFrame:
    joined = pl.concat(frames, how="diagonal_relaxed", rechunk=False)
    if "label" not in joined.columns or (joined["label"].unique_counts() <= most).all():
        return joined
    # Flows without payload are of no use, so they must not crowd out those that have some.
    has_payload = pl.col("sizes").list.max().fill_null(0) > 0
    return joined.filter(pl.col(PRIORITY).rank("ordinal").over("label", has_payload) <= most)
