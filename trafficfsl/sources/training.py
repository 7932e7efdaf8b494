"""Reads sources for training, which needs its flows all at once."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from trafficfsl import network
from trafficfsl.arguments import as_list
from trafficfsl.domains import HOST_NAME_COLUMNS, flow_domains
from trafficfsl.errors import TrafficError, TrafficWarning, UsageError
from trafficfsl.extract.labels import OWN_SCHEMES
from trafficfsl.sources.source import InMemory, Selection, Source
from trafficfsl.storage import PathLike
from trafficfsl.table.expressions import column_or_null
from trafficfsl.table.filtering import Condition, is_given, matching, meets
from trafficfsl.table.parquet import BATCH_ROWS
from trafficfsl.table.reading import frames_of, settings_in, table_files
from trafficfsl.table.sampling import sample_classes
from trafficfsl.table.settings import Settings

MOST_BACKGROUND_FLOWS = 1_000_000


class TrainingFlows(NamedTuple):
    labelled: pl.DataFrame | None
    background: pl.DataFrame | None


@dataclass(frozen=True)
class TrainingInputs:
    """All that `fit` and `enroll` are told of where their flows are."""

    inputs: Any
    where: Condition | None = None
    label: str | None = None
    labels: PathLike | None = None
    background: Any = None
    background_where: Condition | None = None  # of `inputs`, whatever `where` says of those flows
    background_except: Condition | None = None

    def read(
        self, extraction: dict[str, Any], columns: Collection[str], most_a_class: int, seed: int
    ) -> TrainingFlows:
        """Without `inputs`, the conditions are on the background."""
        labelled = None
        backgrounds: list[pl.DataFrame] = []
        splits_inputs = is_given(self.background_where)
        if is_given(self.background_except) and self.background is None and not splits_inputs:
            raise UsageError("--background-except needs a background to leave flows out of.")
        if self.inputs is None and (self.label is not None or self.labels is not None):
            raise UsageError("A background has no labels. Name the flows to label as well.")
        # Both are planned first, so that a slip in either is told before the long work.
        others = None if self.background is None else Source(self.background, **extraction)
        if self.inputs is not None:
            source = Source(self.inputs, self.label, self.labels, **extraction)
            batches = self._batches(source, columns, backgrounds)
            labelled = _gathered(source, batches, most_a_class, seed)
            _check_own_labels(labelled, self.labels)
            if splits_inputs and not labelled["label"].count():
                labelled = None
        if others is None and not backgrounds:
            return TrainingFlows(labelled, None)
        conditions = (self.where, self.background_where) if self.inputs is None else ()
        reads_all = any(map(is_given, (*conditions, self.background_except)))
        wanted = None if reads_all else _background_columns(columns)
        frames = others.read(wanted).telling() if others else ()
        given = (self._of_background(frame, columns, *conditions) for frame in frames)
        return TrainingFlows(labelled, _gathered_background(chain(backgrounds, given), seed))

    @property
    def is_labelled_by_domain(self) -> bool:
        """Now, or when the first table was extracted."""
        if self.label is not None or self.labels is not None or self.inputs is None:
            return self.labels == "domain"
        for rows in _first_rows(self.inputs, ["label", *HOST_NAME_COLUMNS]):
            if "label" in rows.columns and len(labelled := rows.drop_nulls("label")):
                domains = flow_domains(labelled)
                return labelled.schema["label"] == pl.String and labelled["label"].equals(domains)
        return False

    def _of_background(
        self, frame: pl.DataFrame, columns: Collection[str], *conditions: Condition | None
    ) -> pl.DataFrame:
        for condition in conditions:
            frame = matching(frame, condition)
        if is_given(self.background_except):
            frame = frame.filter(~meets(frame, self.background_except))
        return Selection(_background_columns(columns)).of(frame)

    def _batches(
        self, source: Source, columns: Collection[str], backgrounds: list[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """Yield the flows to enrol, and add those of `background_where` to `backgrounds`."""
        if not is_given(self.background_where):
            yield from (_named(f, self.label) for f in source.read(columns, self.where).telling())
            return
        for batch in source.read().telling():
            frame = batch.with_columns(column_or_null(batch, "label", pl.String))
            is_background = meets(frame, self.background_where)
            backgrounds.append(self._of_background(frame.filter(is_background), columns))
            rest = frame.filter(~is_background)
            yield _named(Selection(columns, self.where).of(rest), self.label)


def _background_columns(columns: Collection[str]) -> set[str]:
    """A background is grouped as watched traffic is, and so needs more columns."""
    return {*columns, *network.COLUMNS, "packets_up"}


def _gathered_background(frames: Iterable[pl.DataFrame], seed: int) -> pl.DataFrame:
    labelled_alike = (_named(frame, "") for frame in frames)
    background = sample_classes(labelled_alike, MOST_BACKGROUND_FLOWS, seed, quietly=True)
    if len(background) >= MOST_BACKGROUND_FLOWS:
        warnings.warn(
            f"The background was sampled down to {MOST_BACKGROUND_FLOWS:,} flows, so the model may "
            "find classes in the rest. Give less of it, or only the clients that matter.",
            TrafficWarning,
            stacklevel=2,
        )
    return background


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


def _first_rows(inputs: Any, columns: Collection[str]) -> Iterator[pl.DataFrame]:
    """Yield the first batch of each table or frame among the inputs."""
    for item in as_list(inputs):
        if isinstance(item, pl.DataFrame) and "settings" in item.columns:
            yield item.head(BATCH_ROWS)
        elif isinstance(item, str | os.PathLike) and (files := table_files(item)):
            yield next(frames_of(files, columns))


def settings_like_tables(inputs: Any) -> Settings:
    """Return those of the first table or frame of `inputs`, by which to extract its captures."""
    for rows in _first_rows(inputs, ["settings"]):
        if found := settings_in(rows.head(1)):
            return found[0]
    return Settings()


def extraction_like_tables(inputs: Any) -> dict[str, Any]:
    return settings_like_tables(inputs).extraction_options()


def _named(frame: pl.DataFrame, label: str | None) -> pl.DataFrame:
    return frame if label is None else frame.with_columns(label=pl.lit(label))
