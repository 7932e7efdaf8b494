"""Improves a model from unlabelled traffic.

A class finds its groups by the flows that the user labelled, never by those of an earlier round.
So an error has nothing to build on, and a class cannot wander.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl import progress
from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.kept import KeptFlows
from trafficfsl.models.enrolling import with_adapted
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled import claiming, memory
from trafficfsl.models.unlabelled.all_known import label_all
from trafficfsl.models.unlabelled.checking import Trial
from trafficfsl.models.unlabelled.communities import NO_GROUP
from trafficfsl.models.unlabelled.drift import drift_in
from trafficfsl.models.unlabelled.survey import Survey, survey_columns, survey_of
from trafficfsl.models.unlabelled.timeline import StreamSample
from trafficfsl.sources import Source

MOST_SURVEYED = 100_000
LEAST_CONFIDENCE = 0.5  # of a label, where all traffic is known
SECONDS_A_CAPTURE = 120  # calibration holds learned background out in stretches of this length
MOST_TRIALS = 3


class Adapted(NamedTuple):
    state: ModelState
    classes: pl.DataFrame  # `drift_in` the traffic, and the number of flows `learned` from it


def adapt(state: ModelState, source: Source, all_known: bool, where: str | None) -> Adapted:
    sample = StreamSample(MOST_SURVEYED)
    for frame in source.read(survey_columns(state), where).telling():
        sample.add(frame)
    with progress.stage("Adapting", None):
        survey = survey_of(state, sample.frame())
        if len(survey.flows) == 0:
            raise TrafficError("There is no flow with a payload to learn from.")
        if all_known:
            labels = label_all(survey).where_sure(LEAST_CONFIDENCE)
            is_unknown = None
        else:
            is_unknown = claiming.unknown_flows(survey)
            labels = _with_gains(state, survey, claiming.claimed_flows(survey), is_unknown)
        counts = _counts(labels, len(state.classes))
        if counts.any():
            state = with_adapted(state, learned_from(state, survey, labels, is_unknown))
    return Adapted(state, drift_in(survey).with_columns(learned=counts))


def learned_from(
    state: ModelState, survey: Survey, labels: Array, is_unknown: Array | None
) -> Examples:
    """Return all that the model would have learned, given these labels for the survey's flows."""
    stretches = survey.timeline.moments // SECONDS_A_CAPTURE

    def kept(labels: Array) -> KeptFlows:
        rows = np.flatnonzero(labels != NO_GROUP)
        flows = state.learner.reader.read_beside(survey.frame[rows])
        weights = np.full(len(rows), memory.WEIGHT, np.float32)
        examples = Examples(flows, labels[rows], stretches[rows], len(state.classes), weights)
        return KeptFlows.of(examples, state.contents.next_enrolment)

    background = None if is_unknown is None else kept(np.where(is_unknown, 0, NO_GROUP))
    return memory.merged(state.contents, kept(labels), background)


def _with_gains(state: ModelState, survey: Survey, labels: Array, is_unknown: Array) -> Array:
    """Drop the labels of classes that show no gain, until all that are left do."""
    if (labels == NO_GROUP).all():
        return labels
    trial = Trial(state)
    for _ in range(MOST_TRIALS):
        is_changed = _counts(labels, len(state.classes)) > 0
        if not is_changed.any():
            break
        failures = trial.failures(learned_from(state, survey, labels, is_unknown), is_changed)
        if not failures.any():
            return labels
        labels = np.where(np.isin(labels, np.flatnonzero(failures)), NO_GROUP, labels)
    return np.full_like(labels, NO_GROUP)


def _counts(labels: Array, class_count: int) -> Array:
    return np.bincount(labels[labels != NO_GROUP], minlength=class_count)
