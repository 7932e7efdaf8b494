"""From a source of flows to the rows of a prediction: as a stream here, or on a cluster."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from trafficfsl.extract.meter import Promptness
from trafficfsl.extract.report import Reading
from trafficfsl.models.capabilities import ChoosesScope
from trafficfsl.models.data.requirements import STORED_VIEWS
from trafficfsl.models.groups import context
from trafficfsl.models.groups.foreground import NEIGHBOURS
from trafficfsl.models.predicting.answers import Findings, Site, named_rows
from trafficfsl.models.predicting.batches import JudgedBatch, columns_read, judged_batches
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.state import ModelState
from trafficfsl.sources import Frames, Source
from trafficfsl.table.expressions import MICROSECONDS

__all__ = ["Findings", "Request", "named_rows", "needs_whole_flows", "predictions_of"]

REMEMBERED = 600 * MICROSECONDS  # by a live context


def predictions_of(
    state: ModelState, source: Source, request: Request, findings: Findings | None = None
) -> Frames:
    """Yield at least one frame of predictions. The `findings` of a report see every batch."""
    state = state.with_false_alarms(request.false_alarms)
    is_live = request.live and source.has_pipe
    results = source.map(
        functools.partial(judged_batches, request=request),
        state,
        columns=columns_read(state, request),
        where=request.where,
        promptness=_promptness(state) if is_live and request.by is None else None,
        scheduler=request.scheduler,
    )

    def batches() -> Iterator[JudgedBatch]:
        if source.has_captures and request.scheduler is None:
            # Their first flows take a while to end. Later, the meter would wait for the index.
            ThreadPoolExecutor(1).submit(lambda: state.classifier.index)
        for batch in itertools.chain.from_iterable(results):
            if findings:
                findings.add(batch)
            yield batch

    def reading() -> Reading[pl.DataFrame]:
        if is_live and request.is_in_context:
            yield from _in_live_context(state, batches())
        elif request.by or request.is_in_context:
            site = Site(state, request)
            for batch in batches():
                site.add(batch)
            yield from site.rows()
        else:
            yield from (batch.predictions for batch in batches())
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
