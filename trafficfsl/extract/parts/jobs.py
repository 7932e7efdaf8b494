"""Makes jobs of claims, and runs them in threads or on a cluster."""

import contextlib
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from trafficfsl.cluster import map_on_cluster
from trafficfsl.extract.parts.claims import Claim
from trafficfsl.extract.parts.digesting import ALL_FRAMES
from trafficfsl.extract.parts.drafts import Drafted, Job, write_draft
from trafficfsl.extract.parts.ledger import Ledger
from trafficfsl.extract.plan import Plan
from trafficfsl.storage import discard, temporary_beside


def job_for(
    claims: Sequence[Claim], plan: Plan, ledger: Ledger, part: str | None, taken_names: set[str]
) -> Job:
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
    return Job(
        plan.task(captures),
        names,
        [stretch.file for stretch in stretches],
        [stretch.skipped if part else ALL_FRAMES for stretch in stretches],
        ledger.settings,
        temporary_beside(ledger.folder.child(part)) if part else None,
    )


@contextlib.contextmanager
def running(
    jobs: Sequence[Job], width: int, scheduler: str | None, on_read: Callable[[int], None]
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
    jobs: Sequence[Job], scheduler: str, on_read: Callable[[int], None]
) -> Generator[Drafted, None, None]:
    for job, drafted in zip(jobs, map_on_cluster(scheduler, write_draft, jobs), strict=True):
        on_read(sum(source.size for source in job.task.sources))
        yield drafted


def _in_threads(
    jobs: Sequence[Job], width: int, on_read: Callable[[int], None]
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
