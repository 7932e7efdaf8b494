"""Tries an adapted model on the flows and the background that the user gave, before it is taken."""

import dataclasses
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contents import USERS_BACKGROUND
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.enrolling import with_adapted
from trafficfsl.models.folds import FOLDS, NO_FOLD, flow_folds
from trafficfsl.models.scoring import judgement_of
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled.survey import Survey

MOST_TRIED = 5000  # of the traffic's flows of each kind
ENOUGH_UNKNOWN = 500  # flows, to measure false alarms on
ENOUGH_HELD_OUT = 1000  # flows, after which no further fold is fitted
LEAST_GAIN = 0.03  # of the changed classes' flows; holding flows out flatters what was learned
# The classes that are left as they are may lose one flow, and this share of what the others gain.
TOLERATED_LOSS = 0.1


class HeldOutNames(NamedTuple):
    """Held-out flows, by class. One that is just at the threshold is half named."""

    flows: Array
    rightly: Array
    wrongly: Array  # flows of other classes and of the background that got the class's name
    all_flows: int


class GainCheck:
    """Compares adapted models with the model of the user's labels alone."""

    def __init__(self, state: ModelState, survey: Survey, is_unknown: Array) -> None:
        if state.contents.is_adapted.any():
            state = with_adapted(state, None)

        def sample_of(is_wanted: Array) -> Flows:
            rows = np.flatnonzero(is_wanted)
            frame = survey.frame[rows[:: len(rows) // MOST_TRIED + 1]]
            return state.learner.reader.read_beside(frame)

        # A model that names too much of the site's unknown traffic gets no credit for that.
        level = state.false_alarms
        if np.count_nonzero(is_unknown) >= ENOUGH_UNKNOWN:
            chances = judgement_of(state, sample_of(is_unknown)).chance
            level = min(level, float(np.quantile(chances, level)))
        self._before = _held_out_names(state, level)
        self._traffic = sample_of(~is_unknown)
        self._traffic_named = _named_counts(state, self._traffic, level)

    def failures(self, adapted: ModelState, is_changed: Array) -> Array:
        """Return the mask of the changed classes that have not shown a gain.

        That is all of them if the other classes have lost by it, or the whole has hardly gained.
        """
        before = self._before
        after = _held_out_names(adapted, adapted.false_alarms)
        gains = after.rightly - before.rightly
        allowed = adapted.false_alarms * after.all_flows / len(is_changed)
        is_looser = after.wrongly > np.maximum(before.wrongly, allowed) + 1
        failures = is_changed & ((gains <= 0) | is_looser)
        gain = gains[is_changed].sum()
        loss = -gains[~is_changed].sum()
        is_harmless = loss <= 1 + TOLERATED_LOSS * gain
        is_harmless &= self._keeps_names(adapted, ~is_changed)
        is_worthwhile = gain - loss >= LEAST_GAIN * after.flows[is_changed].sum()
        return np.asarray(
            failures if failures.any() or (is_harmless and is_worthwhile) else is_changed
        )

    def _keeps_names(self, adapted: ModelState, is_left: Array) -> bool:
        """Few labelled flows say little, so these classes must keep their flows in the traffic."""
        before = self._traffic_named[is_left].sum()
        after = _named_counts(adapted, self._traffic, adapted.false_alarms)[is_left].sum()
        by_chance = adapted.false_alarms * len(self._traffic) * is_left.mean()
        return bool(after >= (1 - TOLERATED_LOSS) * before - by_chance - 1)


def _named_counts(state: ModelState, flows: Flows, level: float) -> Array:
    judgement = judgement_of(state, flows)
    return np.bincount(judgement.nearest[judgement.chance <= level], minlength=len(state.classes))


def _held_out_names(state: ModelState, level: float) -> HeldOutNames:
    """Judge the user's flows by heads that have not seen them, naming those of chance `level`."""
    examples = state.enrolled
    background = examples.background or examples.take(np.empty(0, np.intp))
    folds = _folds(examples, examples.weights == 1)
    is_users = (background.weights == 1) & (background.labels == USERS_BACKGROUND)
    background_folds = _folds(background, is_users)

    classes = examples.class_count
    names = HeldOutNames(np.zeros(classes), np.zeros(classes), np.zeros(classes), 0)
    for fold in range(FOLDS):
        known = examples.take(folds == fold)
        unknown = background.take(background_folds == fold)
        if len(known) == 0 or names.flows.sum() >= ENOUGH_HELD_OUT:
            continue
        rest = background.take(background_folds != fold)
        fitted = dataclasses.replace(examples.take(folds != fold), background=rest or None)
        blind = dataclasses.replace(state, head=state.learner.fit_head(fitted))
        judgement = judgement_of(blind, Flows.join([known.flows, unknown.flows]))
        named = level / (level + judgement.chance)
        is_right = judgement.nearest == np.concatenate([known.labels, np.full(len(unknown), -1)])
        names = HeldOutNames(
            names.flows + known.counts,
            names.rightly + np.bincount(judgement.nearest, named * is_right, classes),
            names.wrongly + np.bincount(judgement.nearest, named * ~is_right, classes),
            names.all_flows + len(named),
        )
    return names


def _folds(examples: Examples, is_users: Array) -> Array:
    """Deal out the user's rows, in the same way whatever was learned beside them."""
    own = examples.take(is_users)
    folds = np.full(len(examples), NO_FOLD)
    folds[is_users] = flow_folds(own, digests_of(own.flows))
    return folds
