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
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples, places_in
from trafficfsl.models.data.support import Origin, StoredFlows, SupportSet
from trafficfsl.models.enrolment import with_adapted
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled import pseudo_labels
from trafficfsl.models.unlabelled.communities import NO_GROUP
from trafficfsl.models.unlabelled.drift import drift_in
from trafficfsl.models.unlabelled.gain_check import GainCheck
from trafficfsl.models.unlabelled.survey import Survey, survey_columns, survey_of
from trafficfsl.models.unlabelled.timeline import StreamSample
from trafficfsl.sources import Source
from trafficfsl.table.filtering import Condition

MOST_SURVEYED = 100_000
LEAST_CONFIDENCE = 0.5  # of a label, where all traffic is known
SECONDS_A_CAPTURE = 120  # calibration holds learned background out in stretches of this length
MOST_CHECKS = 3

# What a model keeps of the flows that it labelled itself, however often it adapts:
WEIGHT = 0.3  # of such a flow, beside 1 for one with a user's label
MOST_A_CLASS = 500
MOST_IN_ALL = 30_000
MOST_BACKGROUND = 4000


class Adapted(NamedTuple):
    state: ModelState
    classes: pl.DataFrame  # `drift_in` the traffic, and the number of flows `learned` from it


def adapt(state: ModelState, source: Source, all_known: bool, where: Condition | None) -> Adapted:
    sample = StreamSample(MOST_SURVEYED)
    for frame in source.read(survey_columns(state), where).telling():
        sample.add(frame)
    with progress.stage("Adapting", None):
        survey = survey_of(state, sample.frame())
        if len(survey.flows) == 0:
            raise TrafficError("There is no flow with a payload to learn from.")
        state, labels = (_vouched_for if all_known else _checked)(state, survey)
    return Adapted(state, drift_in(survey).with_columns(learned=_counts(labels, state)))


def _vouched_for(state: ModelState, survey: Survey) -> tuple[ModelState, Array]:
    """Return the adapted model, and the label that each of the survey's flows got."""
    labels = pseudo_labels.label_all(survey).where_sure(LEAST_CONFIDENCE)
    if (labels == NO_GROUP).all():
        return state, labels
    return with_adapted(state, learned_from(state, survey, labels, None)), labels


def _checked(state: ModelState, survey: Survey) -> tuple[ModelState, Array]:
    """Likewise, but drop the labels of classes that show no gain, until all that are left do."""
    labels = pseudo_labels.claimed_flows(survey)
    if (labels == NO_GROUP).all():
        return state, labels
    is_unknown = pseudo_labels.unknown_flows(survey)
    check = GainCheck(state, survey, is_unknown)
    for _ in range(MOST_CHECKS):
        adapted = with_adapted(state, learned_from(state, survey, labels, is_unknown))
        failures = check.failures(adapted, is_changed=_counts(labels, state) > 0)
        if not failures.any():
            return adapted, labels
        labels = np.where(np.isin(labels, np.flatnonzero(failures)), NO_GROUP, labels)
        if (labels == NO_GROUP).all():
            break
    return state, np.full_like(labels, NO_GROUP)


def learned_from(
    state: ModelState, survey: Survey, labels: Array, is_unknown: Array | None
) -> Examples:
    """Return all that the model would have learned, given these labels for the survey's flows."""
    stretches = survey.timeline.moments // SECONDS_A_CAPTURE

    def kept(labels: Array) -> StoredFlows:
        rows = np.flatnonzero(labels != NO_GROUP)
        flows = state.learner.reader.read_beside(survey.frame[rows])
        weights = np.full(len(rows), WEIGHT, np.float32)
        examples = Examples(flows, labels[rows], stretches[rows], len(state.classes), weights)
        return StoredFlows.of(examples, state.support.next_enrolment)

    background = None if is_unknown is None else kept(np.where(is_unknown, 0, NO_GROUP))
    return _with_earlier(state.support, kept(labels), background)


def _counts(labels: Array, state: ModelState) -> Array:
    return np.bincount(labels[labels != NO_GROUP], minlength=len(state.classes))


def _with_earlier(
    support: SupportSet, members: StoredFlows, background: StoredFlows | None
) -> Examples:
    """Join new flows with those of earlier rounds. Where both are plenty, each gets half the room.

    Without `background`, the earlier one goes too.
    """
    class_count = len(support.classes)
    room = min(MOST_A_CLASS, MOST_IN_ALL // class_count + 1)
    labelled = digests_of(support.members.flows)[~support.is_adapted]
    members = _thinned(members, support.members.take(support.is_adapted), room, labelled)
    if background is None:
        return members.examples(class_count)
    earlier = support.background.take(support.came_by(Origin.ADAPT, support.background))
    barred = np.concatenate([labelled, digests_of(members.flows)])
    background = _thinned(background, earlier, MOST_BACKGROUND, barred)
    return members.examples(class_count, background.examples(1) if len(background) else None)


def _thinned(new: StoredFlows, earlier: StoredFlows, room: int, barred: Array) -> StoredFlows:
    """Keep at most `room` distinct flows of each label, and none whose digest is `barred`."""
    both = new.followed_by(earlier)
    digests = digests_of(both.flows)
    _, rows = np.unique(digests, return_index=True)  # in an order as good as random
    rows = rows[~np.isin(digests[rows], barred)]
    is_earlier = rows >= len(new)
    turns = places_in(2 * both.labels[rows] + is_earlier)
    rows = rows[np.argsort(turns, kind="stable")]
    return both.take(np.sort(rows[places_in(both.labels[rows]) < room]))
