"""Extracts files into a hidden part, and says what they really held. This runs on a cluster too."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trafficfsl.extract.parts.content import CaptureContent
from trafficfsl.extract.parts.digesting import Digester
from trafficfsl.extract.parts.footer import FolderSettings, Footer, StoredCapture, StoredPiece
from trafficfsl.extract.parts.input_files import InputFile
from trafficfsl.extract.parts.rows import as_stored, capture_names, with_text
from trafficfsl.extract.report import Report
from trafficfsl.extract.resorting import with_sorting
from trafficfsl.extract.task import Task
from trafficfsl.storage import Location, writing
from trafficfsl.table.writing import write_parquet


class Job(NamedTuple):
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


def write_draft(job: Job, on_read: Callable[[int], None] = lambda count: None) -> Drafted:
    return with_sorting(functools.partial(_attempt, job, on_read))


def _attempt(job: Job, on_read: Callable[[int], None], to_sort: frozenset[str]) -> Drafted:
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
    batches: Iterable[pa.RecordBatch], job: Job, flows: collections.Counter[str]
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


def _captures(job: Job, task: Task, contents: list[CaptureContent | None]) -> list[StoredCapture]:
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
