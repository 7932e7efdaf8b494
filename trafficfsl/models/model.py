"""A trained encoder, and the classes that are enrolled in it."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models import calibration as calibrating
from trafficfsl.models.calibration import Calibration
from trafficfsl.models.examples import examples_of, labelled_flows
from trafficfsl.models.flows import Examples, Flows, Tensors
from trafficfsl.models.intake import as_frame, common_settings, has_payload
from trafficfsl.models.learner import Learner
from trafficfsl.models.methods import new_learner
from trafficfsl.models.options import Options
from trafficfsl.storage import PathLike
from trafficfsl.table.settings import Settings

FLOWS_AT_ONCE = 65_536


@dataclass(frozen=True, repr=False, eq=False)
class Model:
    """No method changes a model: `enroll` returns a new one."""

    method: str
    classes: list[str]
    trained_on: dict[str, int]  # the flows of each class that the encoder learned from
    learner: Learner
    enrolled: Examples
    head: Tensors
    calibration: Calibration
    _cut_down: dict[Settings, "Model"] = dataclasses.field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"Model({self.method!r}, {len(self.classes)} classes, {len(self.enrolled)} flows)"

    @property
    def settings(self) -> Settings:
        """How the training flows were extracted."""
        return self.learner.intake.settings

    @property
    def extraction_options(self) -> dict[str, Any]:
        """The options under which `extract_flows` makes flows that this model accepts."""
        return self.settings.extraction_options()

    def enroll(
        self, flows: pl.DataFrame, replace: bool = False, label: str | None = None
    ) -> "Model":
        """Return a model that also knows the labelled `flows`; with `replace`, only those."""
        frame = as_frame(flows)
        if label is not None:
            frame = frame.with_columns(label=pl.lit(label))
        frame = labelled_flows(frame, self.learner.options)
        model = self.fitting(frame)
        learner, old = model.learner, model.enrolled
        classes, new = examples_of(frame, learner.intake, [] if replace else self.classes)
        if replace:
            return enrolled_in(learner, self.method, self.trained_on, classes, new)
        examples = Examples(
            Flows.join([old.flows, new.flows]),
            np.concatenate([old.labels, new.labels]),
            np.concatenate([old.captures, new.captures + old.captures.max() + 1]),
            len(classes),
        )
        if (head := learner.extend_head(model.head, examples)) is None:
            return enrolled_in(learner, self.method, self.trained_on, classes, examples)
        calibration = calibrating.from_prior(learner, examples)
        for fresh, measured in zip(calibration, model.calibration):
            fresh[: len(measured)] = measured
        return Model(self.method, classes, self.trained_on, learner, examples, head, calibration)

    def predict(
        self, flows: pl.DataFrame, by: str | None = None, explain: bool = False
    ) -> pl.DataFrame:
        """Return one row a flow, in order, or the verdicts `by` "capture" or "client"."""
        from trafficfsl.models.predicting import predict

        return pl.concat(predict(self, in_slices(as_frame(flows)), by, explain))

    def embed(self, flows: pl.DataFrame) -> Array:
        """Return a float32 vector for each flow; zeros for one with no payload."""
        parts = []
        for frame in in_slices(as_frame(flows)):
            learner = self.fitting(frame).learner
            vectors = learner.embed(learner.intake.read(frame))
            parts.append(vectors * has_payload(frame)[:, None])
        return np.concatenate(parts).astype(np.float32, copy=False)

    def save(self, path: PathLike) -> None:
        from trafficfsl.models.files import save_model

        save_model(self, path)

    def fitting(self, frame: pl.DataFrame) -> "Model":
        """Return this model, cut down to what the frame's flows tell, or refuse them."""
        settings = self.learner.intake.check(frame, self.learner.can_do_without)
        if settings == self.settings:
            return self
        if settings not in self._cut_down:
            learner = new_learner(self.method, self.learner.options, settings)
            learner.restore(self.learner.weights())
            flows = self.enrolled.flows.take(slice(None), settings.packets)
            if "protocol" in settings.unknown:
                flows = dataclasses.replace(flows, protocols=np.zeros_like(flows.protocols))
            examples = dataclasses.replace(self.enrolled, flows=flows)
            head = learner.fit_head(examples)
            self._cut_down[settings] = dataclasses.replace(
                self, learner=learner, enrolled=examples, head=head
            )
        return self._cut_down[settings]


def in_slices(frame: pl.DataFrame) -> list[pl.DataFrame]:
    return list(frame.iter_slices(FLOWS_AT_ONCE)) or [frame]


def enrolled_in(
    learner: Learner,
    method: str,
    trained_on: dict[str, int],
    classes: list[str],
    examples: Examples,
) -> Model:
    folds = calibrating.assign_folds(examples, learner.options.seed)
    calibration = calibrating.calibrate(learner, examples, folds)
    head = learner.fit_head(examples)
    return Model(method, classes, trained_on, learner, examples, head, calibration)


def train(learner: Learner, examples: Examples) -> None:
    """Train on all but the first fold, which then stops training and calibrates without bias."""
    held_out = calibrating.assign_folds(examples, learner.options.seed) == 0
    is_plenty = len(examples) >= calibrating.ENOUGH_HELD_OUT
    learner.train(examples, held_out & is_plenty)


def fit_model(flows: pl.DataFrame, method: str, options: Options, is_detector: bool) -> Model:
    """One class is most often a slip in the folders, so a detector must be asked for."""
    frame = labelled_flows(as_frame(flows), options)
    learner = new_learner(method, options, common_settings(frame))
    classes, examples = examples_of(frame, learner.intake)
    if len(classes) == 1 and not (is_detector and learner.detects_one_class):
        raise TrafficError(
            f"All flows have the label {classes[0]!r}, and training needs two classes or more. "
            "Add captures of another class, in a folder of its own. For a detector of this one, "
            "fit the method fingerprint with --label NAME."
        )
    train(learner, examples)
    trained_on = dict(zip(classes, examples.counts.tolist())) if learner.is_trained else {}
    return enrolled_in(learner, method, trained_on, classes, examples)
