"""Makes a model's state from labelled flows, and a new state from an old one."""

import dataclasses
import logging

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.errors import TrafficError, UsageError, list_some
from trafficfsl.kernels import Array
from trafficfsl.models import admitting, calibrating
from trafficfsl.models.contents import Contents
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.kept import KeptFlows
from trafficfsl.models.data.labelled import labelled_flows
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.options import DEFAULT_FALSE_ALARMS, Options
from trafficfsl.models.state import Base, ModelState
from trafficfsl.models.training import trained, with_settings
from trafficfsl.sources import TrainingFlows
from trafficfsl.table.settings import Settings

log = logging.getLogger(__name__)
TRIED_A_CLASS = 50  # flows, for whether a head suits a shorter series
MOST_CHANGE = 0.02  # of a class's logits; below it, a new fit put no more flows right


def fit(method: str, learner: Learner, contents: Contents, false_alarms: float) -> ModelState:
    # The frames that the contents came from are gone, but Arrow would keep their memory.
    pa.default_memory_pool().release_unused()
    base = trained(method, learner, contents.classes, contents.examples)
    return state_of(base, contents, false_alarms)


def prepared(
    given: TrainingFlows, method: str, options: Options, is_one_label: bool
) -> tuple[Learner, Contents]:
    """Return the untrained method, and what it is to be fitted on."""
    frame = labelled_flows(pl.DataFrame() if given.labelled is None else given.labelled, options)
    learner = new_learner(method, options, common_settings(frame))
    contents = admitting.first_contents(frame, learner.reader)
    # One class is most often a slip in the folders, so a detector must be asked for.
    is_detector = is_one_label or given.background is not None
    least_classes = learner.reader.requirements.least_classes if is_detector else 2
    if len(contents.classes) < least_classes:
        raise TrafficError(
            f"All flows have the label {contents.classes[0]!r}, and training needs two classes or "
            "more. Add captures of another class, in a folder of its own. For a detector of this "
            "one, fit the method fingerprint with --label NAME."
        )
    if given.background is not None:
        contents = admitting.with_background(contents, given.background, learner.reader, 1)
    return learner, contents


def state_of(base: Base, contents: Contents, false_alarms: float) -> ModelState:
    """Fit the head and calibrate it. Both follow from the contents alone."""
    head = base.learner.fit_head(contents.examples)
    calibration, twins = calibrating.calibrate(base, contents, head)
    for retired, enrolled in twins.items():
        log.info(f"{enrolled} looks like the base class {retired}, which is no longer a negative.")
    if twins:
        return state_of(base, contents.without_retired(twins), false_alarms)
    return ModelState(base, contents, head, calibration, false_alarms)


def enrolled_in(
    base: Base, classes: list[str], examples: Examples, false_alarms: float = DEFAULT_FALSE_ALARMS
) -> ModelState:
    """Return the model of just these examples, and of their background."""
    contents = Contents.of(classes, KeptFlows.of(examples, enrolment=1))
    if (background := examples.background) is not None:
        retired = [f"base class {label}" for label in range(1, background.class_count)]
        kept = KeptFlows.of(background, enrolment=1)
        contents = dataclasses.replace(contents, background=kept, retired=retired)
    return state_of(base, contents, false_alarms)


def enroll(state: ModelState, given: TrainingFlows, replace: bool) -> ModelState:
    base = state.base
    number = state.contents.next_enrolment
    contents = state.contents.retiring(base.trained_on) if replace else state.contents
    if replace and given.labelled is not None and len(given.labelled):
        base = widened_for(base, given.labelled)
        contents = _read_as(contents, state.learner.reader, base.learner.reader)
    reader = base.learner.reader
    if given.labelled is not None:
        frame = labelled_flows(given.labelled, state.learner.options, contents.classes)
        contents = admitting.with_labelled(contents, frame, reader, number)
    elif replace or given.background is None:
        raise UsageError("Name the captures or flow tables to enrol.")
    if given.background is not None:
        contents = admitting.with_background(contents, given.background, reader, number)
    if dropped := sorted({*state.classes} - {*contents.classes}):
        log.info(f"Dropped {len(dropped):,} of the model's classes: {list_some(dropped, 40)}.")
    if base is not state.base:
        return state_of(base, contents, state.false_alarms)
    return with_contents(state, contents)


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
    return base if richer == settings else with_settings(base, richer)


def _read_as(contents: Contents, old: FlowReader, new: FlowReader) -> Contents:
    """Give kept flows the views that a wider reader wants: those of their series."""
    if new.reads == old.reads:
        return contents
    return contents.with_flows(
        lambda flows: dataclasses.replace(flows, views=np.ascontiguousarray(old.views(flows)))
    )


def with_adapted(state: ModelState, learned: Examples | None) -> ModelState:
    """Keep flows and background that the model labelled itself, in place of any earlier ones."""
    return state_of(state.base, state.contents.adapted(learned), state.false_alarms)


def with_contents(state: ModelState, contents: Contents) -> ModelState:
    """Return the model of other contents."""
    if contents is state.contents:
        return state
    return state_of(state.base, contents, state.false_alarms)


def restricted_to(state: ModelState, frame: pl.DataFrame) -> ModelState:
    """Return the model, cut down to what the frame's flows tell, or refuse them."""
    settings = state.learner.reader.check(frame)
    if settings == state.settings:
        return state
    if settings not in state.restricted:
        state.restricted[settings] = None if _suits(state, settings) else _refitted(state, settings)
    return state.restricted[settings] or state


def _suits(state: ModelState, settings: Settings) -> bool:
    """Say whether only the series is shorter, and every class scores as well without its end."""
    if settings != dataclasses.replace(state.settings, packets=settings.packets):
        return False
    tried = state.enrolled.take(state.enrolled.sample_rows(TRIED_A_CLASS, np.random.default_rng(0)))

    def own_logits(flows: Flows) -> Array:
        logits = state.learner.score(state.head, flows, tried.class_count).logits
        return np.asarray(logits[np.arange(len(tried)), tried.labels])

    whole = own_logits(tried.flows)
    cut = own_logits(tried.flows.take(slice(None), settings.packets))
    changes = np.abs(np.bincount(tried.labels, cut - whole))
    return bool(np.all(changes <= MOST_CHANGE * np.bincount(tried.labels, np.abs(whole))))


def _refitted(state: ModelState, settings: Settings) -> ModelState:
    base = with_settings(state.base, settings)
    contents = state.contents.with_flows(base.learner.reader.cut_down)
    return state_of(base, contents, state.false_alarms)
