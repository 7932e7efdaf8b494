"""The default method. Exact sizes are names, not magnitudes, so it treats them as words."""

from trafficfsl.models.fingerprint.learner import Fingerprint

__all__ = ["Fingerprint"]
