"""Learns from an analyst: the flows of a false alert refute its class, and a true one's join it."""

import dataclasses
import logging
import warnings
from collections.abc import Iterable

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError, TrafficWarning, UsageError, list_some
from trafficfsl.features.series import series_of, series_views
from trafficfsl.kernels import Array
from trafficfsl.models import admission, enrolment
from trafficfsl.models.calibration import with_recall
from trafficfsl.models.data.events import Alert, Events, alerts_in
from trafficfsl.models.data.flows import Flows, gathered, offsets_of, spans
from trafficfsl.models.data.identities import Identities
from trafficfsl.models.data.labelled import class_numbers, tidy_label
from trafficfsl.models.data.support import Origin, StoredFlows
from trafficfsl.models.groups.coverage import credits_of
from trafficfsl.models.openset.cross_validation import held_out_members
from trafficfsl.models.predicting import needs_whole_flows
from trafficfsl.models.state import ModelState
from trafficfsl.models.tokens.messages import PACKETS_READ
from trafficfsl.table.schema import VIEW_COLUMNS

log = logging.getLogger(__name__)
HEAVY_LOSS = 0.25  # of the flows of a class that were named


def with_feedback(
    state: ModelState, events: Events, wrong: str | Iterable[str], right: str | Iterable[str]
) -> ModelState:
    """The right alerts make one enrolment, and the wrong ones the next."""
    wrong = _ids("wrong", wrong)
    right = _ids("right", right)
    if not wrong and not right:
        raise UsageError("Name an event by its id, with --wrong ID or --right ID.")
    if both := [each for each in wrong if each in right]:
        raise UsageError(f"{list_some(both)} cannot be both wrong and right.")
    alerts = alerts_in(events, [*right, *wrong])
    frames = [_labelled(state, alert, is_right=alert.id in right) for alert in alerts]
    if right:
        state = _confirmed(state, pl.concat(frames[: len(right)]))
    if wrong:
        state = _refuted(state, pl.concat(frames[len(right) :]))
    return state


def _ids(option: str, given: str | Iterable[str]) -> list[str]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(each, str) and each.strip() for each in listed):
        raise UsageError(f"{option} takes the event.id of activities, as text; not {given!r}.")
    return list(dict.fromkeys(each.strip() for each in listed))


def _labelled(state: ModelState, alert: Alert, is_right: bool) -> pl.DataFrame:
    """Return the alert's flows with all that the model reads. Each activity is one capture."""
    label = {tidy_label(name): name for name in state.classes}.get(tidy_label(alert.label))
    if label is None:
        raise TrafficError(
            f"The event {alert.id} is about {alert.label!r}, a class of {alert.model}. Give the "
            f"feedback to that model: this one has {list_some(state.classes)}."
        )
    flows = alert.flows.with_columns(label=pl.lit(label), capture=pl.lit(f"event {alert.id}"))
    if flows[VIEW_COLUMNS[0]].has_nulls():
        if is_right and needs_whole_flows(state):
            raise TrafficError(
                f"This model reads the views of whole flows, which the event {alert.id} from "
                f"{alert.model} does not hold. Enrol its capture with `enroll` instead."
            )
        protocols = flows["protocol"].fill_null(0).to_numpy()
        views = series_views(series_of(flows), protocols, ())
        flows = flows.with_columns(map(pl.Series, VIEW_COLUMNS, views))
    return flows.cast(dict.fromkeys(VIEW_COLUMNS, pl.List(pl.Float32)))


def _stored(state: ModelState, frame: pl.DataFrame) -> tuple[StoredFlows, Identities]:
    _, labels = class_numbers(frame, state.classes)
    reader = state.learner.reader
    return admission.stored_flows(frame, reader, labels, state.support.next_enrolment)


def _confirmed(state: ModelState, frame: pl.DataFrame) -> ModelState:
    flows, identities = _stored(state, frame)
    refuted = state.support.refuted
    is_contradicted = refuted.keys.is_in(flows.keys.implode()).to_numpy()
    if is_contradicted.any():
        batch = refuted.enrolments[is_contradicted][0]
        raise TrafficError(
            f"These flows were called wrong in batch {batch}, which would keep them from being "
            f"named. Undo that first, with `forget --batch {batch}`."
        )
    support = admission.with_members(
        state.support, state.classes, flows, identities, Origin.FEEDBACK
    )
    if support is state.support:
        return state
    return enrolment.state_of(state.base, support, state.false_alarms)


def _refuted(old: ModelState, frame: pl.DataFrame) -> ModelState:
    """The head and the calibration stay, so no flow of another class is judged otherwise."""
    flows, _ = _stored(old, frame)
    keys = flows.keys
    is_new = keys.is_first_distinct() & ~keys.is_in(old.support.refuted.keys.implode())
    state = _refuting(old, flows.take(is_new.to_numpy()))
    # A sensor judges a flow as it grows, and an opening may be closer to the class than to the
    # whole flow. The longest such opening goes first, since it rules out the least.
    openings, owners = _openings(flows)
    for _ in range(PACKETS_READ):
        is_raising = _is_raising(state, openings)
        if not is_raising.any():
            break
        openings = openings.take(is_raising)
        owners = owners[is_raising]
        is_longest = np.diff(owners, append=-1) != 0
        state = _refuting(state, openings.take(is_longest))
        openings = openings.take(~is_longest)
        owners = owners[~is_longest]
    if state is old:
        log.info("The model knows already that these flows are wrong.")
        return old
    known = held_out_members(state.classifier, state.support)
    state = dataclasses.replace(state, calibration=with_recall(state.calibration, known))
    for label in np.unique(flows.labels):
        _say_cost(old, state, label)
    return state


def _refuting(state: ModelState, flows: StoredFlows) -> ModelState:
    if len(flows) == 0:
        return state
    support = state.support.refuting(flows, Origin.FEEDBACK)
    classifier = dataclasses.replace(state.classifier, refuted=support.refuted_examples)
    return dataclasses.replace(state, support=support, classifier=classifier, restricted={})


def _openings(stored: StoredFlows) -> tuple[StoredFlows, Array]:
    """Return each flow cut after each of its packets but the last, and whose opening each is."""
    flows = stored.flows
    counts = (np.diff(flows.offsets) - 1).clip(0, PACKETS_READ)
    owners = np.arange(len(flows)).repeat(counts)
    _, lengths = spans(np.ones_like(counts), counts)
    starts = flows.offsets[owners]
    offsets = offsets_of(lengths)
    cut = Flows(
        offsets,
        gathered(flows.sizes, starts, offsets),
        gathered(flows.gaps, starts, offsets),
        gathered(flows.windows, starts, offsets) if len(flows.windows) else flows.windows,
        *(values[owners] for values in (flows.protocols, flows.views, flows.names)),
    )
    columns = {name: values[owners] for name, values in stored.columns.items()}
    return StoredFlows(cut, **columns), owners


def _is_raising(state: ModelState, stored: StoredFlows) -> Array:
    """Tell which flows get the name of their label, or count towards a group of that name."""
    measures = state.classifier.measure_many(stored.flows)
    scores = state.calibration.scorer.scores(measures)
    is_named = state.calibration.p_values(measures, scores) <= state.false_alarms
    has_credit = credits_of(measures, scores)["landmarks"].list.len().to_numpy() > 0
    return np.asarray((measures.nearest == stored.labels) & (is_named | has_credit))


def _say_cost(old: ModelState, new: ModelState, label: int) -> None:
    """Enrolled flows are lost only if they equal a wrong one; held-out ones show what else is."""
    name = new.classes[label]
    own = new.support.members.take(new.support.members.labels == label)
    was_found, is_found = (np.count_nonzero(_is_raising(state, own)) for state in (old, new))
    cost = f"{was_found - is_found:,} of its {len(own):,} enrolled flows are no longer found"
    is_heavy = is_found < (1 - HEAVY_LOSS) * was_found
    if new.calibration.scorer.counts[label]:
        before, after = (state.calibration.held_out_named[label] for state in (old, new))
        cost += f", and {after:.0%} of its held-out flows are named, where {before:.0%} were"
        is_heavy |= after < (1 - HEAVY_LOSS) * before
    message = f"The wrong flows no longer raise {name}. The cost: {cost}."
    if is_heavy:
        undoing = f"`forget --batch {old.support.next_enrolment}` undoes this"
        warnings.warn(f"{message} They are much like the class; {undoing}.", TrafficWarning, 2)
    else:
        log.info(message)
