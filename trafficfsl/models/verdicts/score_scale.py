"""How a method's evidence is pooled, and what is known of it before any flow is held out."""

import numpy as np

from trafficfsl.kernels import Array


class ScoreScale:
    """The plain one. A learner with another has it as `scale`."""

    def pooling_weights(self, evidence: Array) -> Array:
        """Return what to average over a capture's flows."""
        return evidence

    def pooled_logits(self, means: Array) -> Array:
        return means

    def class_factors(self, counts: Array) -> Array:
        """Return the factor in each class's evidence that makes up for having few flows."""
        return np.ones(len(counts), np.float32)

    def prior(self) -> Array | None:
        """Return rows of shots, sharpness and both thresholds, as `calibration` reads them."""
        return None


def scale_of(learner: object) -> ScoreScale:
    return getattr(learner, "scale", ScoreScale())
