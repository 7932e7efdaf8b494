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
from trafficfsl.models.predicting.answers import Findings, answers
from trafficfsl.models.predicting.batches import JudgedBatch, columns_read, judged_batches
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.state import ModelState
from trafficfsl.sources import Frames, Source
from trafficfsl.sources.frames import Reading

__all__ = ["Findings", "Request", "predictions_of"]

QUIET_SECONDS = 1.0  # an app keeps its connections open long after they have said enough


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
        early=_promptness(state, is_announcing=is_live and request.by not in (None, "capture")),
        scheduler=request.scheduler,
    )

    def reading() -> Reading[pl.DataFrame]:
        findings = Findings(state, request) if for_report else None
        batches = itertools.chain.from_iterable(results)
        seen = batches if findings is None else _shown_to(findings, batches)
        yield from answers(state, request, seen)
        if write_report and findings:
            write_report(findings)
        return results.report

    return Frames(reading(), results.is_live)


def _promptness(state: ModelState, is_announcing: bool) -> Promptness:
    """Say when a flow on a pipe can be judged."""
    learner = state.learner
    reader = learner.reader
    needs_whole_flows = STORED_VIEWS in reader.reads
    if isinstance(learner, ChoosesScope):
        needs_whole_flows = learner.reads_whole_flows(state.head)
    if needs_whole_flows:
        return Promptness(closed=True)
    packets = min(
        reader.requirements.first_packets or state.settings.packets, state.settings.packets
    )
    return Promptness(True, packets, QUIET_SECONDS if is_announcing else None)


def _shown_to(findings: Findings, batches: Iterable[JudgedBatch]) -> Iterator[JudgedBatch]:
    for batch in batches:
        findings.add(batch)
        yield batch
