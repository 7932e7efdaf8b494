"""Tries an adapted model on the flows that the user gave, before it is taken."""

from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.enrolment import with_adapted
from trafficfsl.models.openset.cross_validation import held_out_members
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled.survey import Survey

MOST_TRIED = 5000  # of the traffic's flows of each kind
ENOUGH_UNKNOWN = 500  # flows, to measure false alarms on
LEAST_GAIN = 0.03  # of the changed classes' flows; holding flows out flatters what was learned
# The classes that are left as they are may lose one flow, and this share of what the others gain.
TOLERATED_LOSS = 0.1


class HeldOutNames(NamedTuple):
    """Held-out flows, by class. One that is just at the threshold is half named."""

    flows: Array
    rightly: Array
    wrongly: Array  # flows of other classes that got the class's name
    all_flows: int


class GainCheck:
    """Compares adapted models with the model of the user's labels alone."""

    def __init__(self, state: ModelState, survey: Survey, is_unknown: Array) -> None:
        if state.support.is_adapted.any():
            state = with_adapted(state, None)

        def sample_of(is_wanted: Array) -> Flows:
            rows = np.flatnonzero(is_wanted)
            frame = survey.frame[rows[:: len(rows) // MOST_TRIED + 1]]
            return state.learner.reader.read_beside(frame)

        # A model that names too much of the site's unknown traffic gets no credit for that.
        level = state.false_alarms
        if np.count_nonzero(is_unknown) >= ENOUGH_UNKNOWN:
            p_values = state.judge(sample_of(is_unknown)).p_values
            level = min(level, float(np.quantile(p_values, level)))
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
    judgement = state.judge(flows)
    return np.bincount(judgement.nearest[judgement.p_values <= level], minlength=len(state.classes))


def _held_out_names(state: ModelState, level: float) -> HeldOutNames:
    """Judge the user's flows by heads that have not seen them, naming those of p-value `level`."""
    known = held_out_members(state.classifier, state.support)
    p_values = state.calibration.p_values(known.measures)
    named = level / (level + p_values)
    nearest = known.measures.nearest
    is_right = nearest == known.labels
    classes = len(state.classes)
    return HeldOutNames(
        np.bincount(known.labels, minlength=classes),
        np.bincount(nearest, named * is_right, classes),
        np.bincount(nearest, named * ~is_right, classes),
        len(named),
    )
