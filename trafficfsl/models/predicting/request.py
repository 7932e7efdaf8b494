"""What a prediction is asked to be."""

from collections.abc import Sequence
from dataclasses import dataclass

from trafficfsl.errors import UsageError
from trafficfsl.models.options import checked_false_alarms
from trafficfsl.network.addresses import networks_of
from trafficfsl.table.filtering import Condition

UNITS = ("capture", "client", "host", "activity")


@dataclass(frozen=True)
class Request:
    by: str | None = None
    explain: bool = False
    context: bool = False
    false_alarms: float | None = None  # None for the model's own
    local: str | Sequence[str] | None = None  # the site's networks; None to find them
    where: Condition | None = None
    scheduler: str | None = None
    live: bool = False  # on a pipe, announce what is found instead of waiting for its end
    for_report: bool = False

    def __post_init__(self) -> None:
        if self.by is not None and self.by not in UNITS:
            raise UsageError(f"by must be one of {', '.join(UNITS)}, not {self.by!r}.")
        if self.is_in_context and self.explain:
            raise UsageError("Explanations are of a flow alone. Leave out --context or --explain.")
        if self.local and self.by != "host" and not self.for_report:
            raise UsageError(
                "--local says which machines are hosts. Add --by host, or leave it out."
            )
        if self.false_alarms is not None:
            checked_false_alarms(self.false_alarms)
        networks_of(self.local or ())

    @property
    def is_in_context(self) -> bool:
        """A verdict on many flows rests on a flow's neighbours anyway."""
        return self.context and self.by is None

    @property
    def needs_machines(self) -> bool:
        return self.is_in_context or self.by in ("client", "host", "activity")

    @property
    def explains_findings(self) -> bool:
        return self.explain and self.by is not None

    @property
    def needs_notes(self) -> bool:
        return self.needs_machines or self.explains_findings or self.for_report
