"""Reads a source for training, which needs its flows all at once."""

import os
from collections.abc import Collection
from typing import Any

import polars as pl

from trafficfsl.sources.parts import InMemory
from trafficfsl.sources.source import Source, as_list
from trafficfsl.table.reading import frames_of, settings_in, table_files
from trafficfsl.table.sampling import sample_classes
from trafficfsl.table.settings import Settings


def training_flows(
    source: Source, columns: Collection[str], where: str | None, most_a_class: int, seed: int
) -> pl.DataFrame:
    """Read the needed columns. What is not in memory yet is sampled, so that it will fit."""
    frames = source.read(columns, where).telling()
    if all(isinstance(part, InMemory) for part in source.parts):
        return pl.concat(frames, how="diagonal_relaxed")
    return sample_classes(frames, most_a_class, seed)


def extraction_like_tables(inputs: Any) -> dict[str, Any]:
    """Return the options that extract any captures among `inputs` as their tables were."""
    paths = [item for item in as_list(inputs) if isinstance(item, str | os.PathLike)]
    files = [file for item in paths for file in table_files(item)]
    found = settings_in(next(frames_of(files, ["settings"]))) if files and len(paths) > 1 else []
    return (found[0] if found else Settings()).extraction_options()
