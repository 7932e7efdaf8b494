"""Brings a folder of parts up to date."""

import contextlib
import dataclasses
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from trafficfsl.cluster import map_on_cluster
from trafficfsl.extract.live import Promptness
from trafficfsl.extract.parts import changes
from trafficfsl.extract.parts.claims import Claim, Group, each_alone, joined_claims, unread_files
from trafficfsl.extract.parts.digesting import ALL_FRAMES
from trafficfsl.extract.parts.drafts import Drafted, Job, write_draft
from trafficfsl.extract.parts.footer import StoredCapture
from trafficfsl.extract.parts.input_files import InputFile
from trafficfsl.extract.parts.ledger import Ledger
from trafficfsl.extract.parts.part_files import exclusive, part_names
from trafficfsl.extract.parts.relabelling import follow_files
from trafficfsl.extract.parts.rows import as_stored, restated
from trafficfsl.extract.plan import Plan, in_tasks, joined
from trafficfsl.extract.reading.sources import Capture, Source
from trafficfsl.extract.report import Report
from trafficfsl.storage import Location, discard, temporary_beside

JOIN_ATTEMPTS = 4  # each but the first only if a piece is not what it was a moment before
PIPE_PART_SECONDS = 60
PIPE_PART_FLOWS = 100_000


def update_folder(plan: Plan, folder: Location, scheduler: str | None) -> Report:
    with exclusive(folder), plan.showing_progress() as on_read:
        update = _Update(plan, folder, scheduler, on_read)
        update.add_files()
        for source in plan.sources:
            if source.is_pipe:
                update.follow_pipe(source)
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
        if self._plan.join:
            self._join_files()
        else:
            self._extract(each_alone(unread_files(ledger.catalogue, self._files)))
        follow_files(ledger, self._files, self._plan, self.report)
        ledger.save()
        if not ledger.folder.is_local:  # which has no lock
            ledger.load()
            changes.drop_copies(ledger)
            ledger.save()
        self._count_files()

    def _join_files(self) -> None:
        """Joined rows cannot be parted, so learn first which files hold what the folder has."""
        catalogue = self.ledger.catalogue
        if self.ledger.part_of:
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
            self._job(task, part if keeps_rows else None, names) for task, part in zip(tasks, parts)
        ]
        with _drafts_removed_on_failure(jobs), contextlib.closing(self._run(jobs)) as results:
            for task, part, job, drafted in zip(tasks, parts, jobs, results, strict=True):
                self._learn(job, drafted)
                if job.draft:
                    self._commit(task, part, job.draft, drafted)

    def _job(self, claims: Sequence[Claim], part: str | None, taken_names: set[str]) -> Job:
        groups = [group for claim in claims for group in claim]
        captures = [self._capture(group) for group in groups]
        names = []
        for capture in captures:
            names.append(self.ledger.catalogue.free_name(capture.name, taken_names))
            taken_names.add(names[-1])
        by_name = {each.file.source.name: each for group in groups for each in group.stretches}
        stretches = [by_name[source.name] for capture in captures for source in capture.sources]
        return Job(
            self._plan.task(captures),
            names,
            [stretch.file for stretch in stretches],
            [stretch.skipped if part else ALL_FRAMES for stretch in stretches],
            self.ledger.settings,
            temporary_beside(self.ledger.folder.child(part)) if part else None,
        )

    def _capture(self, group: Group) -> Capture:
        sources = [stretch.file.source for stretch in group.stretches]
        if len(sources) > 1:
            return joined(sources, group.labels)
        return Capture(sources[0].name, (sources[0],), group.labels)

    def _run(self, jobs: list[Job]) -> Generator[Drafted, None, None]:
        if self._scheduler:
            results = map_on_cluster(self._scheduler, write_draft, jobs)
            for job, drafted in zip(jobs, results, strict=True):
                self._on_read(sum(source.size for source in job.task.sources))
                yield drafted
            return
        stopped = threading.Event()

        def on_read(count: int) -> None:
            if stopped.is_set():
                raise KeyboardInterrupt
            self._on_read(count)

        pool = ThreadPoolExecutor(self._plan.width)
        try:
            yield from pool.map(lambda job: write_draft(job, on_read), jobs)
        finally:
            stopped.set()
            pool.shutdown(cancel_futures=True)

    def _learn(self, job: Job, drafted: Drafted) -> None:
        for file, content in zip(job.files, drafted.contents):
            file.content = content
            file.is_read = True
            file.has_failed = file.source.name in drafted.report.failures
            if content:
                self.ledger.catalogue.comparer.can_read(content, file.source)
        self.report.failures |= drafted.report.failures
        self.report.warnings = list(dict.fromkeys(self.report.warnings + drafted.report.warnings))

    def _commit(
        self, claims: Sequence[Claim], part: str, draft: Location, drafted: Drafted
    ) -> None:
        captures = iter(drafted.captures)
        by_claim = [list(itertools.islice(captures, len(claim))) for claim in claims]
        flows = {capture: drafted.flows[capture.name] for capture in drafted.captures}
        taken = changes.commit(self.ledger, draft, part, by_claim)
        for group, capture in zip(itertools.chain(*claims), drafted.captures):
            if capture in taken:
                self.report.flows += flows[capture]
                self.report.frames.update(capture.outcomes)
                for stretch in group.stretches:
                    stretch.file.is_stored = True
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

    def follow_pipe(self, source: Source) -> None:
        """Write a part now and then, so that a pipe which runs for days loses little in a crash."""
        labels = self._plan.labelling.of(source)
        task = self._plan.task([Capture(source.name, (source,), labels)])
        task = dataclasses.replace(task, live=Promptness())
        name = self.ledger.catalogue.free_name(source.name)

        def write(batches: list[pa.RecordBatch]) -> None:
            capture = StoredCapture(name, labels, [], dict(task.report.frames))
            rows = pa.Table.from_batches(batches, self._plan.schema).combine_chunks().to_batches()
            owners = {as_stored(source.name): capture}
            self.ledger.write_new([capture], restated(rows, owners, self._plan.labelling))

        held: list[pa.RecordBatch] = []
        flows = 0
        due = time.monotonic() + PIPE_PART_SECONDS
        for batch in task.batches(self._on_read):
            if batch.num_rows:
                held.append(batch)
                flows += batch.num_rows
            if flows >= PIPE_PART_FLOWS or (flows and time.monotonic() >= due):
                write(held)
                held = []
                flows = 0
                due = time.monotonic() + PIPE_PART_SECONDS
        if task.report.frames.total():
            write(held)
        self.report.add(task.report)


@contextlib.contextmanager
def _drafts_removed_on_failure(jobs: Sequence[Job]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for job in jobs:
            if job.draft and job.draft.is_local:  # a store's are many requests away, and hidden
                discard(job.draft)
        raise


def _bytes_in(claim: Claim) -> int:
    return sum(stretch.file.source.size for group in claim for stretch in group.stretches)
