"""Turns logits into probabilities that are right about as often as they say."""

import numpy as np

from trafficfsl.kernels import Array

PRIOR_STIFFNESS = 10.0
COARSE_STEPS = np.linspace(-5, 5, 41)  # in the logarithm of the sharpness
FINE_STEPS = np.linspace(-0.2, 0.2, 11)
LEAST_DOUBT = 1e-6


def softmax(logits: Array) -> Array:
    raised = np.exp(logits - logits.max(axis=-1, keepdims=True))
    raised /= raised.sum(axis=-1, keepdims=True)
    return np.asarray(raised)


def fit_sharpness(gaps: Array, is_right: Array, expected: float | None = None) -> float:
    """Return the factor on the logits under which the top probability best predicts being right.

    `gaps` are as `held_out.logit_gaps` gives them. Few flows leave it near what is `expected`.
    """
    has_rival = np.isfinite(gaps[:, 1])
    if not has_rival.any():
        return expected or 1.0
    gaps = gaps[has_rival]
    # Platt's targets: a few flows that are all right do not prove certainty.
    targets = (is_right[has_rival] * len(gaps) + 1) / (len(gaps) + 2)
    usual_lead = max(-np.median(gaps[:, 1]), LEAST_DOUBT)
    centre = np.log(expected or 1 / usual_lead)
    stiffness = PRIOR_STIFFNESS if expected else 0.0

    def cost(log_sharpness: float) -> float:
        top = 1 / np.exp(np.exp(log_sharpness) * gaps).sum(axis=1)
        top = top.clip(LEAST_DOUBT, 1 - LEAST_DOUBT)
        likelihood = (targets * np.log(top) + (1 - targets) * np.log1p(-top)).sum()
        return float(stiffness * (log_sharpness - centre) ** 2 - likelihood)

    coarse = min(centre + COARSE_STEPS, key=cost)
    return float(np.exp(min(coarse + FINE_STEPS, key=cost)))
