"""Lays unlabelled traffic beside a model: its groups, and where the user's flows recur in it."""

import functools
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy import sparse

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.openset.p_values import Judgement
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled import propagation
from trafficfsl.models.unlabelled.clustering import find_groups
from trafficfsl.models.unlabelled.communities import membership
from trafficfsl.models.unlabelled.neighbours import NeighbourIndex, Neighbours
from trafficfsl.models.unlabelled.propagation import Assignment
from trafficfsl.models.unlabelled.timeline import CONTEXT_COLUMNS, Timeline, timeline_of
from trafficfsl.models.unlabelled.vectoriser import vectoriser_of

LABELLED_FLOWS_A_CLASS = 100  # that are looked for in the traffic


@dataclass(frozen=True, eq=False)
class Survey:
    state: ModelState  # as restricted to the traffic
    frame: pl.DataFrame  # the flows with a payload, in the timeline's order
    flows: Flows
    timeline: Timeline
    index: NeighbourIndex
    given_groups: Array | None

    @functools.cached_property
    def neighbours(self) -> Neighbours:
        return self.index.own_neighbours()

    @functools.cached_property
    def grouping(self) -> Assignment:
        if self.given_groups is None:
            return find_groups(self.neighbours, self.timeline)
        return Assignment(self.given_groups, np.ones(len(self.flows), np.float32))

    @functools.cached_property
    def judgement(self) -> Judgement:
        return self.state.judge(self.flows)

    @property
    def is_named(self) -> Array:
        return self.judgement.p_values <= self.state.false_alarms

    @functools.cached_property
    def members(self) -> sparse.csr_array:
        """(flows, groups), with each flow's confidence in its group."""
        weights = sparse.diags_array(self.grouping.confidence)
        return sparse.csr_array(weights @ membership(self.grouping.groups))

    @functools.cached_property
    def labelled(self) -> Examples:
        """A sample of the flows that the user labelled."""
        support = self.state.support
        own = support.examples.take(~support.is_adapted)
        return own.take(own.sample_rows(LABELLED_FLOWS_A_CLASS, np.random.default_rng(0)))

    @functools.cached_property
    def echoes(self) -> Neighbours:
        """The neighbours in the traffic of each of `labelled`."""
        return self.index.neighbours_of(vectoriser_of(self.state.base).vectors(self.labelled.flows))

    @functools.cached_property
    def landings(self) -> Array:
        """(groups, classes): how many of a class's labelled flows recur in a group."""
        classes = membership(self.labelled.labels, self.labelled.class_count)
        ballots = propagation.ballots(self.echoes, len(self.flows))
        votes = propagation.votes_for(ballots, self.grouping)
        return np.asarray((votes.T @ classes).toarray())


def survey_columns(state: ModelState) -> set[str]:
    return {*state.learner.reader.columns, *CONTEXT_COLUMNS}


def survey_of(state: ModelState, frame: pl.DataFrame, groups: Array | None = None) -> Survey:
    """The flows' `groups` are found unless given. Names count only if the model reads them."""
    state = state.restricted_to(frame)
    rows, timeline = timeline_of(frame)
    frame = frame[rows]
    flows = state.learner.reader.read(frame)
    index = vectoriser_of(state.base).index(flows, timeline.moments)
    return Survey(state, frame, flows, timeline, index, None if groups is None else groups[rows])
