"""Says for each class whether its traffic still looks like what was enrolled.

If nothing has changed, an enrolled flow is as close to its nearest flow in the new traffic as the
class's new flows are to each other. That ratio needs no yardstick from the time of enrolment.
"""

from enum import StrEnum

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.groups.activities import credited, in_runs, runs_of
from trafficfsl.models.groups.clients import present_classes
from trafficfsl.models.groups.notes import EVIDENCE_COLUMNS, verdict_notes
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled import pseudo_labels
from trafficfsl.models.unlabelled.communities import membership
from trafficfsl.models.unlabelled.neighbours import OCCASION_SECONDS
from trafficfsl.models.unlabelled.survey import Survey, survey_columns, survey_of
from trafficfsl.models.unlabelled.timeline import StreamSample, sampled_rows
from trafficfsl.table.expressions import MICROSECONDS

MOST_WATCHED = 50_000
LEAST_LIKENESS = 0.75
LIKENESS_SPREAD = 0.2  # for one flow; the mean of few flows must be that much lower to count


class Status(StrEnum):
    AS_ENROLLED = "as enrolled"
    CHANGED = "changed"  # enrol it again
    NOT_SEEN = "not seen"  # it did not run, or has changed beyond recognition


class DriftWatch:
    """Takes a stream of flows in bounded memory. The result does not depend on how it is cut."""

    def __init__(self, state: ModelState) -> None:
        self._state = state
        self._sample = StreamSample(MOST_WATCHED)

    def add(self, frame: pl.DataFrame) -> None:
        wanted = survey_columns(self._state)
        self._sample.add(frame.select(name for name in frame.columns if name in wanted))

    def result(self) -> pl.DataFrame:
        """Return `drift_in` the flows so far, of which there must have been a frame."""
        return drift_in(survey_of(self._state, self._sample.frame()))


def drift_sample(frame: pl.DataFrame) -> pl.DataFrame:
    """Return the only rows of a frame that a `DriftWatch` may keep."""
    return frame[sampled_rows(frame, MOST_WATCHED)]


def drift_in(survey: Survey) -> pl.DataFrame:
    """Return a row for each class: its `status`, and if it was seen its `likeness`."""
    labelled = survey.labelled
    counts = labelled.counts
    recurrence = np.bincount(labelled.labels, survey.echoes.similarities[:, 0]) / counts
    candidates = survey.landings >= pseudo_labels.CANDIDATE_SHARE * counts
    is_seen = _are_present(survey)

    is_its = _flows_of_classes(survey, candidates)
    cohesion = _closeness_to_other_occasions(survey) @ is_its / is_its.sum(axis=0).clip(min=1)
    likeness = (recurrence / cohesion.clip(min=1e-6)).clip(max=1)
    has_changed = likeness + LIKENESS_SPREAD / np.sqrt(counts) < LEAST_LIKENESS
    statuses = np.where(has_changed, Status.CHANGED.value, Status.AS_ENROLLED.value)
    return pl.DataFrame(
        {
            "class": survey.state.classes,
            "status": np.where(is_seen, statuses, Status.NOT_SEEN.value),
            "likeness": pl.Series(np.where(is_seen, likeness, np.nan), nan_to_null=True),
        }
    )


def _are_present(survey: Survey) -> Array:
    """Tell for each class whether `--by client` would list it for any client."""
    timeline = survey.timeline
    start = pl.Series(timeline.seconds * MICROSECONDS).cast(pl.Int64).replace(0, None)
    notes = verdict_notes(survey.judgement).with_columns(
        machine=pl.Series(timeline.clients).set(start.is_null(), None),
        start=start,
        end=start,
        payload_bytes=0,
        **{name: pl.lit(None, kind) for name, kind in EVIDENCE_COLUMNS.items()},
    )
    state = survey.state
    runs = runs_of(in_runs(credited(notes), state.coverage))
    present = present_classes([runs], state.coverage, state.naming)
    return np.isin(np.arange(len(state.classes)), present["nearest"])


def _closeness_to_other_occasions(survey: Survey) -> Array:
    """An enrolled flow has no neighbour from its own occasion either."""
    moments = survey.timeline.moments
    is_apart = np.abs(moments[survey.neighbours.rows] - moments[:, None]) >= OCCASION_SECONDS
    return np.asarray((survey.neighbours.similarities * is_apart).max(axis=1))


def _flows_of_classes(survey: Survey, candidates: Array) -> Array:
    """Return the mask (flows, classes): a class's groups, and the nearest to each of its flows."""
    is_its = membership(survey.grouping.groups, len(candidates)) @ candidates > 0
    has_echo = survey.echoes.similarities[:, 0] > 0
    is_its[survey.echoes.rows[has_echo, 0], survey.labelled.labels[has_echo]] = True
    return np.asarray(is_its)
