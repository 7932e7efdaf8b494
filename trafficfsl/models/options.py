"""The choices that training takes."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from trafficfsl.errors import UsageError, suggest

PAPER_AUGMENTATIONS = ("flip", "shuffle", "occlude", "noise")
CHOICES = {
    "device": ("auto", "cpu", "cuda"),
    "views": ("flow", "temporal", "statistical", "protocol"),
    "network": ("cnn2", "cnn4"),
    "supcon_mean": ("inside", "outside"),
    "supcon_views": ("pooled", "each"),
    "augment": (*PAPER_AUGMENTATIONS, "loss", "rtt"),
}


@dataclass(frozen=True)
class Options:
    seed: int = 0
    epochs: int | str | None = None  # of each stage; "paper"; or None to stop early
    device: str = "auto"
    max_flows: int = 20_000  # of one class; more are sampled
    views: tuple[str, ...] = CHOICES["views"]
    network: str = "cnn2"
    tcp_windows: bool = False
    augment: tuple[str, ...] = PAPER_AUGMENTATIONS
    supcon_mean: str | None = None  # None: as the method's paper has it
    supcon_views: str = "pooled"
    train_ways: int | None = None
    train_shots: int = 5
    max_depth: int | None = None

    @classmethod
    def of(cls, **given: Any) -> "Options":
        names = [field.name for field in dataclasses.fields(cls)]
        for name in given.keys() - names:
            raise UsageError(f"There is no option {name!r}. {suggest(name, names)}")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        for name in ("views", "augment"):
            value = getattr(self, name)
            listed = value.split(",") if isinstance(value, str) else value
            object.__setattr__(self, name, tuple(dict.fromkeys(item.strip() for item in listed)))
        for name, choices in CHOICES.items():
            value = getattr(self, name)
            for item in value if isinstance(value, tuple) else [value]:
                if item is not None and item not in choices:
                    raise UsageError(f"{name} cannot be {item!r}. {suggest(str(item), choices)}")
        if not self.views:
            raise UsageError("views must name at least one view.")
        if isinstance(self.epochs, str) and self.epochs.isdecimal():
            object.__setattr__(self, "epochs", int(self.epochs))
        least = {"seed": 0, "epochs": 0, "train_ways": 2}
        for name in (*least, "max_flows", "train_shots", "max_depth"):
            value = getattr(self, name)
            is_count = isinstance(value, int) and least.get(name, 1) <= value < 2**32
            if not (is_count or value is None or (name, value) == ("epochs", "paper")):
                raise UsageError(
                    f"{name} must be a whole number from {least.get(name, 1)}, not {value!r}."
                )
