"""Reads sources for training, which needs its flows all at once."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.inputs import as_list
from trafficfsl.extract.labels import OWN_SCHEMES
from trafficfsl.sources.parts import InMemory, Selection
from trafficfsl.sources.source import Source
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import matching
from trafficfsl.table.reading import frames_of, settings_in, table_files
from trafficfsl.table.sampling import sample_classes
from trafficfsl.table.settings import Settings

BACKGROUND_FLOWS_READ = 100_000  # a model picks its own from these
BACKGROUND_LABEL = "\0background"  # while both kinds are sampled from one stream
ROW = "\0row"


class TrainingFlows(NamedTuple):
    labelled: pl.DataFrame | None
    background: pl.DataFrame | None


@dataclass(frozen=True)
class TrainingInputs:
    """All that `fit` and `enroll` are told of where their flows are."""

    inputs: Any
    where: str | None = None
    label: str | None = None
    labels: PathLike | None = None
    background: Any = None
    background_where: str | None = None  # of `inputs`, whatever `where` says of those flows

    def read(
        self, extraction: dict[str, Any], columns: Collection[str], most_a_class: int, seed: int
    ) -> TrainingFlows:
        labelled = None
        backgrounds = []
        # Both are planned first, so that a slip in either is told before the long work.
        others = None if self.background is None else Source(self.background, **extraction)
        if self.inputs is not None:
            source = Source(self.inputs, self.label, self.labels, **extraction)
            labelled = _gathered(source, self._batches(source, columns), most_a_class, seed)
            _check_own_labels(labelled, self.labels)
        if labelled is not None and self.background_where:
            is_background = pl.col("label").eq_missing(BACKGROUND_LABEL)
            backgrounds.append(labelled.filter(is_background))
            labelled = labelled.filter(~is_background)
        if others is not None:
            batches = (_named(f, BACKGROUND_LABEL) for f in others.read(columns).telling())
            backgrounds.append(sample_classes(batches, BACKGROUND_FLOWS_READ, seed, quietly=True))
        background = pl.concat(backgrounds, how="diagonal_relaxed") if backgrounds else None
        return TrainingFlows(labelled, background)

    def _batches(self, source: Source, columns: Collection[str]) -> Iterator[pl.DataFrame]:
        if not self.background_where:
            yield from (_named(f, self.label) for f in source.read(columns, self.where).telling())
            return
        for frame in source.read().telling():
            numbered = frame.with_row_index(ROW)
            background = matching(numbered, self.background_where, frame.columns)
            rest = numbered.filter(~pl.col(ROW).is_in(background[ROW].implode())).drop(ROW)
            yield _named(Selection(columns, self.where).of(rest), self.label)
            yield _named(Selection(columns).of(background), BACKGROUND_LABEL)


def _check_own_labels(flows: pl.DataFrame, labels: PathLike | None) -> None:
    if labels in OWN_SCHEMES and len(flows) and not flows["label"].count():
        raise TrafficError(f"No flow has a {labels}. {OWN_SCHEMES[str(labels)]}")


def _gathered(
    source: Source, batches: Iterable[pl.DataFrame], most_a_class: int, seed: int
) -> pl.DataFrame:
    """Join a source's batches. What is not in memory yet is sampled, so that it will fit."""
    if all(isinstance(part, InMemory) for part in source.parts):
        return pl.concat(batches, how="diagonal_relaxed")
    return sample_classes(batches, most_a_class, seed)


def settings_like_tables(inputs: Any) -> Settings:
    """Return those of the first table or frame of `inputs`, by which to extract its captures."""
    for item in as_list(inputs):
        if isinstance(item, pl.DataFrame) and "settings" in item.columns:
            found = settings_in(item.head(1))
        elif isinstance(item, str | os.PathLike) and (files := table_files(item)):
            found = settings_in(next(frames_of(files, ["settings"])))
        else:
            continue
        if found:
            return found[0]
    return Settings()


def extraction_like_tables(inputs: Any) -> dict[str, Any]:
    return settings_like_tables(inputs).extraction_options()


def _named(frame: pl.DataFrame, label: str | None) -> pl.DataFrame:
    return frame if label is None else frame.with_columns(label=pl.lit(label))
