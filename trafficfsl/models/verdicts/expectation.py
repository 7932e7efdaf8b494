"""What a model can be expected to name, and how that was estimated."""

from dataclasses import dataclass

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.calibration import LEVELS, Calibration
from trafficfsl.models.verdicts.held_out import Role
from trafficfsl.models.verdicts.negatives import LEAST_NEGATIVES

NOTHING_TO_MEASURE_ON = (
    "This model names nothing: `prediction` is null, and `nearest` is its closed-world answer. "
    "Its method can only tell unknown traffic from examples of it. Give --background, or enrol "
    "three classes or more that it was not trained on, or use the method fingerprint."
)


@dataclass(frozen=True)
class Expectation:
    false_alarms: float
    can_name: bool
    known_named: float | None  # named right, as a mean over classes; None if none was held out
    known_flows: int  # that were held out to estimate it
    later_classes: int  # that were added to a large model since, and are not in the estimate
    is_across_captures: bool  # otherwise the estimate may be far off
    background_flows: int  # held out as negatives, like the next two
    other_class_flows: int
    base_class_flows: int

    def __str__(self) -> str:
        if not self.can_name:
            return NOTHING_TO_MEASURE_ON
        return f"{self._known_sentence()} {self._unknown_sentence()}"

    def _known_sentence(self) -> str:
        if self.known_named is None:
            return "How many known flows will be named is not known: none could be held out."
        sentence = (
            f"Expect about {self.known_named:.0%} of known flows to be named right, "
            f"going by {self.known_flows:,} held-out flows."
        )
        if self.later_classes:
            sentence += " That was measured before the latest classes came. Expect less of those."
        if self.is_across_captures:
            return sentence
        return f"{sentence} That is mostly too low, since there was no second capture to hold out."

    def _unknown_sentence(self) -> str:
        counts = {
            "of the background": self.background_flows,
            "of classes left out in turn": self.other_class_flows,
            "of base classes": self.base_class_flows,
        }
        measured = [
            f"{count:,} flows {origin}"
            for origin, count in counts.items()
            if count >= LEAST_NEGATIVES
        ]
        bound = f"At most about {self.false_alarms * 100:.3g}% of unknown flows"
        if self.background_flows >= LEAST_NEGATIVES:
            return f"{bound} like the background get a name, going by {' and '.join(measured)}."
        basis = " and ".join(measured) or "the method's built-in threshold"
        return f"{bound} get a name, going by {basis}. With --background, more can be named."


def _at(shares: Array, false_alarms: float) -> float | None:
    if len(shares) == 0:
        return None
    return float(np.interp(-np.log(false_alarms), -np.log(LEVELS), shares))


def expectation_of(calibration: Calibration, false_alarms: float) -> Expectation:
    flow_counts = calibration.flow_counts.tolist()
    class_count, capture_count = calibration.known_counts.tolist()
    return Expectation(
        false_alarms=false_alarms,
        can_name=len(calibration.grid) > 0,
        known_named=_at(calibration.known_named, false_alarms),
        known_flows=flow_counts[Role.KNOWN],
        later_classes=len(calibration.relatives_centres) - class_count,
        is_across_captures=capture_count > class_count,
        background_flows=flow_counts[Role.BACKGROUND],
        other_class_flows=flow_counts[Role.OTHER_CLASS],
        base_class_flows=flow_counts[Role.BASE_CLASS],
    )
