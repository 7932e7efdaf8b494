"""Whatever a user gives as flows, as one stream of frames.

A source is made of frames in memory, flow tables and captures. Each is read alike, here or on a
cluster.
"""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Container, Iterable, Iterator
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa

from trafficfsl import progress
from trafficfsl.arguments import as_list, checked, is_frame
from trafficfsl.cluster import map_on_cluster
from trafficfsl.errors import UsageError
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.labels.rules import Rules
from trafficfsl.extract.meter import Promptness
from trafficfsl.extract.ordering.sorting import with_sorting
from trafficfsl.extract.plan import Plan, plan_extraction
from trafficfsl.extract.report import Item, Reading, Report, Stream
from trafficfsl.forking import check_not_forked
from trafficfsl.storage import Location, PathLike, shown
from trafficfsl.table.columns import no_rows
from trafficfsl.table.filtering import Condition, is_given, matching
from trafficfsl.table.parquet import BATCH_ROWS, open_parquet
from trafficfsl.table.reading import check_is_flow_table, frames_of, migrated, table_files, to_frame
from trafficfsl.table.series_rules import check_series
from trafficfsl.table.spool import in_blocks

JOINED_ROWS = 16_384

Frames = Stream[pl.DataFrame]
Work = Callable[..., Item]  # of a batch of flows, and of what all batches share


def as_frame(flows: Any) -> pl.DataFrame:
    if isinstance(flows, pl.LazyFrame):
        flows = flows.collect()
    frame = flows if isinstance(flows, pl.DataFrame) else pl.DataFrame(flows)
    check_is_flow_table(frame.columns, "The frame")
    # A user who edits the series need not keep up windows, which few models read.
    check_series(frame.drop("tcp_windows", strict=False), "The frame")
    return migrated(frame)


_to_sort: ContextVar[frozenset[str] | None] = ContextVar("to_sort", default=None)


def repeatable(job: Callable[[], Item]) -> Item:
    """Return `job()`, which reads one source, and leaves nothing behind if that raises.

    Its flows need not wait on disk until their capture has proved to be in order. If one does
    not, the job runs again.
    """

    def attempt(to_sort: frozenset[str]) -> Item:
        context = copy_context()
        context.run(_to_sort.set, to_sort)
        return context.run(job)

    return with_sorting(attempt)


@dataclass(frozen=True)
class Selection:
    columns: Container[str] | None = None  # those of them that there are; None for all
    where: Condition | None = None
    promptness: Promptness | None = None  # when a pipe's flows are reported before they end
    to_sort: frozenset[str] | None = None  # see `repeatable`

    def of(self, frame: pl.DataFrame) -> pl.DataFrame:
        # Not by `select`, which would take a name such as * for a pattern.
        own = matching(frame, self.where).get_columns()
        return pl.DataFrame([c for c in own if self.columns is None or c.name in self.columns])

    def of_batch(self, batch: pa.RecordBatch) -> pl.DataFrame:
        if self.columns is not None and not is_given(self.where):  # converting text takes time
            batch = batch.select([name for name in batch.schema.names if name in self.columns])
        return self.of(to_frame(batch))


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
            return [work(selection.of_batch(batch), *shared)] if batch.num_rows else []

        if selection.to_sort is None:
            run = self.plan.run(work_on, selection.promptness)
            yield from itertools.chain.from_iterable(run)
        else:  # nothing is held back, so batches can be joined, to share the fixed cost of `work`
            run = self.plan.run(selection.of_batch, to_sort=selection.to_sort)
            yield from (work(frame, *shared) for frame in in_blocks(run, JOINED_ROWS))
        yield work(selection.of_batch(no_rows(self.plan.schema)), *shared)
        return run.report

    def on_cluster(
        self, scheduler: str, selection: Selection, work: Work[Item], *shared: Any
    ) -> Reading[Item]:
        task = functools.partial(
            _work_on_batches, schema=self.plan.schema, selection=selection, work=work
        )
        return self.plan.run_on_cluster(scheduler, task, *shared)

    def capture_names(self) -> set[str]:
        return {source.name for source in self.plan.sources}


SourcePart = InMemory | Table | Captures


def _capture_names(frame: pl.DataFrame) -> set[str]:
    return {*frame["capture"].unique()} if "capture" in frame.columns else set()


def _pieces_on_cluster(
    pieces: Iterable[SourcePart],
    scheduler: str,
    selection: Selection,
    work: Work[Item],
    *shared: Any,
) -> Reading[Item]:
    task = functools.partial(_work_on_piece, selection=selection, work=work)
    yield from itertools.chain.from_iterable(map_on_cluster(scheduler, task, pieces, *shared))
    return Report()


def _work_on_piece(
    piece: SourcePart, *shared: Any, selection: Selection, work: Work[Item]
) -> list[Item]:
    return list(piece.read(selection, work, *shared))


def _work_on_batches(
    batches: Iterable[pa.RecordBatch],
    *shared: Any,
    schema: pa.Schema,
    selection: Selection,
    work: Work[Item],
) -> list[Item]:
    batches = itertools.chain(batches, [no_rows(schema)])
    return [work(selection.of_batch(batch), *shared) for batch in batches]


class Source:
    """Frames, flow tables and captures, in the order given, and read only on demand."""

    @checked
    def __init__(
        self,
        inputs: Any,
        label: str | None = None,
        labels: PathLike | None = None,
        **extraction: Any,
    ) -> None:
        check_not_forked()
        labelling = Labelling.choose(label, labels)
        parts: list[SourcePart] = []
        stored = [(item, _stored_part(item, labelling.rules)) for item in as_list(inputs)]
        for are_captures, run in itertools.groupby(stored, key=lambda pair: pair[1] is None):
            if are_captures:
                items = [item for item, _ in run]
                parts.append(Captures(plan_extraction(items, label, labels, **extraction)))
            else:
                parts += [part for _, part in run if part]
        if not parts:
            raise UsageError("Name at least one capture or flow table.")
        self.parts = _with_captures_apart(parts) if len(parts) > 1 else parts
        if labels is not None and labelling.rules is None and not self.has_captures:
            raise UsageError(
                f"--labels {labels} applies to captures. Label a flow table by process, by "
                "domain, or with a rules file."
            )

    @property
    def has_captures(self) -> bool:
        return any(isinstance(part, Captures) for part in self.parts)

    @property
    def has_pipe(self) -> bool:
        return any(isinstance(part, Captures) and part.plan.has_pipe for part in self.parts)

    @property
    def lone_pipe(self) -> Plan | None:
        """The plan, if a pipe is the only input."""
        first, *others = self.parts
        if others or not isinstance(first, Captures):
            return None
        return first.plan if first.plan.has_pipe and len(first.plan.sources) == 1 else None

    def read(
        self,
        columns: Container[str] | None = None,
        where: Condition | None = None,
        promptness: Promptness | None = None,
    ) -> Frames:
        """Yield the flows in batches. With `promptness`, pipes are read as `PromptMeter` does."""
        return self.map(lambda frame: frame, columns=columns, where=where, promptness=promptness)

    def map(
        self,
        work: Work[Item],
        *shared: Any,
        columns: Container[str] | None = None,
        where: Condition | None = None,
        promptness: Promptness | None = None,
        scheduler: str | None = None,
    ) -> Stream[Item]:
        """Yield `work(batch, *shared)` for each batch in order, from here or from a cluster."""
        can_repeat = len(self.parts) == 1 and not self.has_pipe
        to_sort = _to_sort.get() if can_repeat else None
        selection = Selection(columns, where, promptness, to_sort)

        def reading() -> Reading[Item]:
            report = Report()
            for part in self.parts:
                if scheduler is None:
                    report.add((yield from part.read(selection, work, *shared)))
                else:
                    report.add((yield from part.on_cluster(scheduler, selection, work, *shared)))
            if len(self.parts) == 1 and isinstance(self.parts[0], Captures):
                report.check_something_read()
            return report

        return Stream(reading(), self.has_pipe)


def _stored_part(item: Any, rules: Rules | None) -> InMemory | Table | None:
    """Return flows that are extracted already, or None for captures."""
    if is_frame(item):
        return InMemory(as_frame(item), rules)
    if isinstance(item, str | os.PathLike) and (files := table_files(item)):
        return Table(shown(item).rstrip("/"), files, rules)
    return None


def _with_captures_apart(parts: list[SourcePart]) -> list[SourcePart]:
    names = [part.capture_names() for part in parts]
    uses = collections.Counter(name for own in names for name in own if name)
    return [
        dataclasses.replace(part, prefixed=any(uses[name] > 1 for name in own))
        if isinstance(part, Table)
        else part
        for part, own in zip(parts, names)
    ]
