"""Reads sources for training, which needs its flows all at once."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import polars as pl

from trafficfsl import network
from trafficfsl.errors import TrafficError, TrafficWarning, UsageError
from trafficfsl.extract.inputs import as_list
from trafficfsl.extract.labels import OWN_SCHEMES
from trafficfsl.sources.parts import InMemory, Selection
from trafficfsl.sources.source import Source
from trafficfsl.storage import PathLike
from trafficfsl.table.expressions import column_or_null
from trafficfsl.table.filtering import matching
from trafficfsl.table.reading import frames_of, settings_in, table_files
from trafficfsl.table.sampling import sample_classes
from trafficfsl.table.settings import Settings

MOST_BACKGROUND_FLOWS = 1_000_000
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
    background_except: str | None = None

    def read(
        self, extraction: dict[str, Any], columns: Collection[str], most_a_class: int, seed: int
    ) -> TrainingFlows:
        """Without `inputs`, the conditions are on the background."""
        labelled = None
        backgrounds: list[pl.DataFrame] = []
        if self.background_except and self.background is None and not self.background_where:
            raise UsageError("--background-except needs a background to leave flows out of.")
        # Both are planned first, so that a slip in either is told before the long work.
        others = None if self.background is None else Source(self.background, **extraction)
        if self.inputs is not None:
            source = Source(self.inputs, self.label, self.labels, **extraction)
            batches = self._batches(source, columns, backgrounds)
            labelled = _gathered(source, batches, most_a_class, seed)
            _check_own_labels(labelled, self.labels)
            if self.background_where and not labelled["label"].count():
                labelled = None
        if others is None and not backgrounds:
            return TrainingFlows(labelled, None)
        conditions = (self.where, self.background_where) if self.inputs is None else ()
        selection = self._of_background(columns, *conditions)
        given = others.read(selection.columns, selection.where).telling() if others else ()
        return TrainingFlows(labelled, _gathered_background(chain(backgrounds, given), seed))

    def _of_background(self, columns: Collection[str], *conditions: str | None) -> Selection:
        """A background is grouped as watched traffic is, and so needs more columns."""
        wanted = [f"({condition}\n)" for condition in conditions if condition]
        if self.background_except:
            wanted.append(f"NOT COALESCE(({self.background_except}\n), FALSE)")
        return Selection({*columns, *network.COLUMNS, "packets_up"}, " AND ".join(wanted) or None)

    def _batches(
        self, source: Source, columns: Collection[str], backgrounds: list[pl.DataFrame]
    ) -> Iterator[pl.DataFrame]:
        """Yield the flows to enrol, and add those of `background_where` to `backgrounds`."""
        if not self.background_where:
            yield from (_named(f, self.label) for f in source.read(columns, self.where).telling())
            return
        for frame in source.read().telling():
            numbered = frame.with_columns(column_or_null(frame, "label", pl.String)).with_row_index(
                ROW
            )
            background = matching(numbered, self.background_where, frame.columns)
            rest = numbered.filter(~pl.col(ROW).is_in(background[ROW].implode())).drop(ROW)
            backgrounds.append(self._of_background(columns).of(background))
            yield _named(Selection(columns, self.where).of(rest), self.label)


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
