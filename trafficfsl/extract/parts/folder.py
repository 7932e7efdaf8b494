"""Brings a folder of parts up to date."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Sequence

import pyarrow as pa

from trafficfsl.extract.meter import Promptness
from trafficfsl.extract.parts import changes
from trafficfsl.extract.parts.catalogue import InputFile
from trafficfsl.extract.parts.claims import (
    Claim,
    each_alone,
    joined_claims,
    lone_files,
    unread_files,
)
from trafficfsl.extract.parts.drafts import Drafted, DraftJob, job_for, running
from trafficfsl.extract.parts.footer import StoredCapture, as_stored, restated
from trafficfsl.extract.parts.ledger import Ledger, exclusive, part_names
from trafficfsl.extract.parts.relabelling import follow_files
from trafficfsl.extract.plan import Plan, in_tasks
from trafficfsl.extract.reading.sources import Capture, CaptureFile
from trafficfsl.extract.report import Report
from trafficfsl.storage import Location

JOIN_ATTEMPTS = 4  # each but the first only if a piece is not what it was a moment before

PART_SECONDS = 60
PART_FLOWS = 100_000


def update_folder(plan: Plan, folder: Location, scheduler: str | None) -> Report:
    with exclusive(folder), plan.showing_progress() as on_read:
        update = _Update(plan, folder, scheduler, on_read)
        update.add_files()
        for source in plan.sources:
            if source.is_pipe:
                update.report.add(_follow_pipe(source, plan, update.ledger, on_read))
        if not part_names(folder):  # an empty table still has a schema
            update.ledger.write_new([], [])
    return update.report


class _Update:
    def __init__(
        self, plan: Plan, folder: Location, scheduler: str | None, on_read: Callable[[int], None]
    ) -> None:
        self._plan = plan
        self._scheduler = scheduler
        self._on_read = on_read
        self._files = [InputFile.of(s, plan.labelling) for s in plan.sources if not s.is_pipe]
        self.ledger = Ledger(folder, plan, self._files)
        self.report = plan.new_report()

    def add_files(self) -> None:
        ledger = self.ledger
        changes.drop_copies(ledger)
        ledger.save()
        self._extract_news()
        follow_files(ledger, self._files, self._plan, self.report)
        ledger.save()
        if not ledger.folder.is_local:  # which has no lock
            ledger.load()
            changes.drop_copies(ledger)
            ledger.save()
        self._count_files()

    def _extract_news(self) -> None:
        catalogue = self.ledger.catalogue
        is_empty = not self.ledger.part_of
        self._extract(each_alone(unread_files(catalogue, lone_files(self._files, self._plan))))
        # Joined rows cannot be parted, so learn first which files hold what the folder has.
        if not is_empty:
            self._extract(each_alone(unread_files(catalogue, self._files)), keeps_rows=False)
        for _ in range(JOIN_ATTEMPTS):
            if not (claims := joined_claims(catalogue, self._files, self._plan)):
                return
            self._extract(claims)
        for claim in joined_claims(catalogue, self._files, self._plan):
            source = claim[0].stretches[0].file.source
            self.report.failures[source.name] = (
                f"{source}, or a piece that it is joined with, is overwritten faster than it can "
                "be read. Run again once the files are at rest."
            )

    def _extract(self, claims: Sequence[Claim], keeps_rows: bool = True) -> None:
        tasks = in_tasks(claims, _bytes_in)
        parts = [next(self.ledger.new_part_names) for _ in tasks]
        names: set[str] = set()
        jobs = [
            job_for(task, self._plan, self.ledger, part if keeps_rows else None, names)
            for task, part in zip(tasks, parts)
        ]
        with running(jobs, self._plan.width, self._scheduler, self._on_read) as results:
            for task, part, job, drafted in zip(tasks, parts, jobs, results, strict=True):
                self._learn(job, drafted)
                if job.draft:
                    self._commit(task, part, job, drafted)

    def _learn(self, job: DraftJob, drafted: Drafted) -> None:
        for file, content in zip(job.files, drafted.contents):
            file.content = content
            file.is_read = True
            file.has_failed = file.source.name in drafted.report.failures
            if content:
                self.ledger.catalogue.comparer.can_read(content, file.source)
        self.report.failures |= drafted.report.failures
        self.report.warnings = list(dict.fromkeys(self.report.warnings + drafted.report.warnings))

    def _commit(self, claims: Sequence[Claim], part: str, job: DraftJob, drafted: Drafted) -> None:
        assert job.draft
        captures = iter(drafted.captures)
        by_claim = []
        for claim in claims:
            own = list(itertools.islice(captures, len(claim)))
            is_split = claim[0].labels != claim[-1].labels
            by_claim += [own] if is_split else [[capture] for capture in own]
        flows = {capture: drafted.flows[capture.name] for capture in drafted.captures}
        taken = changes.commit(self.ledger, job.draft, part, by_claim)
        for capture in taken:
            self.report.flows += flows[capture]
            self.report.frames.update(capture.outcomes)
        for file, owner in zip(job.files, drafted.owners):
            file.is_stored |= drafted.captures[owner] in taken
        if taken:
            self.report.rule_matches.update(drafted.report.rule_matches)
            self.report.evicted += drafted.report.evicted

    def _count_files(self) -> None:
        for file in self._files:
            if file.source.name in self.report.failures:
                continue
            if file.is_read and not file.content:
                self.report.files_ignored += 1
            elif file.is_stored or (file.content and not file.content.frames):
                self.report.files_done += 1
            else:
                self.report.files_unchanged += 1
        if self.ledger.was_overtaken:
            self.report.warnings.append(
                f"Another run changed {self.ledger.folder} meanwhile. Run again to add the rest."
            )


def _bytes_in(claim: Claim) -> int:
    return sum(stretch.file.source.size for each in claim for stretch in each.stretches)


def _follow_pipe(
    source: CaptureFile, plan: Plan, ledger: Ledger, on_read: Callable[[int], None]
) -> Report:
    """Add a pipe as one capture, a part now and then, so that a crash after days loses little."""
    labels = plan.labelling.of(source)
    task = plan.task([Capture(source.name, (source,), labels)])
    task = dataclasses.replace(task, promptness=Promptness())
    name = ledger.catalogue.free_name(source.name)

    def write(batches: list[pa.RecordBatch]) -> None:
        capture = StoredCapture(name, labels, [], dict(task.report.frames))
        rows = pa.Table.from_batches(batches, plan.schema).combine_chunks().to_batches()
        owners = {as_stored(source.name): capture}
        ledger.write_new([capture], restated(rows, owners, plan.labelling))

    held: list[pa.RecordBatch] = []
    flows = 0
    due = time.monotonic() + PART_SECONDS
    for batch in task.batches(on_read):
        if batch.num_rows:
            held.append(batch)
            flows += batch.num_rows
        if flows >= PART_FLOWS or (flows and time.monotonic() >= due):
            write(held)
            held = []
            flows = 0
            due = time.monotonic() + PART_SECONDS
    if task.report.frames.total():
        write(held)
    return task.report
