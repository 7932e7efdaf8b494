"""The options that every method takes, and the checks for a method's own."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from trafficfsl.arguments import check_fields
from trafficfsl.errors import UsageError, suggest

DEVICES = ("auto", "cpu", "cuda")
DEFAULT_FALSE_ALARMS = 0.02


@dataclass(frozen=True)
class Options:
    """A method with options of its own adds them in a subclass. Values must suit JSON."""

    seed: int = 0
    epochs: int | str | None = None  # of each stage; "paper"; or None to stop early
    device: str = "auto"
    max_flows: int = 20_000  # of one class; more are sampled

    def __post_init__(self) -> None:
        check_fields(self)
        for name, value in vars(self).items():
            if isinstance(value, numbers.Integral) and not isinstance(value, int):  # NumPy's
                object.__setattr__(self, name, int(value))
        if isinstance(self.epochs, str) and self.epochs.isdecimal():
            object.__setattr__(self, "epochs", int(self.epochs))
        if self.epochs != "paper":
            check_count("epochs", self.epochs, least=0)
        check_count("seed", self.seed, least=0)
        check_count("max_flows", self.max_flows)
        check_choice("device", self.device, DEVICES)

    def for_another_machine(self) -> Self:
        """Return options that do not ask for this machine's GPU."""
        return replace(self, device="auto") if self.device == "cuda" else self


def checked_false_alarms(share: Any) -> float:
    if not (isinstance(share, numbers.Real) and 0 < float(share) < 1):
        raise UsageError(
            f"false_alarms must be a share between 0 and 1, such as 0.02 for 2%, not {share!r}."
        )
    return float(share)


def check_count(name: str, value: Any, least: int = 1) -> None:
    if value is not None and not (isinstance(value, int) and least <= value < 2**32):
        raise UsageError(f"{name} must be a whole number from {least}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{name} cannot be {value!r}. {suggest(str(value), choices)}")


def chosen_from(name: str, value: str | Sequence[str], choices: Sequence[str]) -> tuple[str, ...]:
    """Return the distinct items of a list, or of a text with commas."""
    listed = value.split(",") if isinstance(value, str) else value
    chosen = tuple(dict.fromkeys(item.strip() for item in listed))
    for item in chosen:
        check_choice(name, item, choices)
    return chosen
