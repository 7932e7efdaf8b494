"""Where flows get their scores: a frame's for predictions, and those of episodes."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl import progress
from trafficfsl.kernels import Array
from trafficfsl.models.capabilities import ScoresEpisodes
from trafficfsl.models.contract import Learner, checked_scores
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import has_payload
from trafficfsl.models.groups.activities import LEAST_CREDIT
from trafficfsl.models.groups.coverage import CREDITED_MATCHES
from trafficfsl.models.openset.p_values import Judgement
from trafficfsl.models.state import ModelState
from trafficfsl.models.tokens.index import STEPS
from trafficfsl.models.tokens.messages import WeightedTokens

MOST_SIFTED = 2048  # indexed flows; among more, a search of them all costs more than it saves
WEAKEST_MATCH = np.interp(LEAST_CREDIT - 1, [0, STEPS], CREDITED_MATCHES)  # that joins a run
# What models that read a frame alike can share.
Readings = dict[object, tuple[Flows, list[WeightedTokens]]]


class JudgedFrame(NamedTuple):
    state: ModelState  # as restricted to the frame
    present: Array  # the mask of the rows that were judged
    flows: Flows
    judgement: Judgement


def judge_frame(state: ModelState, frame: pl.DataFrame) -> JudgedFrame:
    """Judge the flows that have a payload."""
    state = state.restricted_to(frame)
    present = has_payload(frame)
    flows = state.learner.reader.read(frame if present.all() else frame.filter(present))
    return JudgedFrame(state, present, flows, state.judge(flows))


def judge_matching(
    state: ModelState, frame: pl.DataFrame, readings: Readings | None = None
) -> JudgedFrame:
    """Spare the head most flows that match nothing, and so can be part of no activity.

    Several models may be given the same `readings`, at first empty, for one frame.
    """
    state = state.restricted_to(frame)
    classifier = state.classifier
    if classifier.index.bounds[-1] > MOST_SIFTED:
        return judge_frame(state, frame)
    readings = {} if readings is None else readings
    reader = state.learner.reader
    key = (reader.reads, reader.settings.packets, classifier.packets_matched)
    if key not in readings:
        all_flows = reader.read(frame)
        readings[key] = all_flows, classifier.tokens(all_flows)
    all_flows, tokens = readings[key]
    present = classifier.index.best_matches(tokens) > WEAKEST_MATCH
    flows = all_flows.take(present)
    return JudgedFrame(state, present, flows, state.judge(flows))


def episode_logits(
    learner: Learner, flows: Flows, support: Array, queries: Array, ways: int
) -> Array:
    """Return (episodes, queries, ways), for rows (episodes, n) that are ordered by class."""
    if isinstance(learner, ScoresEpisodes):
        return learner.episode_logits(flows, support, queries, ways)
    return each_episodes_logits(learner, flows, support, queries, ways)


def each_episodes_logits(
    learner: Learner, flows: Flows, support: Array, queries: Array, ways: int
) -> Array:
    labels = np.arange(ways).repeat(support.shape[1] // ways)
    found = []
    with progress.stage("Episodes", len(support)) as advance:
        for enrolled, asked in zip(support, queries):
            head = learner.fit_head(Examples(flows.take(enrolled), labels, labels, ways))
            found.append(checked_scores(learner, head, flows.take(asked), ways).logits)
            advance(1)
    return np.stack(found)
