"""The one place where flows get their scores: for predictions, closed sets and episodes."""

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
from trafficfsl.models.enrolling import restricted_to
from trafficfsl.models.state import ModelState
from trafficfsl.models.verdicts.flows import Judgement, judge_flows


class JudgedFrame(NamedTuple):
    state: ModelState  # as restricted to the frame
    present: Array  # the mask of the rows with a payload, which alone are judged
    flows: Flows
    judgement: Judgement


def judgement_of(state: ModelState, flows: Flows) -> Judgement:
    scores = state.learner.score(state.head, flows, len(state.classes))
    return judge_flows(scores, state.calibration, state.false_alarms)


def judge_frame(state: ModelState, frame: pl.DataFrame) -> JudgedFrame:
    state = restricted_to(state, frame)
    present = has_payload(frame)
    flows = state.learner.reader.read(frame if present.all() else frame.filter(present))
    return JudgedFrame(state, present, flows, judgement_of(state, flows))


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
