"""Joins models by enrolling the flows of the others in the first."""

import dataclasses
import logging
import warnings
from collections.abc import Sequence

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError, TrafficWarning, list_some
from trafficfsl.models import admission, enrolment
from trafficfsl.models.calibration import lookalikes
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.identities import DISTINCTIVE_GAPS, Identities
from trafficfsl.models.data.labelled import class_names, class_numbers
from trafficfsl.models.data.support import USERS_BACKGROUND, Origin, StoredFlows, SupportSet
from trafficfsl.models.options import Options
from trafficfsl.models.state import Base, ModelState

log = logging.getLogger(__name__)


def merged(states: Sequence[ModelState]) -> ModelState:
    base = _common_base(states)
    reader = base.learner.reader
    supports = [
        state.support
        if state.settings == reader.settings
        else state.support.with_flows(reader.cut_down)
        for state in states
    ]
    support = supports[0]
    for number, other in enumerate(supports[1:], 2):
        try:
            support = _joined(support, other, is_timed="times" not in reader.settings.unknown)
        except TrafficError as error:
            raise _refusal(states, number, str(error)) from None
    support = _with_own_backgrounds(base.learner, support, supports)
    false_alarms = min(state.false_alarms for state in states)
    if any(state.false_alarms != false_alarms for state in states):
        log.info(f"The models differ in --false-alarms. The lowest, {false_alarms:g}, holds.")
    return enrolment.state_of(base, support, false_alarms)


def _refusal(states: Sequence[ModelState], number: int, reason: str) -> TrafficError:
    classes = list_some(states[number - 1].classes, 3)
    return TrafficError(f"Model {number} ({classes}) cannot be merged with model 1. {reason}")


def _common_base(states: Sequence[ModelState]) -> Base:
    """Return the first trained method, reading only what the flows of all the models tell."""
    base = next((state.base for state in states if state.base.weights), states[0].base)
    for number, state in enumerate(states[1:], 2):
        if reason := _obstacle(states[0].base, state.base):
            raise _refusal(states, number, f"{reason}. Enrol its captures with `enroll` instead.")
    for number, state in enumerate(states, 1):
        if state.base.weights and not _has_same_weights(base, state.base):
            warnings.warn(
                f"Trained weights cannot be joined, so the classes of model {number} are enrolled "
                "on those of an earlier model. Put first the model with the most training data.",
                TrafficWarning,
                stacklevel=2,
            )
    own = base.learner.settings
    texts = [state.settings.to_json() for state in states]
    common = dataclasses.replace(
        base.learner.reader.check(pl.DataFrame({"settings": texts})),
        idle_timeout=max(state.settings.idle_timeout or 0 for state in states) or None,
        tunnel_ports=tuple(port for state in states for port in state.settings.tunnel_ports),
    )
    base = base if common.to_json() == own.to_json() else base.with_settings(common)
    for number, state in enumerate(states, 1):
        lost = sorted(state.learner.reader.reads - base.learner.reader.reads)
        if common.packets < state.settings.packets:
            lost.append(f"packets past {common.packets}")
        if lost:
            log.info(f"Model {number} no longer reads {', '.join(lost)}, which another lacks.")
    return base


def _obstacle(first: Base, other: Base) -> str | None:
    if other.method != first.method:
        return f"Its method is {other.method}, not {first.method}"
    of_training = vars(Options())  # these have no say in what is kept of a flow
    for name, value in vars(other.learner.options).items():
        if name not in of_training and value != (own := getattr(first.learner.options, name, None)):
            return f"It was fitted with {name} {value}, not {own}"
    reader = first.learner.reader
    if reader.requirements.needs_base_classes and not _has_same_weights(first, other):
        return "Each has a trained encoder of its own"
    if conflicts := reader.conflicts(other.learner.settings):
        return f"Its flows have {'; '.join(conflicts)}"
    if conflicts := other.learner.reader.conflicts(reader.settings):
        return f"The flows of model 1 have {'; '.join(conflicts)}"
    return None


def _has_same_weights(first: Base, other: Base) -> bool:
    return first.weights.keys() == other.weights.keys() and all(
        np.array_equal(values, other.weights[name]) for name, values in first.weights.items()
    )


def _joined(support: SupportSet, other: SupportSet, is_timed: bool) -> SupportSet:
    """The other's enrolments follow, in their order."""
    if other.is_adapted.any():
        log.info("Left out what a later model had labelled itself. Run `adapt` on the merged one.")
    other = other.adapted(None)
    names = class_names(other.classes, support.classes)
    if shared := [name for name in support.classes if name in {*names.values()}]:
        log.info(f"Classes of one name are joined: {list_some(shared)}.")
    labels = pl.DataFrame({"label": [names[name] for name in other.classes]})
    classes, numbers = class_numbers(labels, support.classes)
    earlier = sorted(other.enrolments)

    def renumbered(stored: StoredFlows, new_labels: Sequence[int]) -> StoredFlows:
        enrolments = support.next_enrolment + np.searchsorted(earlier, stored.enrolments)
        stored = dataclasses.replace(stored, enrolments=enrolments.astype(np.int32))
        return stored.relabelled(new_labels)

    members = renumbered(other.members, numbers.tolist())
    refuted = renumbered(other.refuted, numbers.tolist())
    flows = members.flows
    is_distinctive = is_timed | (flows.changes(flows.gaps) >= DISTINCTIVE_GAPS)
    identities = Identities(members.identities, digests_of(flows), is_distinctive)
    joined = admission.with_members(support, classes, members, identities, Origin.MERGE)
    is_known = refuted.keys.is_in(joined.refuted.keys.implode()).to_numpy()
    joined = joined.refuting(refuted.without(is_known), Origin.MERGE)

    retired = list(dict.fromkeys([*joined.retired, *other.retired]))
    retired_labels = [1 + retired.index(name) for name in other.retired]
    background = renumbered(other.background, [USERS_BACKGROUND, *retired_labels])
    joined = dataclasses.replace(joined, retired=retired)
    joined = joined.adding_background(background, Origin.MERGE)
    # An analyst's verdict stays one, since a confirmed alert counts for more than other flows.
    origins = dict(enumerate(map(other.enrolments.get, earlier), support.next_enrolment))
    enrolments = {
        number: Origin.FEEDBACK if origins.get(number) == Origin.FEEDBACK else origin
        for number, origin in joined.enrolments.items()
    }
    return dataclasses.replace(joined, enrolments=enrolments)


def _with_own_backgrounds(
    learner: Learner, support: SupportSet, parts: Sequence[SupportSet]
) -> SupportSet:
    """A background is none of its own model's classes, but may well hold another model's.

    Background that looks like a class counts against it unless it is the older of the two. The
    order of the models must have no say in that.
    """
    found = lookalikes(learner, support)
    background = support.background
    rows = found["row"].to_numpy()
    nearest = found["nearest"].to_numpy()
    is_vouched_for = np.zeros(len(rows), bool)
    for part in parts:
        has_class = np.isin(support.classes, part.classes)[nearest]
        negatives = part.background.identities[~part.background.is_superseded]
        is_vouched_for |= has_class & np.isin(background.identities[rows], negatives)

    latest = support.latest_enrolments[nearest]
    is_older = background.enrolments[rows] < latest
    enrolments = background.enrolments.copy()
    enrolments[rows[is_vouched_for & is_older]] = latest[is_vouched_for & is_older]
    is_foreign = ~is_vouched_for & ~is_older
    for label, count in zip(*np.unique(nearest[is_foreign], return_counts=True)):
        name = support.classes[label]
        log.info(f"Left out {count:,} flows of another model's background, which look like {name}.")
    is_dropped = np.isin(np.arange(len(background)), rows[is_foreign])
    background = dataclasses.replace(background, enrolments=enrolments).without(is_dropped)
    return dataclasses.replace(support, background=background).tidied()
