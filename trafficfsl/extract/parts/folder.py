"""Brings a folder of parts up to date."""

import collections
import contextlib
import dataclasses
import fcntl
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow as pa

from trafficfsl.cluster import map_on_cluster
from trafficfsl.errors import TrafficError
from trafficfsl.extract.parts.changes import pending
from trafficfsl.extract.parts.ledger import (
    Entry,
    Ledger,
    Piece,
    Recipe,
    digest,
    part_metadata,
    place_of,
    table_parts,
)
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.report import Report
from trafficfsl.extract.task import Task
from trafficfsl.storage import TEMPORARY_SUFFIX, Location
from trafficfsl.table.writing import write_table

PIPE_PART_SECONDS, PIPE_PART_FLOWS = 60, 100_000
ABANDONED_SECONDS = 24 * 3600  # on an object store, a younger temporary may be another run's


class Job(NamedTuple):
    task: Task
    entries: list[Entry]  # one for each of the task's captures
    part: Location
    recipe: Recipe


def update_folder(plan: Plan, folder: Location, scheduler: str | None) -> Report:
    recipe = Recipe.of(plan)
    total = plan.new_report()
    with _locked(folder), plan.showing_progress() as on_read:
        ledger = Ledger(folder, recipe)
        number = 1 + max((int(n.split("-")[1]) for n in ledger.parts if _is_ours(n)), default=0)
        captures = plan.captures()
        files = [capture for capture in captures if not capture.sources[0].is_pipe]
        todo = list(pending(files, ledger.entries, total))
        entries = {entry.capture: entry for _, entry in todo}
        jobs = [
            Job(task, [entries[c.name] for c in task.captures], _part(folder, number + at), recipe)
            for at, task in enumerate(plan.tasks([capture for capture, _ in todo]))
        ]
        for report in _run(jobs, plan, scheduler, on_read):
            total.add(report)
        for capture in captures:
            if capture.sources[0].is_pipe:
                task = dataclasses.replace(plan.tasks([capture])[0], live=True)
                _follow_pipe(task, folder, number + len(jobs), recipe, on_read)
                total.add(task.report)
        # Only a capture that was read again, or another run on a store, leaves rows to drop.
        if not folder.is_local or any(entry.version > 1 for entry in entries.values()):
            ledger.refresh()
        if not table_parts(folder):  # an empty table still has a schema
            schema = plan.labelling.schema
            write_table(_part(folder, number), schema, [], lambda: part_metadata(recipe, []))
        _remove_temporaries(folder)
    return total


def _part(folder: Location, number: int) -> Location:
    return folder.child(f"part-{number:07}-{os.urandom(4).hex()}.parquet")


def _is_ours(name: str) -> bool:
    return name.startswith("part-") and name[5:12].isdigit() and name[12] == "-"


def _run(
    jobs: list[Job], plan: Plan, scheduler: str | None, advance: Callable[[int], None]
) -> Iterator[Report]:
    if scheduler:
        for job, report in zip(jobs, map_on_cluster(scheduler, write_part, jobs), strict=True):
            advance(sum(source.size for source in job.task.sources))
            yield report
        return
    stopped = threading.Event()

    def on_read(count: int) -> None:
        if stopped.is_set():
            raise KeyboardInterrupt
        advance(count)

    pool = ThreadPoolExecutor(plan.width)
    try:
        yield from pool.map(lambda job: write_part(job, on_read), jobs)
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)


class _NothingRead(Exception):
    pass


def write_part(job: Job, on_read: Callable[[int], None] = lambda count: None) -> Report:
    task = dataclasses.replace(job.task, keeps_readings=True, readings={})

    def metadata() -> dict[str, Any]:
        entries = []
        for capture, entry in zip(task.captures, job.entries):
            pieces, frames = [], collections.Counter[str]()
            for source in capture.sources:
                if reading := task.readings.get(str(source)):
                    found = (source.below, place_of(source), source.size, source.modified)
                    pieces.append(
                        Piece(*found, digest(reading.head), len(reading.head), reading.failed)
                    )
                    frames.update(reading.frames)
            if pieces:
                entry.pieces, entry.frames = pieces, frames
                entries.append(entry)
        if not entries:
            raise _NothingRead
        return part_metadata(job.recipe, entries)

    with contextlib.suppress(_NothingRead):
        write_table(job.part, task.labelling.schema, task.ahead(on_read), metadata)
    return task.report


def _follow_pipe(
    task: Task, folder: Location, number: int, recipe: Recipe, on_read: Callable[[int], None]
) -> None:
    """Write a part now and then, so that a pipe which runs for days loses little in a crash."""
    capture, schema = task.captures[0], task.labelling.schema

    def write(batches: list[pa.RecordBatch]) -> None:
        origin, frames = os.urandom(10).hex(), dict(task.report.frames)
        entry = Entry(capture.name, origin, 1, list(capture.labels), frames=frames)
        joined = pa.Table.from_batches(batches, schema).combine_chunks().to_batches()
        write_table(_part(folder, number), schema, joined, lambda: part_metadata(recipe, [entry]))

    held: list[pa.RecordBatch] = []
    rows, since = 0, time.monotonic()
    for batch in task.batches(on_read):
        held += [batch] if batch.num_rows else []
        rows += batch.num_rows
        if rows >= PIPE_PART_FLOWS or (rows and time.monotonic() - since >= PIPE_PART_SECONDS):
            write(held)
            held, rows, since, number = [], 0, time.monotonic(), number + 1
    write(held)


@contextlib.contextmanager
def _locked(folder: Location) -> Iterator[None]:
    """Keep other runs out of a local folder. The lock ends with the process, however that ends."""
    if not folder.is_local:
        yield
        return
    os.makedirs(folder.path, exist_ok=True)
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TrafficError(f"Another run is writing to {folder}. Wait for it to end.") from None
        _remove_temporaries(folder)
        yield
    finally:
        os.close(descriptor)


def _remove_temporaries(folder: Location) -> None:
    for file in folder.listing():
        if file.base_name.startswith(".part-") and file.base_name.endswith(TEMPORARY_SUFFIX):
            age = time.time() - file.mtime_ns / 1e9
            if folder.is_local or age > ABANDONED_SECONDS:
                folder.filesystem.delete_file(file.path)
