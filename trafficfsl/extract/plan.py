"""Plans an extraction: groups the sources into captures, and the captures into tasks."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import pyarrow as pa

from trafficfsl import progress
from trafficfsl.cluster import map_on_cluster
from trafficfsl.errors import UsageError, suggest
from trafficfsl.extract.inputs import is_scapy_packet
from trafficfsl.extract.labels import Labelling
from trafficfsl.extract.live import Promptness
from trafficfsl.extract.reading.chunks import ChunkReader
from trafficfsl.extract.reading.scapy_packets import scapy_source
from trafficfsl.extract.reading.sources import Capture, CaptureFile, Labels, find_sources
from trafficfsl.extract.report import Report
from trafficfsl.extract.task import BATCHES_AHEAD, Task
from trafficfsl.features.catalogue import FEATURE_NAMES
from trafficfsl.storage import PathLike
from trafficfsl.table.schema import FEATURE_NAMES_KEY, FRAME_COUNTS_KEY
from trafficfsl.table.settings import EXTRACTION_OPTIONS, Settings
from trafficfsl.threads import chain_ahead, usable_cores

TASK_BYTES = 128 << 20  # fixed, so that the table does not depend on the number of jobs
PEEK_BYTES = 1 << 14


Item = TypeVar("Item")


class Run(Generic[Item]):
    """Work that is done as it is iterated, once. After that, `report` is whole."""

    def __init__(self, items: Iterator[Item], report: Report) -> None:
        self._items = items
        self.report = report

    def __iter__(self) -> Iterator[Item]:
        return self._items


@dataclass(frozen=True)
class Plan:
    """What to extract, and how. Running it leaves it as it is."""

    sources: tuple[CaptureFile, ...]
    settings: Settings
    labelling: Labelling
    join: bool = False
    jobs: int | None = None
    files_ignored: int = 0  # already when the inputs were listed
    to_sort: frozenset[str] = frozenset()  # as in `Task`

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

    def second_try(self, report: Report) -> "Plan | None":
        """Return a plan that sorts the captures of which `report` says that they need it."""
        if not report.unsorted or self.has_pipe:
            return None
        return dataclasses.replace(self, to_sort=self.to_sort.union(report.unsorted))

    def check_can_use_cluster(self) -> None:
        if self.has_pipe:
            raise UsageError("A cluster cannot read a pipe. Leave out --scheduler.")

    def captures(self) -> list[Capture]:
        labelled = [Capture(s.name, (s,), self.labelling.of(s)) for s in self.sources]
        if not self.join or self.has_pipe:
            return labelled
        groups: dict[Labels, list[CaptureFile]] = {}
        for capture in labelled:
            groups.setdefault(capture.labels, []).extend(capture.sources)
        return [joined(sources, labels) for labels, sources in groups.items()]

    def tasks(self, captures: Sequence[Capture]) -> list[Task]:
        return [self.task(group) for group in in_tasks(captures, lambda capture: capture.size)]

    def task(self, captures: Sequence[Capture]) -> Task:
        return Task(list(captures), self.settings, self.labelling, self.width > 1, self.to_sort)

    def run(self, live: Promptness | None = None) -> Run[pa.RecordBatch]:
        """Give the whole table in order or, if `live`, each flow as promptly as that says."""
        report = self.new_report()
        return Run(self._batches(live, report), report)

    def run_on_cluster(self, scheduler: str, work: Callable[..., Item], *shared: Any) -> Run[Item]:
        """Give `work(batches, *shared)` for each task in order. It must use up the batches."""
        self.check_can_use_cluster()
        report = self.new_report()
        return Run(self._results(scheduler, work, shared, report), report)

    def _batches(self, live: Promptness | None, report: Report) -> Iterator[pa.RecordBatch]:
        tasks = [dataclasses.replace(task, live=live) for task in self.tasks(self.captures())]
        with self.showing_progress() as on_read:
            lanes = (task.batches(on_read) for task in tasks)
            if self.width == 1 or live is not None:
                yield from itertools.chain.from_iterable(lanes)
            else:
                yield from chain_ahead(lanes, self.width, BATCHES_AHEAD)
        for task in tasks:
            report.add(task.report)

    def _results(
        self, scheduler: str, work: Callable[..., Item], shared: Sequence[Any], report: Report
    ) -> Iterator[Item]:
        tasks = self.tasks(self.captures())
        outcomes = map_on_cluster(scheduler, functools.partial(_work_on, work), tasks, *shared)
        with self.showing_progress() as on_read:
            for task, (result, task_report) in zip(tasks, outcomes, strict=True):
                on_read(sum(source.size for source in task.sources))
                report.add(task_report)
                yield result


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


def joined(sources: Iterable[CaptureFile], labels: Labels) -> Capture:
    """Make one capture of pieces, in the order in which they start."""
    pieces = [dataclasses.replace(source, first_time=_first_time(source)) for source in sources]
    pieces.sort(key=lambda piece: (piece.first_time is None, piece.first_time or 0))
    return Capture(pieces[0].name, tuple(pieces), labels)


def _work_on(work: Callable[..., Item], task: Task, *shared: Any) -> tuple[Item, Report]:
    result = work(task.batches(), *shared)
    return result, task.report


def plan_extraction(
    inputs: Iterable[Any],
    label: str | None = None,
    labels: PathLike | None = None,
    join: bool = False,
    jobs: int | None = None,
    **settings: Any,
) -> Plan:
    """Plan the extraction of paths, URIs and pipes, or of Scapy packets."""
    known = [*EXTRACTION_OPTIONS, "label", "labels", "join", "jobs"]
    for name in settings.keys() - known:
        raise UsageError(f"There is no option {name!r}. {suggest(name, known)}")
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


def table_metadata(report: Report) -> dict[str, Any]:
    return {FEATURE_NAMES_KEY: FEATURE_NAMES, FRAME_COUNTS_KEY: report.frame_counts()}


def _first_time(source: CaptureFile) -> int | None:
    first = next(iter(ChunkReader([source], chunk_bytes=PEEK_BYTES)), None)
    return None if first is None else int(first.frames["time"][0])
