"""What an evaluation measures."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from trafficfsl.errors import UsageError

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
    episodes: int = 1000
    split: str = "capture"
    class_split: str = "popularity"
    class_splits: int = 1  # more than one are drawn at random
    class_counts: tuple[int, ...] = ()  # base, validation and test
    test_classes: tuple[str, ...] = ()
    on: str = "test"
    closed_set: bool = False
    details: bool = False  # also gather what a report shows

    @classmethod
    def taken_from(cls, given: dict[str, Any]) -> tuple["Protocol", dict[str, Any]]:
        """Return the protocol that `given` describes, and the options that are left."""
        names = {field.name for field in dataclasses.fields(cls)}
        own = {name: value for name, value in given.items() if name in names and value is not None}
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
        if self.ways < 2 or self.episodes < 2:
            raise UsageError("ways and episodes must be 2 or more.")
        if min(self.queries, self.class_splits, min(self.shots, default=0)) < 1:
            raise UsageError("shots, queries and class_splits must be 1 or more.")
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
