"""Extracts captures to disk. It does without Polars, whose import would slow the command."""

from typing import Any

from trafficfsl.arguments import checked
from trafficfsl.extract.inputs import as_list
from trafficfsl.extract.output import check_output_name, write_output
from trafficfsl.extract.plan import plan_extraction
from trafficfsl.storage import PathLike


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
    check_output_name(output)
    plan = plan_extraction(as_list(inputs), **options)
    report = write_output(plan, output, scheduler)
    report.tell(keep_going)
    rules = plan.labelling.rules.rules if plan.labelling.rules else ()
    return report.to_dict() | {"rule_labels": {str(rule.line): rule.label for rule in rules}}
