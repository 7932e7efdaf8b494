"""Makes a model's state from labelled flows, and a new state from an old one."""

import collections
import dataclasses
import logging
import warnings
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.errors import TrafficError, TrafficWarning, UsageError, list_some, suggest
from trafficfsl.models import admission
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.identities import identities_of
from trafficfsl.models.data.labelled import class_names, labelled_flows, tidy_label
from trafficfsl.models.data.reader import FlowReader, has_payload
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.data.support import SupportSet
from trafficfsl.models.groups.coverage import Unit
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.options import Options
from trafficfsl.models.state import Base, ModelState, with_newer_labels_winning
from trafficfsl.sources import TrainingFlows
from trafficfsl.table.expressions import TIME, column_or_null

log = logging.getLogger(__name__)
MOST_LOOKALIKES_NAMED = 3


def prepared(
    given: TrainingFlows, method: str, options: Options, is_one_label: bool
) -> tuple[Learner, SupportSet]:
    """Return the untrained method, and what it is to be fitted on."""
    if given.labelled is None:
        raise TrafficError("No labelled flows are left beside the background. Check the condition.")
    frame = labelled_flows(given.labelled, options)
    learner = new_learner(method, options, common_settings(frame))
    support = admission.first_support(frame, learner.reader)
    # One class is most often a slip in the folders, so a detector must be asked for.
    is_detector = is_one_label or given.background is not None
    least_classes = learner.reader.requirements.least_classes if is_detector else 2
    if len(support.classes) < least_classes:
        raise TrafficError(
            f"All flows have the label {support.classes[0]!r}, and training needs two classes or "
            "more. Add captures of another class, in a folder of its own. For a detector of this "
            "one, fit the method fingerprint with --label NAME."
        )
    if given.background is not None:
        support = admission.with_background(support, given.background, learner.reader, 1)
    return learner, support


def fit(
    method: str,
    learner: Learner,
    support: SupportSet,
    false_alarms: float,
    background: pl.DataFrame | None,
) -> ModelState:
    # The frames that the support set came from are gone, but Arrow would keep their memory.
    pa.default_memory_pool().release_unused()
    base = Base.trained(method, learner, support.classes, support.examples)
    return state_of(base, support, false_alarms, background)


def state_of(
    base: Base, support: SupportSet, false_alarms: float, background: pl.DataFrame | None = None
) -> ModelState:
    """`background` is what the user has just given as such, whose clients can still be named."""
    support, lookalikes = with_newer_labels_winning(base.learner, support)
    state = ModelState.of(base, support, false_alarms)
    if background is not None and len(lookalikes):
        _warn_of_lookalikes(state, lookalikes, background)
    return state


def _warn_of_lookalikes(state: ModelState, lookalikes: pl.DataFrame, frame: pl.DataFrame) -> None:
    frame = frame.filter(has_payload(frame))
    places = frame.with_columns(
        identity=identities_of(state.learner.reader.read_beside(frame), frame).numbers
    ).select(
        "identity",
        column_or_null(frame, "client_ip", pl.String),
        column_or_null(frame, "capture", pl.String),
        column_or_null(frame, "start_time", TIME),
    )
    support = state.support
    identities = support.background.identities[lookalikes["row"].to_numpy()]
    found = lookalikes.with_columns(identity=identities).join(places, on="identity")
    if found.is_empty():
        return
    is_left_out = support.background.is_superseded.copy()
    is_left_out[found["row"].to_numpy()] = True
    without = ModelState.of(state.base, support.superseding(is_left_out), state.false_alarms)
    for (label,), flows in found.sort("nearest").group_by("nearest", maintain_order=True):
        described, condition = _described(flows)
        recall, other_recall = (one.calibration.held_out_named[label] for one in (state, without))
        needed, other_needed = (
            one.coverage.needed(Unit.ACTIVITY, one.false_alarms)[label] for one in (state, without)
        )
        warnings.warn(
            f"The background looks like {state.classes[label]} at {described}. With those flows, "
            f"{recall:.0%} of the class's held-out flows are named, and an activity must cover "
            f"{needed:.0%} of it; without them, {other_recall:.0%} and {other_needed:.0%}. If they "
            f'are of that class, leave them out with --background-except "{condition}".',
            TrafficWarning,
            stacklevel=2,
        )


def _described(flows: pl.DataFrame) -> tuple[str, str]:
    """Return where and when the largest runs were, and SQL that picks out those places."""
    column = "client_ip" if flows["client_ip"].count() else "capture"
    runs = flows.group_by("run", place=column).agg(
        pl.len(),
        first=pl.min("start_time").dt.strftime("%F %T"),
        last=(pl.max("start_time") + pl.duration(seconds=1)).dt.strftime("%F %T"),
    )
    texts = []
    conditions = []
    largest = runs.sort(-pl.col("len").cast(pl.Int64), "first", "place").head(MOST_LOOKALIKES_NAMED)
    for place, first, last in largest.select(pl.col("place").fill_null(""), "first", "last").rows():
        texts.append(f"{place} from {first} to {last} UTC" if first else place)
        times = f" AND start_time BETWEEN '{first}' AND '{last}'" if first else ""
        quoted = place.replace("'", "''")
        conditions.append(f"({column} = '{quoted}'{times})")
    more = f", and {len(runs) - len(largest):,} more times" if len(runs) > len(largest) else ""
    return ", ".join(texts) + more, " OR ".join(conditions)


def enroll(state: ModelState, given: TrainingFlows, replace: bool) -> ModelState:
    base = state.base
    number = state.support.next_enrolment
    support = state.support.retiring(base.trained_on) if replace else state.support
    if replace and given.labelled is not None and len(given.labelled):
        base = widened_for(base, given.labelled)
        support = _read_as(support, state.learner.reader, base.learner.reader)
    reader = base.learner.reader
    if given.labelled is not None:
        frame = labelled_flows(given.labelled, state.learner.options, support.classes)
        support = admission.with_labelled(support, frame, reader, number)
    elif replace or given.background is None:
        raise UsageError("Name the captures or flow tables to enrol, and give them labels.")
    if given.background is not None:
        support = admission.with_background(support, given.background, reader, number)
    if dropped := sorted({*state.classes} - {*support.classes}):
        log.info(f"Dropped {len(dropped):,} of the model's classes: {list_some(dropped, 40)}.")
    if support is state.support:
        return state
    return state_of(base, support, state.false_alarms, given.background)


def widened_for(base: Base, frame: pl.DataFrame) -> Base:
    """Return the method as it reads all that these flows tell, if they are to be its only ones."""
    settings = base.learner.settings
    if not base.learner.reader.requirements.suits_richer_flows:
        return base
    own = common_settings(frame)
    richer = dataclasses.replace(
        settings,
        packets=max(settings.packets, own.packets),
        view_scope="flow" if own.view_scope == "flow" else settings.view_scope,
    )
    return base if richer == settings else base.with_settings(richer)


def _read_as(support: SupportSet, old: FlowReader, new: FlowReader) -> SupportSet:
    """Give stored flows the views that a wider reader wants: those of their series."""
    if new.reads == old.reads:
        return support
    return support.with_flows(
        lambda flows: dataclasses.replace(flows, views=np.ascontiguousarray(old.views(flows)))
    )


def with_adapted(state: ModelState, learned: Examples | None) -> ModelState:
    """Keep flows and background that the model labelled itself, in place of any earlier ones."""
    return ModelState.of(state.base, state.support.adapted(learned), state.false_alarms)


def forget(state: ModelState, labels: Collection[str], enrolment: int | None) -> ModelState:
    if not labels and enrolment is None:
        raise UsageError("Name the classes to forget, or give --batch N for one enrolment.")
    leaving = {*classes_named(state, labels)}
    numbers = [number for number, name in enumerate(state.classes) if name in leaving]
    support = state.support
    if enrolment is not None and enrolment not in support.enrolments:
        listed = list_some(map(str, support.enrolments), 40)
        raise UsageError(f"The model has no batch {enrolment}. `inspect` lists them: {listed}.")
    support = support.without(np.isin(support.members.labels, numbers))
    if enrolment is not None:
        support = support.without_enrolment(enrolment)
    if not support.classes:
        raise TrafficError("That would leave no class. Use `enroll --replace` to swap them all.")
    return state_of(state.base, support, state.false_alarms)


def rename(state: ModelState, new_names: Mapping[str, str]) -> ModelState:
    """All names change at once, so two can be swapped. Classes that get one name are merged."""
    wanted = dict(zip(classes_named(state, new_names), map(str, new_names.values())))
    staying = [name for name in state.classes if name not in wanted]
    spelled = class_names(wanted.values(), staying)
    names = {name: name for name in staying}
    for old, new in wanted.items():
        if (name := spelled[new]) is None:
            raise UsageError(f"{new!r} is no name for a class.")
        names[old] = name
    trained_on = collections.Counter[str]()
    for name, count in state.base.trained_on.items():
        trained_on[names.get(name, name)] += count
    base = dataclasses.replace(state.base, trained_on=dict(trained_on))
    support = state.support.renaming(names)
    is_merged = len(support.classes) < len(state.classes)
    if is_merged or support.retired != state.support.retired:
        return state_of(base, support, state.false_alarms)
    return dataclasses.replace(state, base=base, support=support, restricted={})


def classes_named(state: ModelState, labels: Iterable[object]) -> list[str]:
    exact = {name: name for name in state.classes}
    by_spelling = {tidy_label(name): name for name in state.classes}
    found = []
    for text in map(str, labels):
        name = exact.get(text, by_spelling.get(tidy_label(text)))
        if name is None:
            raise UsageError(f"The model has no class {text!r}. {suggest(text, state.classes)}")
        found.append(name)
    return found
