"""The three things that a source is made of. Each is read alike, here or on a cluster."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from trafficfsl import progress
from trafficfsl.cluster import map_on_cluster
from trafficfsl.extract.labels.rules import Rules
from trafficfsl.extract.live import Promptness
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.report import Report
from trafficfsl.sources.frames import Item, Reading
from trafficfsl.storage import Location
from trafficfsl.table.columns import no_rows
from trafficfsl.table.filtering import Condition, matching
from trafficfsl.table.parquet import BATCH_ROWS, open_parquet
from trafficfsl.table.reading import frames_of, to_frame

Work = Callable[..., Item]  # of a batch of flows, and of what all batches share


@dataclass(frozen=True)
class Selection:
    columns: Container[str] | None = None  # those of them that there are; None for all
    where: Condition | None = None
    early: Promptness | None = None  # when a pipe's flows are reported before they end

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        # Not by `select`, which would take a name such as * for a pattern.
        own = matching(frame, self.where).get_columns()
        return pl.DataFrame([c for c in own if self.columns is None or c.name in self.columns])


@dataclass(frozen=True)
class InMemory:
    frame: pl.DataFrame
    rules: Rules | None = None  # which label the flows anew

    def read(self, selection: Selection, work: Work[Item], *shared: Any) -> Reading[Item]:
        for piece in self._pieces():
            frame = self.rules.label_frame(piece.frame) if self.rules else piece.frame
            yield work(selection.of(frame), *shared)
        return Report()

    def on_cluster(
        self, scheduler: str, selection: Selection, work: Work[Item], *shared: Any
    ) -> Reading[Item]:
        return _pieces_on_cluster(self._pieces(), scheduler, selection, work, *shared)

    def capture_names(self) -> set[str]:
        return _capture_names(self.frame)

    def _pieces(self) -> list["InMemory"]:
        return [InMemory(rows, self.rules) for rows in self.frame.iter_slices(BATCH_ROWS)] or [self]


@dataclass(frozen=True)
class Table:
    name: str
    files: list[Location]
    rules: Rules | None = None  # which label the flows anew
    prefixed: bool = False  # with its name, to keep its captures apart from another input's

    def read(self, selection: Selection, work: Work[Item], *shared: Any) -> Reading[Item]:
        with progress.stage("Reading", self._row_count()) as advance:
            for frame in self._frames(selection):
                if self.prefixed and "capture" in frame.columns:
                    frame = frame.with_columns(capture=pl.lit(f"{self.name}/") + pl.col("capture"))
                yield work(frame, *shared)
                advance(len(frame))
        return Report()

    def on_cluster(
        self, scheduler: str, selection: Selection, work: Work[Item], *shared: Any
    ) -> Reading[Item]:
        pieces = [dataclasses.replace(self, files=[file]) for file in self.files]
        return _pieces_on_cluster(pieces, scheduler, selection, work, *shared)

    def capture_names(self) -> set[str]:
        frames = frames_of(self.files, ["capture"])
        return {name for frame in frames for name in _capture_names(frame)}

    def _frames(self, selection: Selection) -> Iterator[pl.DataFrame]:
        if self.rules is None:
            return frames_of(self.files, selection.columns, selection.where)
        return map(selection.of, map(self.rules.label_frame, frames_of(self.files)))

    def _row_count(self) -> int:
        count = 0
        for location in self.files:
            with open_parquet(location) as file:
                count += file.metadata.num_rows
        return count


@dataclass(frozen=True)
class Captures:
    plan: Plan

    def read(self, selection: Selection, work: Work[Item], *shared: Any) -> Reading[Item]:
        def work_on(batch: pa.RecordBatch) -> list[Item]:
            return [work(selection.of(to_frame(batch)), *shared)] if batch.num_rows else []

        run = self.plan.run(work_on, selection.early)
        yield from itertools.chain.from_iterable(run)
        yield work(selection.of(to_frame(no_rows(self.plan.schema))), *shared)
        return run.report

    def on_cluster(
        self, scheduler: str, selection: Selection, work: Work[Item], *shared: Any
    ) -> Reading[Item]:
        task = functools.partial(
            _work_on_batches, schema=self.plan.schema, selection=selection, work=work
        )
        run = self.plan.run_on_cluster(scheduler, task, *shared)
        yield from itertools.chain.from_iterable(run)
        return run.report

    def capture_names(self) -> set[str]:
        return {source.name for source in self.plan.sources}


Part = InMemory | Table | Captures


def _capture_names(frame: pl.DataFrame) -> set[str]:
    return {*frame["capture"].unique()} if "capture" in frame.columns else set()


def _pieces_on_cluster(
    pieces: Iterable[Part], scheduler: str, selection: Selection, work: Work[Item], *shared: Any
) -> Reading[Item]:
    task = functools.partial(_work_on_piece, selection=selection, work=work)
    yield from itertools.chain.from_iterable(map_on_cluster(scheduler, task, pieces, *shared))
    return Report()


def _work_on_piece(piece: Part, *shared: Any, selection: Selection, work: Work[Item]) -> list[Item]:
    return list(piece.read(selection, work, *shared))


def _work_on_batches(
    batches: Iterable[pa.RecordBatch],
    *shared: Any,
    schema: pa.Schema,
    selection: Selection,
    work: Work[Item],
) -> list[Item]:
    batches = itertools.chain(batches, [no_rows(schema)])
    return [work(selection.of(to_frame(batch)), *shared) for batch in batches]
