"""A model's state to a file, and back."""

import dataclasses
import json
import logging

import numpy as np
import safetensors

from trafficfsl import __version__
from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.forking import check_not_forked
from trafficfsl.kernels import Array
from trafficfsl.models.calibration import Calibration, calibrate
from trafficfsl.models.capabilities import HasFixedScale
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.support import Origin, StoredFlows, SupportSet
from trafficfsl.models.data.tensors import checked_tensor
from trafficfsl.models.expectation import Expectation
from trafficfsl.models.files import validation
from trafficfsl.models.files.container import (
    FLOW_GROUPS,
    FORMAT_VERSION,
    StoredModel,
    read_model,
    write_model,
)
from trafficfsl.models.files.migrations import migrated
from trafficfsl.models.groups.coverage import Unit
from trafficfsl.models.methods.registry import check_savable, new_learner, option_names, options_for
from trafficfsl.models.openset.classifier import Classifier
from trafficfsl.models.openset.score import Scorer
from trafficfsl.models.options import DEVICES, check_choice, checked_false_alarms
from trafficfsl.models.state import Base, ModelState
from trafficfsl.storage import MODEL, Location, PathLike, kind_of, locate, shown, spare_other_kinds
from trafficfsl.table.settings import Settings

log = logging.getLogger(__name__)
SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    safetensors.SafetensorError,
)


def is_model_file(path: PathLike) -> bool:
    return shown(path).endswith(".safetensors") or kind_of(locate(path)) == MODEL


def check_model_output(path: PathLike) -> Location:
    spare_other_kinds(target := locate(path), MODEL, ".safetensors")
    return target


def save_state(state: ModelState, path: PathLike) -> None:
    base = state.base
    check_savable(base.method, base.weights, state.head)
    support = state.support
    options = {name: getattr(base.learner.options, name) for name in option_names(base.method)}
    description = {
        "written_by": __version__,
        "method": base.method,
        "options": options | {"device": "auto"},
        "settings": json.loads(state.settings.to_json()),
        "classes": support.classes,
        "trained_on": base.trained_on,
        "retired": support.retired,
        "enrolments": {str(number): origin for number, origin in support.enrolments.items()},
        "false_alarms": state.false_alarms,
        "expectation": dataclasses.asdict(state.calibration.expectation),
    }
    groups = {
        "encoder": base.weights,
        "head": state.head,
        "calibration": _calibration_arrays(state.calibration),
    }
    for (of_flows, of_columns), stored in zip(FLOW_GROUPS, support.parts):
        groups |= {of_flows: vars(stored.flows), of_columns: stored.columns}
    write_model(StoredModel(description, groups), check_model_output(path))


def load_state(path: PathLike, device: str = "auto") -> ModelState:
    check_not_forked()
    check_choice("device", device, DEVICES)
    source = locate(path)
    if not source.exists():
        raise TrafficError(f"{source} does not exist. Make a model with `trafficfsl fit`.")
    if kind_of(source) != MODEL:
        raise TrafficError(f"{source} is no model. Make one with `trafficfsl fit`.")
    try:
        stored = read_model(source)
        state = _state_of(migrated(stored), device)
    except UsageError as error:
        raise TrafficError(f"{source} cannot be used here. {error}") from None
    except SIGNS_OF_DAMAGE as error:
        cause = str(error)[:100]
        raise TrafficError(f"{source} is damaged ({cause}). Copy or fit it again.") from None
    if stored.description["format_version"] < FORMAT_VERSION:
        advice = "`trafficfsl upgrade` spares that time."
        if state.support.is_users_background.any():
            advice = "Its background has no clients or times: give it again with `enroll`."
        log.info(f"{source} is of an earlier release, and was calibrated again. {advice}")
    return state


def _state_of(stored: StoredModel, device: str) -> ModelState:
    description, groups = stored
    base = _base_of(stored, device)
    learner = base.learner
    members, background, refuted = (
        StoredFlows(Flows(**groups[of_flows]), **groups[of_columns])
        for of_flows, of_columns in FLOW_GROUPS
    )
    support = SupportSet(
        classes=[str(name) for name in description["classes"]],
        members=members,
        background=background,
        refuted=refuted,
        retired=[str(name) for name in description["retired"]],
        enrolments={int(n): Origin(origin) for n, origin in description["enrolments"].items()},
    )
    validation.check_support(support, learner.reader)
    head = groups["head"] if "head" in groups else learner.fit_head(support.examples)
    validation.check_head(head, learner, support)
    classifier = Classifier(learner, head, support.examples, support.refuted_examples)
    false_alarms = checked_false_alarms(description["false_alarms"])
    if "calibration" in groups:
        expectation = Expectation(**description["expectation"])
        str(expectation)  # fails now if a number is none
        calibration = _calibration_of(groups["calibration"], classifier, expectation)
    else:
        calibration = calibrate(classifier, support, false_alarms)
    return ModelState(base, support, classifier, calibration, false_alarms)


def _calibration_arrays(calibration: Calibration) -> Tensors:
    scorer = calibration.scorer
    return {
        "inverse_temperature": np.array([calibration.inverse_temperature]),
        "medians": scorer.medians,
        "deviations": scorer.deviations,
        "counts": scorer.counts,
        "background_scores": calibration.background_scores,
        "distinctness": calibration.distinctness,
        "highest_coverage": calibration.highest_coverage.ravel(),
        "held_out_named": calibration.held_out_named,
    }


def _calibration_of(arrays: Tensors, classifier: Classifier, expected: Expectation) -> Calibration:
    count = classifier.examples.class_count
    largest = float(np.finfo(np.float32).max)

    def floats(name: str, length: int, least: float = 0) -> Array:
        return checked_tensor(arrays, name, np.float64, (length,), least, largest)

    return Calibration(
        inverse_temperature=float(floats("inverse_temperature", 1)[0]),
        scorer=Scorer(
            has_fixed_scale=isinstance(classifier.learner, HasFixedScale),
            medians=floats("medians", count, least=-largest),
            deviations=floats("deviations", count, least=1 / largest),
            counts=floats("counts", count),
        ),
        background_scores=checked_tensor(arrays, "background_scores", np.float32, least=-largest),
        distinctness=floats("distinctness", count),
        highest_coverage=floats("highest_coverage", len(Unit) * count).reshape(-1, count),
        held_out_named=floats("held_out_named", count),
        expectation=expected,
    )


def _base_of(stored: StoredModel, device: str) -> Base:
    description = stored.description
    method = description["method"]
    options = options_for(method, description["options"] | {"device": device})
    learner = new_learner(method, options, Settings.from_json(json.dumps(description["settings"])))
    if weights := stored.groups.get("encoder", {}):
        validation.check_finite(weights)
        learner.restore(weights)
    trained_on = {str(name): int(count) for name, count in description["trained_on"].items()}
    return Base(method, learner, weights, trained_on)
