"""From a source of flows to the rows of a prediction: as a stream here, or on a cluster."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

import polars as pl

from trafficfsl.errors import UsageError
from trafficfsl.extract.live import Promptness
from trafficfsl.models.capabilities import ChoosesScope
from trafficfsl.models.data.requirements import STORED_VIEWS
from trafficfsl.models.groups import context
from trafficfsl.models.groups.foreground import NEIGHBOURS
from trafficfsl.models.predicting.answers import Findings, answers, named_rows
from trafficfsl.models.predicting.batches import JudgedBatch, columns_read, judged_batches
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.state import ModelState
from trafficfsl.sources import Frames, Source
from trafficfsl.sources.frames import Reading
from trafficfsl.table.expressions import MICROSECONDS

__all__ = ["Findings", "Request", "named_rows", "needs_whole_flows", "predictions_of"]

REMEMBERED = 600 * MICROSECONDS  # by a live context


def predictions_of(
    state: ModelState,
    source: Source,
    request: Request,
    write_report: Callable[[Findings], None] | None = None,
) -> Frames:
    """Yield at least one frame of predictions. `write_report` is called after the last."""
    if request.local and request.by != "host" and write_report is None:
        raise UsageError("--local says which machines are hosts. Add --by host, or leave it out.")
    if request.false_alarms is not None:
        state = dataclasses.replace(state, false_alarms=request.false_alarms)
    for_report = write_report is not None
    is_live = request.live and source.has_pipe
    results = source.map(
        functools.partial(judged_batches, request=request, for_report=for_report),
        state,
        columns=columns_read(state, request, for_report),
        where=request.where,
        early=_promptness(state) if is_live and request.by is None else None,
        scheduler=request.scheduler,
    )

    def reading() -> Reading[pl.DataFrame]:
        findings = Findings(state, request) if for_report else None
        batches = itertools.chain.from_iterable(results)
        seen = batches if findings is None else _shown_to(findings, batches)
        if is_live and request.is_in_context:
            yield from _in_live_context(state, seen)
        else:
            yield from answers(state, request, seen)
        if write_report and findings:
            write_report(findings)
        return results.report

    return Frames(reading(), results.is_live)


def needs_whole_flows(state: ModelState) -> bool:
    if isinstance(state.learner, ChoosesScope):
        return state.learner.reads_whole_flows(state.head)
    return STORED_VIEWS in state.learner.reader.reads


def _promptness(state: ModelState) -> Promptness:
    """Say when a flow on a pipe can be judged for good."""
    if needs_whole_flows(state):
        return Promptness(closed=True)
    first_packets = state.learner.reader.requirements.first_packets
    return Promptness(True, min(first_packets or state.settings.packets, state.settings.packets))


def _in_live_context(state: ModelState, batches: Iterable[JudgedBatch]) -> Iterator[pl.DataFrame]:
    """On a pipe, a flow is judged at once, in the light of those that came before it."""
    earlier: list[pl.DataFrame] = []
    for batch in batches:
        notes = batch.notes.drop_nulls("start").with_columns(machine="client")
        recent = pl.concat([*earlier, notes]).sort(context.CLIENT_ORDER)
        concerned = recent.filter(pl.col("client").is_in(notes["client"].implode()))
        verdicts = context.rejudged(concerned, state.coverage, state.naming).drop_nulls("row")
        yield context.revised(batch.predictions, verdicts, state.naming)
        if len(notes):  # by the batch's time, which a stray stamp or a clock's step leaves behind
            is_fresh = (pl.col("start") - notes["start"].median()).abs() <= REMEMBERED
            is_near = pl.int_range(pl.len()).reverse().over("client") < NEIGHBOURS
            earlier = [recent.filter(is_fresh, is_near).with_columns(row=pl.lit(None, pl.Int64))]


def _shown_to(findings: Findings, batches: Iterable[JudgedBatch]) -> Iterator[JudgedBatch]:
    for batch in batches:
        findings.add(batch)
        yield batch
