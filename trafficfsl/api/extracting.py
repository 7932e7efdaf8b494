"""Extracts captures to disk. It does without Polars, whose import would slow the command."""

import os
from typing import Any

import pyarrow as pa

from trafficfsl.arguments import as_list, checked
from trafficfsl.errors import UsageError
from trafficfsl.extract.plan import Plan, plan_extraction
from trafficfsl.extract.report import Report, Stream
from trafficfsl.storage import PathLike, locate, shown
from trafficfsl.table.parquet import write_table

FOLDER_ENDS = ("/", os.sep)


@checked
def extract_table(
    inputs: Any,
    output: PathLike,
    *,
    scheduler: str | None = None,
    keep_going: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Write the flow table of captures, and return what `trafficfsl extract --json` prints.

    Args:
        inputs, keep_going, options: As for `extract_flows`. The readable captures are written
            before an error is raised for the others.
        output: A .parquet file, or a text that ends in "/" for a folder of parts to add to.
        scheduler: The address of a Dask cluster to run on.

    >>> trafficfsl.extract_table("examples", "parts/")["flows"]
    128
    """
    if not shown(output).lower().endswith((".parquet", *FOLDER_ENDS)):
        raise UsageError(
            f"The output, {shown(output)}, must end in .parquet, or in / for a folder of parts."
        )
    plan = plan_extraction(as_list(inputs), **options)
    report = write_output(plan, output, scheduler)
    report.tell(keep_going)
    rules = plan.labelling.rules.rules if plan.labelling.rules else ()
    return report.to_dict() | {"rule_labels": {str(rule.line): rule.label for rule in rules}}


def write_output(plan: Plan, output: PathLike, scheduler: str | None = None) -> Report:
    if scheduler:
        plan.check_can_use_cluster()
    target = locate(output)
    if shown(output).endswith(FOLDER_ENDS):
        from trafficfsl.extract.parts.folder import update_folder

        return update_folder(plan, target, scheduler)

    def write(batches: Stream[pa.RecordBatch]) -> Report:
        def metadata() -> dict[str, Any]:
            batches.report.check_something_read()  # or an empty table would replace a good one
            return batches.report.table_metadata()

        write_table(target, plan.schema, batches, metadata)
        return batches.report

    return (
        write(Stream(plan.run_on_cluster(scheduler, list))) if scheduler else plan.run_into(write)
    )
