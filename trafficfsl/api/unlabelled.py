"""Learns from traffic that has no labels."""

from typing import Any, NamedTuple

import polars as pl

from trafficfsl.api import outputs
from trafficfsl.arguments import checked, is_frame
from trafficfsl.errors import UsageError
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.models.model import Model
from trafficfsl.models.unlabelled import adaptation, descriptions
from trafficfsl.models.unlabelled.discovery import with_groups
from trafficfsl.models.unlabelled.drift import DriftWatch
from trafficfsl.models.unlabelled.survey import survey_columns
from trafficfsl.sources import Source, extraction_like_tables
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import Condition

OWN_COLUMNS = ("group", "sizes", "settings")  # which show that a file is an earlier output


class Adaptation(NamedTuple):
    model: Model
    classes: pl.DataFrame  # as from `drift`, with the number of flows `learned` from the traffic


@checked
def discover(
    flows: Any,
    model: Model | None = None,
    *,
    where: Condition | None = None,
    output: PathLike | None = None,
    rules: PathLike | None = None,
    report: PathLike | None = None,
) -> pl.DataFrame:
    """Return the flows, in order, with the `group` of each: one app or device, or null.

    Args:
        flows: A frame, flow tables or captures. Labels are ignored.
        model: Compare flows with its encoder, and add `known_as`, its class for each group.
        where: Use only the flows that meet this SQL condition or Polars expression.
        output, rules, report: Also write the flows, a CSV to label groups in, or an HTML page.

    >>> trafficfsl.discover("morning.pcap")["group"].min()  # the largest group
    1
    """
    flows_target = outputs.check_output(output, OWN_COLUMNS, [".parquet"]) if output else None
    rules_target = outputs.check_rules_output(rules) if rules else None
    report_target = check_report_output(report) if report else None
    extraction = extraction_like_tables(flows) if model is None else model.extraction_options
    frames = Source(flows, **extraction).read(where=where).telling()
    frame = pl.concat(frames, how="diagonal_relaxed", rechunk=False)
    grouped = with_groups(frame, None if model is None else model.state)
    if flows_target or rules_target:
        grouped = outputs.with_grouping(grouped)
    if flows_target:
        outputs.write_flows(grouped, flows_target)
    if rules_target or report_target:
        groups = describe_groups(grouped)
    if rules_target:
        outputs.write_rules(
            groups.with_columns(grouping=pl.lit(grouped["grouping"].first())), rules_target
        )
    if report_target:
        # Matplotlib takes half a second.
        from trafficfsl.evaluation.reports.groups import write_groups_page

        write_groups_page(grouped, groups, report_target)
    return grouped


@checked
def describe_groups(grouped: Any) -> pl.DataFrame:
    """Return a row for each group in `grouped`, a frame from `discover`, as in its rules file.

    >>> trafficfsl.describe_groups(trafficfsl.discover("morning.pcap"))["title"][0]
    '192.168.1.10: SSH, ...'
    """
    if not is_frame(grouped):
        raise UsageError(f"Expected the frame of `discover`, not {type(grouped).__name__}.")
    return descriptions.describe_groups(pl.DataFrame(grouped))


@checked
def adapt(
    model: Model, flows: Any, all_known: bool = False, *, where: Condition | None = None
) -> Adaptation:
    """Return the adapted model, and each class's drift and number of flows `learned`.

    Args:
        model: The model to start from.
        flows, all_known, where: As for `Model.adapt`.

    >>> adapted, classes = trafficfsl.adapt(model, "morning.pcap")
    """
    source = Source(flows, **model.extraction_options)
    adapted = adaptation.adapt(model.state, source, all_known, where)
    return Adaptation(Model(adapted.state), adapted.classes)


@checked
def drift(model: Model, flows: Any, *, where: Condition | None = None) -> pl.DataFrame:
    """Return for each class its `status` ("as enrolled", "changed" or "not seen") and `likeness`.

    Args:
        model, flows: The model, and recent traffic, which needs no labels.
        where: Use only the flows that meet this SQL condition or Polars expression.

    >>> trafficfsl.drift(model, "office.pcap").filter(status="changed")["class"].to_list()
    []
    """
    watch = DriftWatch(model.state)
    source = Source(flows, **model.extraction_options)
    for frame in source.read(survey_columns(model.state), where).telling():
        watch.add(frame)
    return watch.result()
