"""A model's state to a file, and back."""

import json
import logging

import safetensors

from trafficfsl import __version__
from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.forking import check_not_forked
from trafficfsl.models import calibrating
from trafficfsl.models.contents import Contents, Origin
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.kept import KeptFlows
from trafficfsl.models.files import checking
from trafficfsl.models.files.container import FORMAT_VERSION, StoredModel, read_model, write_model
from trafficfsl.models.files.migrations import migrated
from trafficfsl.models.methods.registry import check_savable, new_learner, option_names, options_for
from trafficfsl.models.options import DEVICES, check_choice, checked_false_alarms
from trafficfsl.models.state import Base, ModelState
from trafficfsl.models.verdicts.calibration import Calibration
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
    contents = state.contents
    options = {name: getattr(base.learner.options, name) for name in option_names(base.method)}
    description = {
        "written_by": __version__,
        "method": base.method,
        "options": options | {"device": "auto"},
        "settings": json.loads(state.settings.to_json()),
        "classes": contents.classes,
        "trained_on": base.trained_on,
        "retired": contents.retired,
        "enrolments": {str(number): origin for number, origin in contents.enrolments.items()},
        "false_alarms": state.false_alarms,
    }
    groups = {
        "encoder": base.weights,
        "head": state.head,
        "calibration": state.calibration.to_arrays(),
        "flows": vars(contents.members.flows),
        "enrolled": contents.members.columns,
        "background_flows": vars(contents.background.flows),
        "background": contents.background.columns,
    }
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
        if stored.description["format_version"] < FORMAT_VERSION:
            log.info(
                f"{source} is of an earlier release. `trafficfsl upgrade` makes it open faster."
            )
        return _state_of(migrated(stored), device)
    except UsageError as error:
        raise TrafficError(f"{source} cannot be used here. {error}") from None
    except SIGNS_OF_DAMAGE as error:
        cause = str(error)[:100]
        raise TrafficError(f"{source} is damaged ({cause}). Copy or fit it again.") from None


def _state_of(stored: StoredModel, device: str) -> ModelState:
    description, groups = stored
    base = _base_of(stored, device)
    learner = base.learner
    contents = Contents(
        classes=[str(name) for name in description["classes"]],
        members=_kept(groups["flows"], groups["enrolled"]),
        background=_kept(groups["background_flows"], groups["background"]),
        retired=[str(name) for name in description["retired"]],
        enrolments={int(n): Origin(origin) for n, origin in description["enrolments"].items()},
    )
    checking.check_contents(contents, learner.reader)
    head = groups["head"] if "head" in groups else learner.fit_head(contents.examples)
    checking.check_head(head, learner, contents)
    if "calibration" in groups:
        calibration = Calibration.from_arrays(groups["calibration"], len(contents.classes))
    else:
        calibration = calibrating.calibrate(base, contents, head).calibration
    false_alarms = checked_false_alarms(description["false_alarms"])
    return ModelState(base, contents, head, calibration, false_alarms)


def _base_of(stored: StoredModel, device: str) -> Base:
    description = stored.description
    method = description["method"]
    options = options_for(method, description["options"] | {"device": device})
    learner = new_learner(method, options, Settings.from_json(json.dumps(description["settings"])))
    if weights := stored.groups.get("encoder", {}):
        checking.check_finite(weights)
        learner.restore(weights)
    trained_on = {str(name): int(count) for name, count in description["trained_on"].items()}
    return Base(method, learner, weights, trained_on)


def _kept(flows: Tensors, columns: Tensors) -> KeptFlows:
    return KeptFlows(Flows(**flows), **columns)
