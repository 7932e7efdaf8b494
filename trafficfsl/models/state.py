"""All that a model is, as plain values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from trafficfsl.errors import UsageError
from trafficfsl.kernels import Array
from trafficfsl.models.capabilities import Explains
from trafficfsl.models.contents import Contents
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.verdicts.calibration import Calibration
from trafficfsl.table.settings import Settings


@dataclass(frozen=True, eq=False)
class Base:
    """A method after its training, which no enrolment changes."""

    method: str
    learner: Learner
    weights: Tensors = field(default_factory=dict)
    trained_on: dict[str, int] = field(default_factory=dict)  # the flows of each base class


@dataclass(frozen=True, eq=False)
class ModelState:
    base: Base
    contents: Contents
    head: Tensors
    calibration: Calibration
    false_alarms: float  # the share of unknown traffic that may get a name
    # For tables that tell less than its own flows did: the model refitted, or None if it suits.
    restricted: dict[Settings, "ModelState | None"] = field(default_factory=dict, init=False)

    @property
    def classes(self) -> list[str]:
        return self.contents.classes

    @property
    def enrolled(self) -> Examples:
        return self.contents.examples

    @property
    def learner(self) -> Learner:
        return self.base.learner

    @cached_property
    def explainer(self) -> Callable[[Flows, Array], tuple[Array, Array]]:
        if not isinstance(self.learner, Explains):
            raise UsageError("Only the method fingerprint can explain its predictions.")
        return self.learner.explainer(self.head, self.enrolled)

    @property
    def settings(self) -> Settings:
        """How the training flows were extracted."""
        return self.learner.reader.settings
