"""Adds a pipe to a folder of parts, as a capture of its own."""

import dataclasses
import time
from collections.abc import Callable

import pyarrow as pa

from trafficfsl.extract.live import Promptness
from trafficfsl.extract.parts.footer import StoredCapture
from trafficfsl.extract.parts.ledger import Ledger
from trafficfsl.extract.parts.rows import as_stored, restated
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.reading.sources import Capture, CaptureFile
from trafficfsl.extract.report import Report

PART_SECONDS = 60
PART_FLOWS = 100_000


def follow_pipe(
    source: CaptureFile, plan: Plan, ledger: Ledger, on_read: Callable[[int], None]
) -> Report:
    """Write a part now and then, so that a pipe which runs for days loses little in a crash."""
    labels = plan.labelling.of(source)
    task = plan.task([Capture(source.name, (source,), labels)])
    task = dataclasses.replace(task, live=Promptness())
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
