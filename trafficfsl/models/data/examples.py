"""Flows to learn from, with their classes and captures."""

import dataclasses
import functools
from dataclasses import dataclass, field

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.data.flows import Flows


def rows_by_class(labels: Array, class_count: int = 0) -> list[Array]:
    """Return the rows of each label from 0, in their order, for at least `class_count` labels."""
    counts = np.bincount(labels, minlength=class_count)
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])


def places_in(kinds: Array) -> Array:
    """Return for each item how many of its kind come before it."""
    order = np.argsort(kinds, kind="stable")
    places = np.empty(len(kinds), np.intp)
    places[order] = np.arange(len(kinds)) - np.searchsorted(kinds[order], kinds[order])
    return places


@dataclass(frozen=True)
class Examples:
    """A method that ignores `weights` and `background` still works."""

    flows: Flows
    labels: Array  # from 0 to class_count - 1
    captures: Array  # numbers; flows of one capture are more alike than those of two
    class_count: int
    # 1 for a user's label, which is the default, and less for one that the model gave itself.
    weights: Array = field(default_factory=lambda: np.empty(0, np.float32))
    # Traffic of none of the classes. Label 0 is a mix; any other is a base class that was replaced.
    background: "Examples | None" = None
    # The mask of the flows of alerts that an analyst confirmed; by default, none.
    is_confirmed: Array = field(default_factory=lambda: np.empty(0, bool))

    def __post_init__(self) -> None:
        if len(self.weights) == 0:
            object.__setattr__(self, "weights", np.ones(len(self.labels), np.float32))
        if len(self.is_confirmed) == 0:
            object.__setattr__(self, "is_confirmed", np.zeros(len(self.labels), bool))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def counts(self) -> Array:
        return np.bincount(self.labels, minlength=self.class_count)

    @functools.cached_property
    def places_in_class(self) -> Array:
        """The number of each row among those of its class, from 0."""
        return places_in(self.labels)

    def renumbered(self) -> tuple["Examples", Array]:
        """Number the classes by their first rows, and also return each one's new number."""
        firsts = np.full(self.class_count, len(self))
        np.minimum.at(firsts, self.labels, np.arange(len(self)))
        numbers = firsts.argsort().argsort()
        return dataclasses.replace(self, labels=numbers[self.labels]), numbers

    def take(self, rows: Array) -> "Examples":
        """Return these rows, or those of a mask, with the whole background."""
        return dataclasses.replace(
            self,
            flows=self.flows.take(rows),
            labels=self.labels[rows],
            captures=self.captures[rows],
            weights=self.weights[rows],
            is_confirmed=self.is_confirmed[rows],
        )

    def rows_by_class(self) -> list[Array]:
        return rows_by_class(self.labels, self.class_count)

    def sample_rows(self, most: int, random: np.random.Generator) -> Array:
        """Return at most `most` rows of each class, in their order."""
        chosen = [random.permutation(rows)[:most] for rows in self.rows_by_class()]
        return np.sort(np.concatenate(chosen))

    def first_by_digest(self, most: int) -> Array:
        """Likewise, but chosen by their content. What an analyst or a user labelled comes first."""
        if self.counts.max() <= most:
            return np.arange(len(self))
        rows = np.lexsort((digests_of(self.flows), -self.weights, ~self.is_confirmed))
        return np.sort(rows[places_in(self.labels[rows]) < most])
