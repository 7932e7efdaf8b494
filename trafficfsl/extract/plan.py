"""Plans an extraction: groups the sources into captures, and the captures into tasks."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from trafficfsl import progress
from trafficfsl.arguments import checked, is_scapy_packet
from trafficfsl.cluster import map_on_cluster
from trafficfsl.errors import UsageError, suggest
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.meter import Promptness
from trafficfsl.extract.ordering.rotation import heads_of, rotations
from trafficfsl.extract.ordering.sorting import Unsorted, held_back, with_sorting
from trafficfsl.extract.reading.scapy_packets import scapy_source
from trafficfsl.extract.reading.sources import Capture, CaptureFile, Labels, find_sources
from trafficfsl.extract.report import Reading, Report, Stream
from trafficfsl.extract.task import BATCHES_AHEAD, Task
from trafficfsl.storage import PathLike
from trafficfsl.table.settings import EXTRACTION_OPTIONS, Settings
from trafficfsl.threads import run_ahead, usable_cores

TASK_BYTES = 128 << 20  # fixed, so that the table does not depend on the number of jobs

Item = TypeVar("Item")


@dataclass(frozen=True)
class Plan:
    """What to extract, and how. Running it leaves it as it is."""

    sources: tuple[CaptureFile, ...]
    settings: Settings
    labelling: Labelling
    join: bool | None = None  # None for the files that a rotation cut
    jobs: int | None = None
    files_ignored: int = 0  # already when the inputs were listed

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"jobs must be 1 or more, not {self.jobs}.")
        if self.join and self.has_pipe and len(self.sources) > 1:
            raise UsageError("A pipe cannot be joined with other inputs.")

    @property
    def has_pipe(self) -> bool:
        return any(source.is_pipe for source in self.sources)

    @property
    def width(self) -> int:
        return self.jobs or usable_cores()

    @property
    def schema(self) -> pa.Schema:
        return self.labelling.schema

    def showing_progress(self) -> contextlib.AbstractContextManager[progress.Advance]:
        total = None if self.has_pipe else sum(source.size for source in self.sources)
        return progress.stage("Extracting", total)

    def new_report(self) -> Report:
        return Report(files_ignored=self.files_ignored)

    @property
    def finds_rotations(self) -> bool:
        """Rules that read file names need each flow to have its own file's."""
        return self.join is None and not (self.labelling.rules and self.labelling.reads_file_names)

    def check_can_use_cluster(self) -> None:
        if self.has_pipe:
            raise UsageError("A cluster cannot read a pipe. Leave out --scheduler.")

    def captures(self) -> list[Capture]:
        labelled = [Capture(s.name, (s,), self.labelling.of(s)) for s in self.sources]
        if self.finds_rotations:
            return list(itertools.chain.from_iterable(rotations(labelled)))
        if not self.join or self.has_pipe:
            return labelled
        groups: dict[Labels, list[CaptureFile]] = {}
        for capture in labelled:
            groups.setdefault(capture.labels, []).extend(capture.sources)
        return [joined_capture(sources, labels) for labels, sources in groups.items()]

    def tasks(self, captures: Sequence[Capture]) -> list[Task]:
        """A rotation stays in one task, and a pipe, which cannot be read again, has its own."""
        units: list[list[Capture]] = []
        for capture in captures:
            if capture.pause is None:
                units.append([])
            units[-1].append(capture)
        groups = []
        for are_pipes, run in itertools.groupby(units, lambda unit: unit[0].is_pipe):
            if are_pipes:
                groups += [[unit] for unit in run]
            else:
                groups += in_tasks(run, lambda unit: sum(capture.size for capture in unit))
        return [self.task(itertools.chain.from_iterable(group)) for group in groups]

    def task(self, captures: Iterable[Capture]) -> Task:
        return Task(list(captures), self.settings, self.labelling, self.width > 1)

    def run(
        self,
        work: Callable[[pa.RecordBatch], Any] = lambda batch: batch,
        promptness: Promptness | None = None,
        to_sort: frozenset[str] | None = None,
    ) -> Stream[Any]:
        """Give `work(batch)` for the whole table in order, each task's once they are final.

        With `promptness`, a pipe's flows come as promptly as that says. An attempt of
        `with_sorting` passes `to_sort`, and is given each result at once.
        """
        if to_sort is None or self.has_pipe:
            return Stream(self._final_results(work, promptness))
        return Stream(self._first_results(work, to_sort))

    def run_into(self, consume: Callable[[Stream[pa.RecordBatch]], Item]) -> Item:
        """Return `consume(batches)`, which is given each at once, and so may be called again."""
        return with_sorting(lambda to_sort: consume(self.run(to_sort=to_sort)))

    def run_on_cluster(
        self, scheduler: str, work: Callable[..., list[Item]], *shared: Any
    ) -> Reading[Item]:
        """Give the items of `work(batches, *shared)` for each task. It must use up the batches."""
        self.check_can_use_cluster()
        report = self.new_report()
        tasks = self.tasks(self.captures())
        outcomes = map_on_cluster(scheduler, functools.partial(_work_on, work), tasks, *shared)
        with self.showing_progress() as on_read:
            for task, (items, task_report) in zip(tasks, outcomes, strict=True):
                on_read(sum(source.size for source in task.sources))
                report.add(task_report)
                yield from items
        return report

    def _lanes(self, tasks: Sequence[Task]) -> Iterator[Iterable[pa.RecordBatch]]:
        with self.showing_progress() as on_read:
            lanes = (task.batches(on_read) for task in tasks)
            is_serial = self.width == 1 or self.has_pipe
            yield from lanes if is_serial else run_ahead(lanes, self.width, BATCHES_AHEAD)

    def _first_results(
        self, work: Callable[[pa.RecordBatch], Item], to_sort: frozenset[str]
    ) -> Reading[Item]:
        tasks = [dataclasses.replace(task, to_sort=to_sort) for task in self.tasks(self.captures())]
        report = self.new_report()
        unsorted: list[str] = []  # of all tasks, so that one more attempt is enough
        for task, lane in zip(tasks, self._lanes(tasks), strict=True):
            try:
                yield from map(work, lane)
            except Unsorted as more:
                unsorted += more.args
            report.add(task.report)
        if unsorted:
            raise Unsorted(*unsorted)
        return report

    def _final_results(
        self, work: Callable[[pa.RecordBatch], Item], promptness: Promptness | None
    ) -> Reading[Item]:
        def attempt(task: Task, lane: Iterable[Any], to_sort: frozenset[str]) -> Iterator[Item]:
            if to_sort:
                task.to_sort = to_sort
                lane = task.ahead()
            return held_back(map(work, lane))

        report = self.new_report()
        tasks = self.tasks(self.captures())
        for task in tasks:
            task.promptness = promptness if task.captures[0].is_pipe else None
        for task, lane in zip(tasks, self._lanes(tasks), strict=True):
            if task.captures[0].is_pipe:
                yield from map(work, lane)
            else:
                yield from with_sorting(functools.partial(attempt, task, lane))
            report.add(task.report)
        return report


def in_tasks(items: Iterable[Item], size_of: Callable[[Item], int]) -> list[list[Item]]:
    """Group items in order, each group with just enough bytes for a task."""
    groups: list[list[Item]] = []
    room = 0
    for item in items:
        if room <= 0:
            groups.append([])
            room = TASK_BYTES
        groups[-1].append(item)
        room -= size_of(item)
    return groups


def joined_capture(sources: Sequence[CaptureFile], labels: Labels) -> Capture:
    """Make one capture of pieces, in the order in which they start."""
    pieces = [
        dataclasses.replace(source, first_time=head.first if head else None)
        for source, head in zip(sources, heads_of(sources))
    ]
    pieces.sort(key=lambda piece: (piece.first_time is None, piece.first_time or 0))
    return Capture(pieces[0].name, tuple(pieces), labels)


def _work_on(work: Callable[..., Item], task: Task, *shared: Any) -> tuple[Item, Report]:
    def attempt(to_sort: frozenset[str]) -> tuple[Item, Report]:
        own = dataclasses.replace(task, to_sort=to_sort)
        return work(own.batches(), *shared), own.report

    return with_sorting(attempt)


@checked
def plan_extraction(
    inputs: Iterable[Any],
    label: str | None = None,
    labels: PathLike | None = None,
    join: bool | None = None,
    jobs: int | None = None,
    **settings: Any,
) -> Plan:
    """Plan the extraction of paths, URIs and pipes, or of Scapy packets."""
    for name in settings:
        check_option_name(name)
    chosen = Settings(**settings)
    labelling = Labelling.choose(label, labels)
    given = list(inputs)
    if given and all(map(is_scapy_packet, given)):
        return Plan((scapy_source(given),), chosen, labelling, join, jobs)
    for item in given:
        if not isinstance(item, str | os.PathLike):
            raise UsageError(f"Expected either paths or Scapy packets, not {type(item).__name__}.")
    sources, passed_over = find_sources(given)
    return Plan(tuple(sources), chosen, labelling, join, jobs, passed_over)


def check_option_name(name: str) -> None:
    known = [*EXTRACTION_OPTIONS, "label", "labels", "join", "jobs"]
    if name not in known:
        raise UsageError(f"There is no option {name!r}. {suggest(name, known)}")
