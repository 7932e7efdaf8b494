"""Where flows get their scores: a frame's for predictions, and those of episodes."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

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
from trafficfsl.models.groups.coverage import CREDITED_MATCHES, LONG_PACKETS
from trafficfsl.models.openset.p_values import Judgement
from trafficfsl.models.options import Options
from trafficfsl.models.state import ModelState
from trafficfsl.models.tokens.index import STEPS, Sieve
from trafficfsl.threads import in_threads

MOST_SIFTED = 2048  # indexed flows; among more, a search of them all costs more than it saves
WEAKEST_MATCH = np.interp(LEAST_CREDIT - 1, [0, STEPS], CREDITED_MATCHES)  # that joins a run

Result = TypeVar("Result")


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


def judge_matching(state: ModelState, frame: pl.DataFrame) -> JudgedFrame:
    """Spare the head most flows that match nothing, and so can be part of no activity."""
    state = state.restricted_to(frame)
    return Panel([state]).map(lambda _, judged: judged, frame)[0]


class Panel:
    """Models of one `key_of`, which share the reading of flows and the search for matches.

    With `only_credits`, what a flow gives to a group is right, but its own p-value may not be.
    """

    def __init__(self, states: Sequence[ModelState], only_credits: bool = False) -> None:
        self._states = states
        self._only_credits = only_credits
        self._sieve = Sieve([state.classifier.index for state in states])

    @staticmethod
    def key_of(state: ModelState) -> Hashable:
        if state.classifier.index.bounds[-1] > MOST_SIFTED:
            return id(state)
        learner = state.learner
        own_options = vars(learner.options).keys() - vars(Options()).keys()
        options = {name: getattr(learner.options, name) for name in sorted(own_options)}
        return type(learner), repr(options), learner.reader.reads, state.settings.packets

    def map(self, work: Callable[[int, JudgedFrame], Result], frame: pl.DataFrame) -> list[Result]:
        """Call `work` with each model's number, and its verdicts on the flows that may match."""
        first = self._states[0]
        if first.classifier.index.bounds[-1] > MOST_SIFTED:
            return [work(0, judge_frame(first, frame))]
        all_flows = first.learner.reader.read(frame)
        may_match = self._sieve.may_match(first.classifier.tokens(all_flows), WEAKEST_MATCH)

        def judge(number: int) -> Result:
            state = self._states[number]
            flows = all_flows.take(np.flatnonzero(may_match[number]))
            # With one class to choose from, the head has a say only in the credit of long flows.
            is_spared = self._only_credits and len(state.classes) == 1
            scored = np.diff(flows.offsets) > LONG_PACKETS[0] if is_spared else None
            judgement = state.calibration.judge(state.classifier, flows, scored)
            return work(number, JudgedFrame(state, may_match[number], flows, judgement))

        return in_threads(judge, range(len(self._states)))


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
