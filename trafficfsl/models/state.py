"""All that a model is, as plain values, and how it follows from a method and a support set."""

import dataclasses
import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficWarning, UsageError
from trafficfsl.kernels import Array
from trafficfsl.models.calibration import Calibration, calibrate, lookalikes
from trafficfsl.models.capabilities import Explains
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.support import SupportSet
from trafficfsl.models.groups.coverage import Coverage
from trafficfsl.models.methods.registry import new_learner
from trafficfsl.models.openset.classifier import Classifier
from trafficfsl.models.openset.cross_validation import folds_of
from trafficfsl.models.openset.p_values import Judgement, Naming
from trafficfsl.table.settings import Settings

log = logging.getLogger(__name__)
LEAST_FLOWS_TO_VALIDATE = 500
VALIDATED_ONE_IN = 8


@dataclass(frozen=True, eq=False)
class Base:
    """A method after its training, which no enrolment changes."""

    method: str
    learner: Learner
    weights: Tensors = field(default_factory=dict)
    trained_on: dict[str, int] = field(default_factory=dict)  # the flows of each base class

    @staticmethod
    def trained(method: str, learner: Learner, classes: list[str], examples: Examples) -> "Base":
        """Some captures of each class only tell the training when to stop."""
        is_plenty = len(examples) >= LEAST_FLOWS_TO_VALIDATE
        weights = learner.train(examples, (folds_of(examples, VALIDATED_ONE_IN) == 0) & is_plenty)
        if not weights:
            return Base(method, learner)
        learner.restore(weights)
        return Base(method, learner, weights, dict(zip(classes, examples.counts.tolist())))

    def with_settings(self, settings: Settings) -> "Base":
        """Return the same trained method, reading flows that were made in another way."""
        options = self.learner.options.for_another_machine()  # this may be a cluster's worker
        learner = new_learner(self.method, options, settings)
        if self.weights:
            learner.restore(self.weights)
        return dataclasses.replace(self, learner=learner)


@dataclass(frozen=True, eq=False)
class ModelState:
    base: Base
    support: SupportSet
    classifier: Classifier
    calibration: Calibration
    false_alarms: float  # the p-value up to which a name is given
    # For tables that tell less than its own flows did.
    restricted: dict[Settings, "ModelState"] = field(default_factory=dict)

    @staticmethod
    def of(base: Base, support: SupportSet, false_alarms: float) -> "ModelState":
        """Fit a head and calibrate it. Both follow from the support set alone."""
        classifier = Classifier.fitted(base.learner, support.examples, support.refuted_examples)
        calibration = calibrate(classifier, support, false_alarms)
        return ModelState(base, support, classifier, calibration, false_alarms)

    @property
    def classes(self) -> list[str]:
        return self.support.classes

    @property
    def enrolled(self) -> Examples:
        return self.support.examples

    @property
    def learner(self) -> Learner:
        return self.base.learner

    @property
    def head(self) -> Tensors:
        return self.classifier.head

    @property
    def settings(self) -> Settings:
        """How the training flows were extracted."""
        return self.learner.reader.settings

    @property
    def naming(self) -> Naming:
        return Naming(self.classes, self.false_alarms)

    @property
    def coverage(self) -> Coverage:
        return self.calibration.coverage(self.classifier)

    @cached_property
    def explainer(self) -> Callable[[Flows, Array], tuple[Array, Array]]:
        if not isinstance(self.learner, Explains):
            raise UsageError("Only the method fingerprint can explain its predictions.")
        return self.learner.explainer(self.head, self.enrolled)

    def judge(self, flows: Flows) -> Judgement:
        return self.calibration.judge(self.classifier, flows)

    def with_false_alarms(self, share: float | None) -> "ModelState":
        """Return the model for one call. Its calibration holds for every share."""
        if share is None or share == self.false_alarms:
            return self
        return dataclasses.replace(self, false_alarms=share)

    def restricted_to(self, frame: pl.DataFrame) -> "ModelState":
        """Return the model, cut down to what the frame's flows tell, or refuse them."""
        settings = self.learner.reader.check(frame)
        if settings == self.settings:
            return self
        if settings not in self.restricted:
            differences = "; ".join(settings.differences(self.settings))
            warnings.warn(
                f"These flows tell less than the model's own ({differences}), so it was fitted "
                "again without that. To spare the time, fit it on flows like these.",
                TrafficWarning,
                stacklevel=2,
            )
            base = self.base.with_settings(settings)
            support = self.support.with_flows(base.learner.reader.cut_down)
            self.restricted[settings] = ModelState.of(base, support, self.false_alarms)
        return self.restricted[settings].with_false_alarms(self.false_alarms)


def with_newer_labels_winning(
    learner: Learner, support: SupportSet
) -> tuple[SupportSet, pl.DataFrame]:
    """Set aside the background that looks like a class which was enrolled after it.

    Also return the `lookalikes` that stay, since the user gave them as background later.
    """
    found = lookalikes(learner, support)
    latest = support.latest_enrolments
    rows = found["row"].to_numpy()
    is_older = support.background.enrolments[rows] < latest[found["nearest"].to_numpy()]
    is_superseded = np.zeros(len(support.background), bool)
    is_superseded[rows[is_older]] = True

    news = found.filter(is_older & ~support.background.is_superseded[rows])
    news = news.with_columns(label=support.background.labels[news["row"].to_numpy()])
    for (nearest, label), flows in news.sort("nearest", "label").group_by(
        "nearest", "label", maintain_order=True
    ):
        source = f"the base class {support.retired[label - 1]}" if label else "the background"
        name = support.classes[nearest]
        log.info(
            f"{name} looks like {source}, so {len(flows):,} flows of that are no longer negatives."
        )
    return support.superseding(is_superseded), found.filter(~is_older)
