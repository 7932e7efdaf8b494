"""What a method must offer. `capabilities.py` has what it may offer besides."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from trafficfsl.errors import UsageError
from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import FEATURES, InputRequirements
from trafficfsl.models.options import Options
from trafficfsl.table.schema import VIEW_WIDTH, VIEWS
from trafficfsl.table.settings import Settings


class Scores(NamedTuple):
    """What a method says of some flows."""

    # (flows, classes). A softmax of them, at the right temperature, gives probabilities.
    logits: Array
    # (flows,): how much speaks for each flow's best class; by default, its logit.
    evidence: Array | None = None


class Learner(ABC):
    """An encoder, which is trained once, and a head, which is fitted to the enrolled flows.

    All that it learns is named NumPy arrays, so a model saves and loads without pickle.
    Only `fit_head` and `score` must be written.
    """

    options_type: ClassVar[type[Options]] = Options

    def __init__(self, options: Options, settings: Settings) -> None:
        self.options = options
        self.settings = settings  # how the training flows were made
        self.reader = FlowReader(settings, self.requirements())

    def requirements(self) -> InputRequirements:
        """Say what to read of a table. By default, what `embed` needs for the 128 features."""
        return FEATURES

    def train(self, examples: Examples, held_out: Array) -> Tensors:
        """Train the encoder on the base classes, and return its weights; none if it learned none.

        The rows in the mask `held_out` may only be used to stop early.
        """
        return {}

    def restore(self, weights: Tensors) -> None:  # noqa: B027
        """Take on what `train` returned, if it returned any. Raise `ValueError` if it is unfit."""

    def embed(self, flows: Flows) -> Array:
        """Return a vector for each flow. By default, its 128 features."""
        return self.reader.views(flows).reshape(len(flows), len(VIEWS) * VIEW_WIDTH)

    @abstractmethod
    def fit_head(self, examples: Examples) -> Tensors:
        """Return all that `score` needs to know of the enrolled flows, and change nothing."""

    @abstractmethod
    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        """Score each flow for each class. No flow's scores may depend on another's."""


def checked_scores(learner: Learner, head: Tensors, flows: Flows, class_count: int) -> Scores:
    """Score flows where a method first does so, and tell its author if it breaks the contract."""
    scores: object = learner.score(head, flows, class_count)
    lead = f"{type(learner).__name__}.score must return"
    if not isinstance(scores, Scores):
        raise UsageError(f"{lead} trafficfsl.Scores(logits), not {type(scores).__name__}.")
    shape = (len(flows), class_count)
    if not isinstance(scores.logits, np.ndarray) or scores.logits.shape != shape:
        raise UsageError(f"{lead} logits as a NumPy array of (flows, classes), here {shape}.")
    if np.isnan(scores.logits).any():
        raise UsageError(f"{lead} no NaN. Give a class that has no examples a low logit.")
    return scores
