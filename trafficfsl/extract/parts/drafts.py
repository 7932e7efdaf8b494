"""Extracts files into hidden parts, in threads or on a cluster, and says what they really held."""

import collections
import contextlib
import dataclasses
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trafficfsl.cluster import map_on_cluster
from trafficfsl.extract.ordering.sorting import with_sorting
from trafficfsl.extract.parts.catalogue import InputFile
from trafficfsl.extract.parts.claims import Claim
from trafficfsl.extract.parts.content import ALL_FRAMES, CaptureContent, Digester
from trafficfsl.extract.parts.footer import (
    FolderSettings,
    Footer,
    StoredCapture,
    StoredPiece,
    as_stored,
    capture_names,
    with_text,
)
from trafficfsl.extract.parts.ledger import Ledger
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.report import Report
from trafficfsl.extract.task import Task
from trafficfsl.storage import Location, discard, temporary_beside, writing
from trafficfsl.table.parquet import write_parquet


class DraftJob(NamedTuple):
    task: Task
    names: list[str]  # for each of the task's captures, one that the folder does not have
    files: list[InputFile]  # one for each of the task's sources
    skipped: list[int]  # likewise: how many of its first frames to leave out
    settings: FolderSettings
    draft: Location | None  # None to learn only what the files hold


class Drafted(NamedTuple):
    captures: list[StoredCapture]  # one for each of the task's; without pieces if it has no rows
    contents: list[CaptureContent | None]  # one for each source; None where it is no capture
    flows: collections.Counter[str]  # by the capture's name
    report: Report
    owners: list[int]  # for each source, the number of the capture that has its rows


def write_draft(job: DraftJob, on_read: Callable[[int], None] = lambda count: None) -> Drafted:
    return with_sorting(functools.partial(_attempt, job, on_read))


def _attempt(job: DraftJob, on_read: Callable[[int], None], to_sort: frozenset[str]) -> Drafted:
    digester = Digester(job.skipped)
    task = dataclasses.replace(job.task, watch=digester.watch, outcomes={}, to_sort=to_sort)
    drafted = Drafted([], [], collections.Counter(), Report(), [])

    def metadata() -> dict[str, Any]:
        drafted.contents.extend(_contents(task, digester))
        drafted.captures.extend(_captures(job, task, drafted.contents))
        return Footer(job.settings, [each for each in drafted.captures if each.pieces]).metadata()

    batches = _named(task.ahead(on_read), job, drafted.flows)
    if job.draft is None:
        collections.deque(batches, maxlen=0)
        drafted.contents.extend(_contents(task, digester))
    else:
        with writing(job.draft, os.path.dirname(job.draft.shown)) as file:
            write_parquet(file, task.labelling.schema, batches, metadata)
    return drafted._replace(report=task.report, owners=task.owners)


def _named(
    batches: Iterable[pa.RecordBatch], job: DraftJob, flows: collections.Counter[str]
) -> Iterator[pa.RecordBatch]:
    """Rename the captures only now, since rules are written for the files' own names."""
    names = {as_stored(capture.name): name for capture, name in zip(job.task.captures, job.names)}
    for batch in batches:
        old, codes = capture_names(batch)
        new = [names[name] for name in old]
        flows.update(dict(zip(new, np.bincount(codes).tolist())))
        yield batch if new == old else with_text(batch, "capture", new, codes)


def _contents(task: Task, digester: Digester) -> Iterator[CaptureContent | None]:
    for number, (source, content) in enumerate(zip(task.sources, digester.contents())):
        if source.name not in task.report.failures:
            yield content if number in task.outcomes else None
        elif task.outcomes.get(number, {}).keys() == {"unsupported_link_type"}:
            yield CaptureContent(0)  # so that a release that can read it will
        else:
            yield content


def _captures(
    job: DraftJob, task: Task, contents: list[CaptureContent | None]
) -> list[StoredCapture]:
    """The pieces of a rotation go to its first capture."""
    names = zip(job.names, task.captures)
    captures = [StoredCapture(name, capture.labels, [], {}) for name, capture in names]
    for number, (content, file) in enumerate(zip(contents, job.files)):
        if not content or content.frames <= job.skipped[number]:
            continue
        piece = StoredPiece(content, job.skipped[number])
        if file.source.name not in task.report.failures:  # or it is to be tried again
            piece.note(file.place, file.sighting(content.frames))
        owner = captures[task.owners[number]]
        owner.pieces.append(piece)
        for outcome, count in task.outcomes[number].items():
            owner.outcomes[outcome] = owner.outcomes.get(outcome, 0) + count
    return captures


def job_for(
    claims: Sequence[Claim], plan: Plan, ledger: Ledger, part: str | None, taken_names: set[str]
) -> DraftJob:
    """Without a `part`, the job only learns what the files hold. It adds to `taken_names`."""
    planned = [capture for claim in claims for capture in claim]
    captures = [each.capture() for each in planned]
    names = []
    for capture in captures:
        name = ledger.catalogue.free_name(capture.name, taken_names)
        names.append(name)
        taken_names.add(name)
    by_name = {stretch.file.source.name: stretch for each in planned for stretch in each.stretches}
    stretches = [by_name[source.name] for capture in captures for source in capture.sources]
    return DraftJob(
        plan.task(captures),
        names,
        [stretch.file for stretch in stretches],
        [stretch.skipped if part else ALL_FRAMES for stretch in stretches],
        ledger.settings,
        temporary_beside(ledger.folder.child(part)) if part else None,
    )


@contextlib.contextmanager
def running(
    jobs: Sequence[DraftJob], width: int, scheduler: str | None, on_read: Callable[[int], None]
) -> Iterator[Iterator[Drafted]]:
    """Yield the jobs' results in order. If the block fails, stop them and remove their drafts."""
    results = (
        _on_cluster(jobs, scheduler, on_read) if scheduler else _in_threads(jobs, width, on_read)
    )
    try:
        with contextlib.closing(results):
            yield results
    except BaseException:
        for job in jobs:
            if job.draft and job.draft.is_local:  # a store's are many requests away, and hidden
                discard(job.draft)
        raise


def _on_cluster(
    jobs: Sequence[DraftJob], scheduler: str, on_read: Callable[[int], None]
) -> Generator[Drafted, None, None]:
    for job, drafted in zip(jobs, map_on_cluster(scheduler, write_draft, jobs), strict=True):
        on_read(sum(source.size for source in job.task.sources))
        yield drafted


def _in_threads(
    jobs: Sequence[DraftJob], width: int, on_read: Callable[[int], None]
) -> Generator[Drafted, None, None]:
    stopped = threading.Event()

    def unless_stopped(count: int) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt
        on_read(count)

    pool = ThreadPoolExecutor(width)
    try:
        yield from pool.map(lambda job: write_draft(job, unless_stopped), jobs)
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
