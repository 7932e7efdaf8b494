"""The default method. Exact sizes are names, not magnitudes, so it treats them as words."""

from trafficfsl.models.methods.fingerprint.learner import Fingerprint

__all__ = ["Fingerprint"]
