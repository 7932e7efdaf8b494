"""From a source of flows to the rows of a prediction: as a stream here, or on a cluster."""

import functools
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import polars as pl

from trafficfsl.errors import UsageError
from trafficfsl.extract.report import Report
from trafficfsl.models.capabilities import Explains
from trafficfsl.models.data.requirements import STORED_VIEWS
from trafficfsl.models.scoring import JudgedFrame, judge_frame
from trafficfsl.models.state import ModelState
from trafficfsl.models.verdicts.captures import ByCapture
from trafficfsl.models.verdicts.clients import ByClient
from trafficfsl.models.verdicts.flows import verdict_columns
from trafficfsl.models.verdicts.groups import Pool
from trafficfsl.sources import Frames, Source
from trafficfsl.table.schema import IDENTIFYING_COLUMNS

SIZES_SHOWN = 10  # of each enrolled flow in an explanation
POOLS: dict[str, type[Pool]] = {"capture": ByCapture, "client": ByClient}


@dataclass(frozen=True)
class Request:
    by: str | None = None
    explain: bool = False
    where: str | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.by is not None and self.by not in POOLS:
            raise UsageError(f"by must be {' or '.join(POOLS)}, not {self.by!r}.")
        if self.by and self.explain:
            raise UsageError("Explanations are of single flows. Leave out --by or --explain.")


def predictions_of(state: ModelState, source: Source, request: Request) -> Frames:
    """Yield the predictions of each batch or, when pooling, those of all groups at the end."""
    pieces = source.map(
        functools.partial(_predict_piece, request=request),
        state,
        columns={*state.learner.reader.columns, *IDENTIFYING_COLUMNS},
        where=request.where,
        early=_packets_enough(state),
        scheduler=request.scheduler,
    )
    if request.by is None:
        return pieces
    return Frames(_pooled(_pool(state, request.by), pieces), pieces.is_live)


def _packets_enough(state: ModelState) -> int:
    """Return the packets after which a flow on a pipe can be judged, or 0 for its end."""
    reader = state.learner.reader
    if STORED_VIEWS in reader.reads:
        return 0
    packets = state.settings.packets
    return min(reader.requirements.first_packets or packets, packets)


def _pool(state: ModelState, by: str) -> Pool:
    return POOLS[by](state.classes, state.calibration, state.false_alarms)


def _pooled(pool: Pool, pieces: Frames) -> Generator[pl.DataFrame, None, Report]:
    yield pool.verdicts(pieces)
    return pieces.report


def _predict_piece(frame: pl.DataFrame, state: ModelState, request: Request) -> pl.DataFrame:
    """Return the frame's predictions or, when pooling, its part of the groups' evidence."""
    judged = judge_frame(state, frame)
    present = judged.present
    if request.by is not None:
        return _pool(state, request.by).evidence(frame, present, judged.judgement)
    found = verdict_columns(state.classes, judged.judgement)
    if request.explain:
        found = found.hstack(_explanations(judged))
    if not present.all():
        rows = pl.Series(np.cumsum(present) - 1).set(pl.Series(~present), None)
        found = found.select(pl.all().gather(rows))
    names = [name for name in IDENTIFYING_COLUMNS if name in frame.columns]
    return frame.select(names).hstack(found) if names else found


def _explanations(judged: JudgedFrame) -> pl.DataFrame:
    state = judged.state
    enrolled = state.enrolled
    if not isinstance(state.learner, Explains):
        raise UsageError("Only the method fingerprint can explain its predictions.")
    nearest = judged.judgement.nearest
    neighbours, sizes = state.learner.explain(state.head, enrolled, judged.flows, nearest)
    numbers = np.empty(len(enrolled), np.int64)
    for rows in enrolled.rows_by_class():
        numbers[rows] = np.arange(len(rows)) + 1
    described = {}
    for row in {row for rows in neighbours for row in rows}:
        first = enrolled.flows.sizes[enrolled.flows.offsets[row] : enrolled.flows.offsets[row + 1]]
        listed = " ".join(map(str, first[:SIZES_SHOWN].tolist()))
        described[row] = f"{state.classes[enrolled.labels[row]]} #{numbers[row]} [{listed}]"
    return pl.DataFrame(
        {
            "nearest_flows": [[described[r] for r in rows] for rows in neighbours],
            "deciding_sizes": sizes,
        },
        {"nearest_flows": pl.List(pl.String), "deciding_sizes": pl.List(pl.Int32)},
    )
