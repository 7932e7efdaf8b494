"""Carries out a plan: into one Parquet file, or into a folder of parts."""

import itertools
import os
from typing import Any

import pyarrow as pa

from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.extract.plan import Plan, Run, table_metadata
from trafficfsl.extract.report import Report
from trafficfsl.storage import PathLike, locate, shown
from trafficfsl.table.writing import write_table

FOLDER_ENDS = ("/", os.sep)


def check_output_name(output: PathLike) -> None:
    if not shown(output).lower().endswith((".parquet", *FOLDER_ENDS)):
        raise UsageError(
            f"The output, {shown(output)}, must end in .parquet, or in / for a folder of parts."
        )


def write_output(plan: Plan, output: PathLike, scheduler: str | None = None) -> Report:
    if scheduler:
        plan.check_can_use_cluster()
    target = locate(output)
    if shown(output).endswith(FOLDER_ENDS):
        from trafficfsl.extract.parts.folder import update_folder

        return update_folder(plan, target, scheduler)

    def write(run: Run[pa.RecordBatch]) -> Report:
        def metadata() -> dict[str, Any]:
            check_something_read(run.report)  # or an earlier table would give way to an empty one
            return table_metadata(run.report)

        write_table(target, plan.schema, run, metadata)
        return run.report

    if not scheduler:
        return plan.run_into(write)
    by_task: Run[list[pa.RecordBatch]] = plan.run_on_cluster(scheduler, list)
    return write(Run(itertools.chain.from_iterable(by_task), by_task.report))


def check_something_read(report: Report) -> None:
    if not report.files_done and not report.flows:
        nothing = (
            f"Found no capture among {report.files_ignored:,} files. Name pcap or pcapng files."
        )
        raise TrafficError("\n".join(report.failures.values()) or nothing)
