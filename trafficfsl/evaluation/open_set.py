"""Episodes in which some unseen classes are enrolled, and the others are unknown traffic."""

import collections
import dataclasses

import numpy as np
import polars as pl

from trafficfsl import progress
from trafficfsl.evaluation.drawing import choose_splits, drawn_splits
from trafficfsl.evaluation.open_set_scores import UNKNOWN, OpenSetAnswers, open_set_score
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.evaluation.results import Evaluation
from trafficfsl.evaluation.trainer import Entrants, Trainer
from trafficfsl.kernels import Array
from trafficfsl.models.contents import Contents
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.kept import KeptFlows
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.enrolling import restricted_to, state_of
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS, Options
from trafficfsl.models.scoring import judgement_of
from trafficfsl.models.state import Base, ModelState


def evaluate_open_set(
    frame: pl.DataFrame, entrants: Entrants, options: Options, result: Evaluation
) -> None:
    """Each episode is an `enroll --replace` of its classes, with the calibration that it brings."""
    protocol = result.protocol
    false_alarms = protocol.false_alarms or DEFAULT_FALSE_ALARMS
    entrants = choose_splits(frame, entrants, options, result)
    answers = collections.defaultdict[tuple[str, int], list[OpenSetAnswers]](list)
    for trainer, tested, drawn in drawn_splits(frame, options.seed, result):
        for name, entrant in entrants.items():
            emptied: Contents | None
            if isinstance(entrant, ModelState):
                state = restricted_to(entrant, tested)
                base = state.base
                emptied = state.contents.retiring(base.trained_on)
            else:
                base = trainer.trained(name, entrant)
                emptied = _emptied(base, trainer)
            _, examples = examples_of(tested, base.learner.reader)
            for shots, episodes in drawn.items():
                with progress.stage("Episodes", protocol.episodes) as advance:
                    for support, queries in zip(episodes.support, episodes.queries):
                        enrolled = support[: protocol.ways * shots]
                        model = _model_of(base, emptied, examples.take(enrolled), protocol.ways)
                        answers[name, shots].append(_answers(model, examples, queries, protocol))
                        advance(1)
    result.open_set_scores = [
        open_set_score(name, shots, false_alarms, found, len(result.splits))
        for (name, shots), found in answers.items()
    ]


def _emptied(base: Base, trainer: Trainer) -> Contents | None:
    """Return what a model that was fitted on the base flows would keep of them."""
    if not base.trained_on:
        return None
    classes, examples = trainer.examples(base.learner.reader)
    # The identities decide which flows are kept.
    lots = np.random.default_rng(0).permutation(len(examples)).astype(np.uint64)
    members = dataclasses.replace(KeptFlows.of(examples, enrolment=1), identities=lots)
    return Contents.of(classes, members).retiring(base.trained_on)


def _model_of(base: Base, emptied: Contents | None, support: Examples, ways: int) -> ModelState:
    """The support set is ordered by class."""
    labels = np.arange(ways).repeat(len(support) // ways)
    members = KeptFlows.of(dataclasses.replace(support, labels=labels), enrolment=1)
    contents = Contents.of([f"enrolled class {label}" for label in range(ways)], members)
    if emptied is not None:
        contents = dataclasses.replace(
            contents, background=emptied.background, retired=emptied.retired
        )
    return state_of(base, contents, DEFAULT_FALSE_ALARMS)


def _answers(
    model: ModelState, examples: Examples, queries: Array, protocol: Protocol
) -> OpenSetAnswers:
    """The queries are ordered by class, and those of the enrolled classes come first."""
    truth = np.arange(len(queries)) // protocol.queries
    truth[truth >= protocol.ways] = UNKNOWN
    judgement = judgement_of(model, examples.flows.take(queries))
    return OpenSetAnswers(truth, judgement.nearest, judgement.chance)
