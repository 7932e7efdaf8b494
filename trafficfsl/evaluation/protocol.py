"""What an evaluation measures."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

from trafficfsl.arguments import check_fields
from trafficfsl.errors import UsageError
from trafficfsl.models.options import check_count, checked_false_alarms

EPISODES = 1000
OPEN_SET_EPISODES = 30  # each is a whole enrolment, with its calibration
EPISODE_OPTIONS = ("ways", "shots", "queries", "episodes")
CLASS_OPTIONS = ("class_split", "class_splits", "class_counts", "test_classes", "on")
CHOICES = {
    "split": ("capture", "flow", "time"),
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
    group: str | None = None  # the column whose values stay on one side, in place of `capture`
    test_where: tuple[str, ...] = ()  # the conditions, as text
    train_until: str | date | float | None = None  # in a split by time; None for the middle flow
    period: str | None = None  # of the later traffic, as Polars writes durations
    class_split: str = "popularity"
    class_splits: int = 1  # more than one are drawn at random
    class_counts: tuple[int, ...] = ()  # base, validation and test
    test_classes: tuple[str, ...] = ()
    on: str = "test"
    closed_set: bool = False
    open_set: bool = False
    false_alarms: float | None = None  # in an open set; None for the default
    has_background: bool = False
    episodic: bool = True  # or else one model of all classes meets all tested flows
    details: bool = False  # also gather what a report shows

    @classmethod
    def taken_from(
        cls, given: dict[str, Any], has_tests: bool
    ) -> tuple["Protocol", dict[str, Any]]:
        """Return the protocol that `given` describes, and the options that are left."""
        names = {field.name for field in dataclasses.fields(cls)} - {"episodic"}
        own = {name: value for name, value in given.items() if name in names and value is not None}
        is_shifted = has_tests or own.get("test_where") or own.get("split") == "time"
        asks_for_episodes = any(name in own for name in (*EPISODE_OPTIONS, *CLASS_OPTIONS))
        own["episodic"] = not own.get("closed_set") and (asks_for_episodes or not is_shifted)
        if own.get("split") == "time" and (has_tests or own.get("test_where")):
            raise UsageError("Choose either a split by time or flows to test.")
        if own.get("closed_set"):
            for name in own.keys() & {*EPISODE_OPTIONS, *CLASS_OPTIONS}:
                raise UsageError(f"A closed set tests all classes at once. Leave out {name}.")
        if own.get("open_set"):
            own.setdefault("episodes", OPEN_SET_EPISODES)
        return cls(**own), {name: value for name, value in given.items() if name not in names}

    @property
    def flows_needed(self) -> int:
        """Of a class, for an episode."""
        return max(self.shots) + self.queries

    @property
    def unit(self) -> str:
        """What stays on one side of a split."""
        return self.group or ("flow" if self.split == "flow" else "capture")

    def __post_init__(self) -> None:
        shots = sorted({*_whole_numbers("shots", self.shots)})
        object.__setattr__(self, "shots", tuple(shots))
        object.__setattr__(self, "class_counts", _whole_numbers("class_counts", self.class_counts))
        object.__setattr__(self, "test_classes", tuple(map(str, _listed(self.test_classes))))
        check_fields(self)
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
        if self.group and self.split == "flow":
            raise UsageError("A split by flow mixes all flows. Leave out either it or the group.")
        if (self.train_until or self.period) and self.split != "time":
            raise UsageError("train_until and period need a split by time. Add --split time.")
        if self.period and self.episodic:
            raise UsageError("Episodes draw on all later traffic at once. Leave out the period.")
        if self.has_background and not self.open_set:
            raise UsageError("A background needs open_set: otherwise no flow is rejected.")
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
        return tuple(int(str(item)) for item in _listed(value))  # int() alone would take 1.5 for 1
    except (TypeError, ValueError):
        raise UsageError(f"{name} must be whole numbers with commas, not {value!r}.") from None
