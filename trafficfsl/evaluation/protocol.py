"""What an evaluation measures."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from trafficfsl.errors import UsageError
from trafficfsl.models.options import check_count, checked_false_alarms

EPISODES = 1000
OPEN_SET_EPISODES = 30  # each is a whole enrolment, with its calibration
CHOICES = {
    "split": ("capture", "flow"),
    "class_split": ("popularity", "random"),
    "on": ("test", "validation"),
}


@dataclass(frozen=True)
class Protocol:
    ways: int = 5
    shots: tuple[int, ...] = (1, 5)
    queries: int = 20
    episodes: int = EPISODES
    split: str = "capture"
    class_split: str = "popularity"
    class_splits: int = 1  # more than one are drawn at random
    class_counts: tuple[int, ...] = ()  # base, validation and test
    test_classes: tuple[str, ...] = ()
    on: str = "test"
    closed_set: bool = False
    open_set: bool = False
    false_alarms: float | None = None  # in an open set; None for the default
    details: bool = False  # also gather what a report shows

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> tuple["Protocol", dict[str, Any]]:
        """Return the protocol that `given` describes, and the options that are left."""
        names = {field.name for field in dataclasses.fields(cls)}
        own = {name: value for name, value in given.items() if name in names and value is not None}
        if own.get("open_set"):
            own.setdefault("episodes", OPEN_SET_EPISODES)
        return cls(**own), {name: value for name, value in given.items() if name not in names}

    @property
    def flows_needed(self) -> int:
        """Of a class, for an episode."""
        return max(self.shots) + self.queries

    def __post_init__(self) -> None:
        shots = sorted({*_whole_numbers("shots", self.shots)})
        object.__setattr__(self, "shots", tuple(shots))
        object.__setattr__(self, "class_counts", _whole_numbers("class_counts", self.class_counts))
        object.__setattr__(self, "test_classes", tuple(map(str, _listed(self.test_classes))))
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise UsageError(
                    f"{name} must be {' or '.join(choices)}, not {getattr(self, name)!r}."
                )
        least = {"ways": 1 if self.open_set else 2, "episodes": 2, "queries": 1, "class_splits": 1}
        for name in least:
            if isinstance(getattr(self, name), np.integer):
                object.__setattr__(self, name, int(getattr(self, name)))
            check_count(name, getattr(self, name), least[name])
        check_count("shots", min(self.shots, default=0))
        if self.open_set and self.closed_set:
            raise UsageError("Choose either open_set or closed_set.")
        if self.false_alarms is not None:
            checked_false_alarms(self.false_alarms)
            if not self.open_set:
                raise UsageError("false_alarms needs open_set: otherwise no flow is rejected.")
        if self.class_counts and (len(self.class_counts) != 3 or min(self.class_counts) < 0):
            raise UsageError("class_counts must be base, validation and test, such as 24,8,8.")
        if self.test_classes and (self.class_counts or self.class_splits > 1 or self.on != "test"):
            raise UsageError("test_classes fixes the split. Leave out the other ways to split.")


def _listed(value: Any) -> list[Any]:
    """Take a list, one item, or a text with commas."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return list(value) if isinstance(value, Iterable) else [value]


def _whole_numbers(name: str, value: Any) -> tuple[int, ...]:
    try:
        return tuple(map(int, _listed(value)))
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be whole numbers with commas, not {value!r}.") from None
