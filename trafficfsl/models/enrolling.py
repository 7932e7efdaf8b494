"""Makes a model's state from labelled flows, and a new state from an old one."""

import dataclasses

import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.models import calibrating
from trafficfsl.models.capabilities import ExtendsHead
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.labelled import examples_of, labelled_flows
from trafficfsl.models.data.requirements import common_settings
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.options import Options
from trafficfsl.models.state import Base, ModelState
from trafficfsl.models.training import trained, with_settings


def fit(flows: pl.DataFrame, method: str, options: Options, is_detector: bool) -> ModelState:
    """One class is most often a slip in the folders, so a detector must be asked for."""
    frame = labelled_flows(flows, options)
    learner = new_learner(method, options, common_settings(frame))
    classes, examples = examples_of(frame, learner.reader)
    least_classes = learner.reader.requirements.least_classes if is_detector else 2
    if len(classes) < least_classes:
        raise TrafficError(
            f"All flows have the label {classes[0]!r}, and training needs two classes or more. "
            "Add captures of another class, in a folder of its own. For a detector of this one, "
            "fit the method fingerprint with --label NAME."
        )
    return enrolled_in(trained(method, learner, classes, examples), classes, examples)


def enrolled_in(base: Base, classes: list[str], examples: Examples) -> ModelState:
    """Return the model of just these examples."""
    calibration = calibrating.calibrate(base.learner, examples)
    return ModelState(base, classes, examples, base.learner.fit_head(examples), calibration)


def enroll(state: ModelState, flows: pl.DataFrame, replace: bool) -> ModelState:
    frame = labelled_flows(flows, state.learner.options)
    state = restricted_to(state, frame)
    learner = state.learner
    classes, added = examples_of(frame, learner.reader, [] if replace else state.classes)
    if replace:
        return enrolled_in(state.base, classes, added)
    examples = state.enrolled.followed_by(added)
    head = learner.extend_head(state.head, examples) if isinstance(learner, ExtendsHead) else None
    if head is None:
        return enrolled_in(state.base, classes, examples)
    calibration = calibrating.extended(state.calibration, learner, examples)
    return ModelState(state.base, classes, examples, head, calibration)


def restricted_to(state: ModelState, frame: pl.DataFrame) -> ModelState:
    """Return the model, cut down to what the frame's flows tell, or refuse them."""
    settings = state.learner.reader.check(frame)
    if settings == state.settings:
        return state
    if settings not in state.restricted:
        base = with_settings(state.base, settings)
        flows = base.learner.reader.cut_down(state.enrolled.flows)
        examples = dataclasses.replace(state.enrolled, flows=flows)
        head = base.learner.fit_head(examples)
        state.restricted[settings] = dataclasses.replace(
            state, base=base, enrolled=examples, head=head
        )
    return state.restricted[settings]
