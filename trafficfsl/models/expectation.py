"""What a model's held-out flows gave. It says only what was measured."""

import math
from dataclasses import dataclass

Z_95 = 1.96
LEAST_DAYS = 1 / 24  # of background, from which a count is also given as a rate


@dataclass(frozen=True)
class Expectation:
    """It prints as the text with which `fit` ends."""

    false_alarms: float
    known_named: float | None  # named right, as a mean over classes; None if none was held out
    known_flows: int  # that were held out
    known_captures: int  # that were held out whole
    background_flows: int = 0
    background_named: int = 0  # by the scores of the other folds
    background_activities: int = 0  # likewise
    background_days: float = 0  # 0 if its flows had no times

    @property
    def known_range(self) -> tuple[float, float] | None:
        """Wilson's 95% interval of `known_named`. A capture's flows are alike, and count as one."""
        if self.known_named is None or self.known_captures == 0:
            return None
        share = self.known_named
        spread = Z_95**2 / self.known_captures
        centre = share + spread / 2
        margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4)
        return max((centre - margin) / (1 + spread), 0), min((centre + margin) / (1 + spread), 1)

    def __str__(self) -> str:
        return f"{self._known_sentence()} {self._unknown_sentence()}"

    def _known_sentence(self) -> str:
        if (bounds := self.known_range) is None:
            return "Recall cannot be estimated: no class has a second capture to hold out."
        return (
            f"Recall of single flows is {bounds[0]:.0%} to {bounds[1]:.0%}, "
            f"going by {self.known_captures:,} held-out captures."
        )

    def _unknown_sentence(self) -> str:
        if self.background_flows == 0:
            return (
                f"False alarms were not measured: {100 * self.false_alarms:.3g}% of unknown flows "
                "is an estimate from other networks. To measure them, give --background with "
                "traffic of the network that you will watch."
            )
        share = 100 * self.background_named / self.background_flows
        count = self.background_activities
        raised = f"{count:,} {'activity' if count == 1 else 'activities'}"
        if self.background_days >= LEAST_DAYS:
            hours = 24 * self.background_days
            raised += f" in {hours:,.0f} h, or {count / self.background_days:,.1f} a day"
        return (
            f"Held out, {self.background_named:,} of the background's {self.background_flows:,} "
            f"flows got a name ({share:.2g}%), and it raised {raised}."
        )
