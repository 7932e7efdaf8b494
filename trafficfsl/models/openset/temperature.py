"""Temperature scaling: makes probabilities right about as often as they say."""

import numpy as np

from trafficfsl.kernels import Array

RIVALS_KEPT = 32
PRIOR_STIFFNESS = 10.0
COARSE_STEPS = np.linspace(-5, 5, 41)  # in the logarithm of the inverse temperature
FINE_STEPS = np.linspace(-0.2, 0.2, 11)
LEAST_DOUBT = 1e-6


def softmax(logits: Array) -> Array:
    raised = logits - logits.max(axis=-1, keepdims=True)
    np.exp(raised, out=raised)
    raised /= raised.sum(axis=-1, keepdims=True)
    return np.asarray(raised)


def logit_gaps(logits: Array) -> Array:
    """Return each flow's highest logits less its best, falling."""
    highest = np.sort(logits, axis=1)[:, ::-1][:, :RIVALS_KEPT]
    return np.asarray(highest - highest[:, :1], np.float32)


def fit_inverse_temperature(gaps: Array, is_right: Array, expected: float | None = None) -> float:
    """Return the factor on the logits under which the top probability best predicts being right.

    `gaps` are from `logit_gaps`. Few flows leave it near what is `expected`.
    """
    if len(gaps) == 0 or gaps.shape[1] < 2:
        return expected or 1.0
    # Platt's targets: a few flows that are all right do not prove certainty.
    targets = (is_right * len(gaps) + 1) / (len(gaps) + 2)
    usual_lead = max(-np.median(gaps[:, 1]), LEAST_DOUBT)
    centre = np.log(expected or 1 / usual_lead)
    stiffness = PRIOR_STIFFNESS if expected else 0.0

    def cost(logarithm: float) -> float:
        top = 1 / np.exp(np.exp(logarithm) * gaps).sum(axis=1)
        top = top.clip(LEAST_DOUBT, 1 - LEAST_DOUBT)
        likelihood = (targets * np.log(top) + (1 - targets) * np.log1p(-top)).sum()
        return float(stiffness * (logarithm - centre) ** 2 - likelihood)

    coarse = min(centre + COARSE_STEPS, key=cost)
    return float(np.exp(min(coarse + FINE_STEPS, key=cost)))
