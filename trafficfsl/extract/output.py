"""Carries out a plan: into one Parquet file, or into a folder of parts."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from trafficfsl.cluster import map_on_cluster
from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.extract.plan import Plan, table_metadata
from trafficfsl.extract.report import Report
from trafficfsl.extract.task import Task
from trafficfsl.storage import PathLike, locate, shown
from trafficfsl.table.writing import write_table


def check_output_name(output: PathLike) -> None:
    if not shown(output).lower().endswith((".parquet", "/")):
        raise UsageError(
            f"The output, {shown(output)}, must end in .parquet, or in / for a folder of parts."
        )


def write_output(plan: Plan, output: PathLike, scheduler: str | None = None) -> None:
    check_output_name(output)
    if scheduler and plan.has_pipe:
        raise UsageError("A cluster cannot read a pipe. Leave out --scheduler.")
    target = locate(output)
    if shown(output).endswith("/"):
        from trafficfsl.extract.parts.folder import update_folder

        update_folder(plan, target, scheduler)
        return

    def metadata() -> dict[str, Any]:
        check_something_read(plan.report)  # or an earlier table would give way to an empty one
        return table_metadata(plan.report)

    batches = _batches_from_cluster(plan, scheduler) if scheduler else plan.batches()
    write_table(target, plan.labelling.schema, batches, metadata)


def check_something_read(report: Report) -> None:
    if not report.files_done and not report.flows:
        nothing = (
            f"Found no capture among {report.files_ignored:,} files. Name pcap or pcapng files."
        )
        raise TrafficError("\n".join(report.failures.values()) or nothing)


def _batches_from_cluster(plan: Plan, scheduler: str) -> Iterator[pa.RecordBatch]:
    tasks = plan.tasks(plan.captures())
    for task, (batches, report) in zip(tasks, map_on_cluster(scheduler, _run, tasks), strict=True):
        plan.on_read(sum(source.size for source in task.sources))
        plan.report.add(report)
        yield from batches


def _run(task: Task) -> tuple[list[pa.RecordBatch], Report]:
    return list(task.batches()), task.report
