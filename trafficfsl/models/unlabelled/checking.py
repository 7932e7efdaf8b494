"""Tries what was learned on flows whose labels are the user's, before the model takes it."""

import dataclasses
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.contents import USERS_BACKGROUND
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.kept import KeptFlows
from trafficfsl.models.enrolling import state_of
from trafficfsl.models.folds import flow_folds, series_hashes
from trafficfsl.models.scoring import judgement_of
from trafficfsl.models.state import ModelState

HELD_FOLDS = (0, 2)  # two fifths of a few flows, and a fifth of many
CHANCE_LOSS = 0.01  # the share of flows, and one flow more, that any change of a head may cost
LEAST_GAIN = 0.05  # less is no gain, since the model that it is measured on lacks the held-out flows
NO_CLASS = -1


class Naming(NamedTuple):
    """For each class, how many held-out flows get its name. One at the threshold counts half."""

    rightly: Array
    wrongly: Array


class Trial:
    """Holds out part of the user's flows and background, and counts how models name them."""

    def __init__(self, state: ModelState) -> None:
        own = state.contents.adapted(None)
        is_held = _held_rows(own.members, len(own.classes))
        is_held_background = _held_rows(own.background, 1 + len(own.retired))
        is_held_background &= own.background.labels == USERS_BACKGROUND
        unknown = own.background.take(is_held_background)
        unknown = dataclasses.replace(unknown, labels=np.full(len(unknown), NO_CLASS))
        self._state = state
        self._held = own.members.take(is_held).followed_by(unknown)
        self._rest = dataclasses.replace(
            own,
            members=own.members.without(is_held),
            background=own.background.without(is_held_background),
        )
        self._before = self._naming(None)

    def failures(self, learned: Examples, is_changed: Array) -> Array:
        """Return the mask of the changed classes that have not shown a gain.

        That is all of them if the other classes have lost by it, or the whole has hardly gained.
        """
        before = self._before
        after = self._naming(learned)
        gains = after.rightly - before.rightly
        allowed = self._state.false_alarms * len(self._held) / len(is_changed)
        is_looser = after.wrongly > np.maximum(before.wrongly, allowed) + 1
        failures = is_changed & ((gains <= 0) | is_looser)
        if failures.any():
            return np.asarray(failures)
        labels = self._held.labels
        held = np.bincount(labels[labels != NO_CLASS], minlength=len(is_changed))
        is_harmless = -gains[~is_changed].sum() <= CHANCE_LOSS * held[~is_changed].sum() + 1
        is_worthwhile = gains.sum() >= LEAST_GAIN * held[is_changed].sum()
        return np.asarray(failures if is_harmless and is_worthwhile else is_changed)

    def _naming(self, learned: Examples | None) -> Naming:
        false_alarms = self._state.false_alarms
        state = state_of(self._state.base, self._rest.adapted(learned), false_alarms)
        judgement = judgement_of(state, self._held.flows)
        named = false_alarms / (false_alarms + judgement.chance)
        is_right = judgement.nearest == self._held.labels
        return Naming(
            rightly=np.bincount(judgement.nearest, named * is_right, len(state.classes)),
            wrongly=np.bincount(judgement.nearest, named * ~is_right, len(state.classes)),
        )


def _held_rows(kept: KeptFlows, class_count: int) -> Array:
    """Return a mask that leaves every class some flows."""
    examples = kept.examples(class_count)
    is_held = np.isin(flow_folds(examples, series_hashes(examples.flows)), HELD_FOLDS)
    is_all_held = np.bincount(kept.labels[~is_held], minlength=class_count) == 0
    return np.asarray(is_held & ~is_all_held[kept.labels])
