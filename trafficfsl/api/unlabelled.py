"""Learns from traffic that has no labels."""

from typing import Any, NamedTuple

import polars as pl

from trafficfsl.api import group_files
from trafficfsl.arguments import checked
from trafficfsl.errors import UsageError
from trafficfsl.evaluation.reports import check_report_output
from trafficfsl.extract.inputs import is_frame
from trafficfsl.models.model import Model
from trafficfsl.models.unlabelled import adaptation, descriptions
from trafficfsl.models.unlabelled.discovery import with_groups
from trafficfsl.models.unlabelled.drift import DriftWatch
from trafficfsl.models.unlabelled.survey import survey_columns
from trafficfsl.sources import Source, extraction_like_tables
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import Condition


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

    With a model, its encoder compares the flows, and `known_as` is the class that it takes a group
    for. `output` names a flow table to write as well, `rules` a CSV file in which to label the
    groups, and `report` an HTML page.
    """
    flows_target = group_files.check_flows_output(output) if output else None
    rules_target = group_files.check_rules_output(rules) if rules else None
    report_target = check_report_output(report) if report else None
    extraction = extraction_like_tables(flows) if model is None else model.extraction_options
    frames = Source(flows, **extraction).read(where=where).telling()
    frame = pl.concat(frames, how="diagonal_relaxed", rechunk=False)
    grouped = with_groups(frame, None if model is None else model.state)
    if flows_target or rules_target:
        grouped = group_files.with_grouping(grouped)
    if flows_target:
        group_files.write_flows(grouped, flows_target)
    if rules_target or report_target:
        groups = describe_groups(grouped)
    if rules_target:
        group_files.write_rules(
            groups.with_columns(grouping=pl.lit(grouped["grouping"].first())), rules_target
        )
    if report_target:
        # Matplotlib takes half a second.
        from trafficfsl.evaluation.reports.groups import write_groups_page

        write_groups_page(grouped, groups, report_target)
    return grouped


@checked
def describe_groups(grouped: Any) -> pl.DataFrame:
    """Return a row for each group in a frame from `discover`: what its rules file holds."""
    if not is_frame(grouped):
        raise UsageError(f"Expected the frame of `discover`, not {type(grouped).__name__}.")
    return descriptions.describe_groups(pl.DataFrame(grouped))


@checked
def adapt(
    model: Model, flows: Any, all_known: bool = False, *, where: Condition | None = None
) -> Adaptation:
    """Return the model of `Model.adapt`, and what was found of each class."""
    source = Source(flows, **model.extraction_options)
    adapted = adaptation.adapt(model.state, source, all_known, where)
    return Adaptation(Model(adapted.state), adapted.classes)


@checked
def drift(model: Model, flows: Any, *, where: Condition | None = None) -> pl.DataFrame:
    """Return for each class whether its traffic is "as enrolled", "changed" or "not seen"."""
    watch = DriftWatch(model.state)
    source = Source(flows, **model.extraction_options)
    for frame in source.read(survey_columns(model.state), where).telling():
        watch.add(frame)
    return watch.result()
