"""What every method offers to `Model` and to evaluation."""

from abc import ABC, abstractmethod

import numpy as np

from trafficfsl import progress
from trafficfsl.errors import UsageError
from trafficfsl.kernels import Array
from trafficfsl.models.flows import Examples, Flows, Tensors
from trafficfsl.models.intake import Intake
from trafficfsl.models.options import Options
from trafficfsl.table.settings import Settings


class Learner(ABC):
    """An encoder, which is trained once, and a head, which is fitted to the enrolled flows."""

    needs_training = False
    detects_one_class = False
    can_do_without: frozenset[str] = frozenset()  # what a table may lack, though training had it
    first_packets: int | None = None  # if it reads only so many of a series
    # Learners with the same key, other than None, would train the same encoder.
    encoder_key: object = None

    def __init__(self, options: Options, settings: Settings, wanted: set[str]) -> None:
        self.options, self.intake = options, Intake(settings, frozenset(wanted))

    def train(self, examples: Examples, held_out: Array) -> None:  # noqa: B027
        """Train the encoder. The rows in the mask `held_out` may only be used to stop early."""

    @property
    def is_trained(self) -> bool:
        """Whether the encoder has learned from any class."""
        return self.needs_training

    def weights(self) -> Tensors:
        return {}

    def restore(self, weights: Tensors) -> None:  # noqa: B027
        pass

    @abstractmethod
    def embed(self, flows: Flows) -> Array:
        """Return a vector for each flow."""

    @abstractmethod
    def fit_head(self, examples: Examples) -> Tensors:
        pass

    def extend_head(self, head: Tensors, examples: Examples) -> Tensors | None:
        """Update a head for examples that were added at the end, if that beats a new fit."""
        return None

    def check_head(self, head: Tensors, class_count: int) -> None:  # noqa: B027
        """Raise `ValueError` if a head from a file could make compiled code misbehave."""

    @abstractmethod
    def scores(self, head: Tensors, flows: Flows, class_count: int) -> Array:
        """Return (flows, classes), higher where a flow is more like the class."""

    def logits(self, scores: Array) -> Array:
        """Map scores to where a softmax, with the right sharpness, gives probabilities."""
        return scores

    def pooling_weights(self, scores: Array) -> Array:
        """Return what to average over a capture's flows. `pooled` turns the mean into a score."""
        return scores

    def pooled(self, means: Array) -> Array:
        return means

    def scales(self, counts: Array) -> Array:
        """Return the factor in each class's scores that makes up for having few flows."""
        return np.ones(len(counts), np.float32)

    def prior(self) -> Array | None:
        """Return rows of shots, sharpness and both thresholds, as `calibration` reads them."""
        return None

    def episode_scores(self, flows: Flows, support: Array, queries: Array, ways: int) -> Array:
        """Return (episodes, queries, ways), for rows (episodes, n) that are ordered by class."""
        labels = np.arange(ways).repeat(support.shape[1] // ways)
        found = []
        with progress.stage("Episodes", len(support)) as advance:
            for enrolled, asked in zip(support, queries):
                head = self.fit_head(Examples(flows.take(enrolled), labels, labels, ways))
                found.append(self.scores(head, flows.take(asked), ways))
                advance(1)
        return np.stack(found)

    def explain(
        self, head: Tensors, enrolled: Examples, flows: Flows, chosen: Array
    ) -> tuple[list[list[int]], list[list[int]]]:
        """Return each flow's nearest enrolled rows in its chosen class, and its deciding sizes."""
        raise UsageError("Only the method fingerprint can explain its predictions.")
