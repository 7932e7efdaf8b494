"""Draws few-shot episodes whose support and queries come from different captures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trafficfsl.kernels import Array

PARTITIONS = 48  # of each class's captures


class Episodes(NamedTuple):
    classes: Array  # (episodes, ways)
    support: Array  # (episodes, ways * shots): rows, a class after the other
    queries: Array  # (episodes, ways * queries)


class Sides(NamedTuple):
    """A class's rows, as those that may be support and those that may be queries."""

    support: Array
    queries: Array


class ClassSampler:
    """Draws one class's share of episodes. Its `rows` are in order of time."""

    def __init__(
        self,
        rows: Array,
        captures: Array | None,
        shots: int,
        queries: int,
        random: np.random.Generator,
    ) -> None:
        """Without `captures`, any flows may meet, as in the papers."""
        self._rows = rows
        self._shots = shots
        self._queries = queries
        self._random = random
        self._partitions = [] if captures is None else self._by_capture(captures)
        self.by_time = captures is not None and not self._partitions
        if self.by_time:
            cut = min(max(len(rows) // 2, shots), len(rows) - queries)
            self._partitions = [Sides(order[:cut], order[cut:]) for order in (rows, rows[::-1])]

    def _by_capture(self, captures: Array) -> list[Sides]:
        """Shuffle the captures, and cut as near the middle as leaves both sides enough flows."""
        _, numbers, sizes = np.unique(captures, return_inverse=True, return_counts=True)
        most_support = len(captures) - self._queries
        partitions = []
        for _ in range(PARTITIONS):
            order = self._random.permutation(len(sizes))
            support_sizes = np.cumsum(sizes[order])
            cuts = np.flatnonzero((support_sizes >= self._shots) & (support_sizes <= most_support))
            if len(cuts):
                cut = cuts[np.abs(support_sizes[cuts] - len(captures) / 2).argmin()]
                is_support = (np.argsort(order) <= cut)[numbers]
                partitions.append(Sides(self._rows[is_support], self._rows[~is_support]))
        return partitions

    def draw(self) -> Sides:
        if not self._partitions:
            drawn = self._random.choice(self._rows, self._shots + self._queries, replace=False)
            return Sides(drawn[: self._shots], drawn[self._shots :])
        sides = self._partitions[self._random.integers(len(self._partitions))]
        support = self._random.choice(sides.support, self._shots, replace=False)
        queries = self._random.choice(sides.queries, self._queries, replace=False)
        return Sides(support, queries)


def draw_episodes(
    samplers: Sequence[ClassSampler], ways: int, count: int, random: np.random.Generator
) -> Episodes:
    classes = np.stack([random.choice(len(samplers), ways, replace=False) for _ in range(count)])
    drawn = [samplers[chosen].draw() for chosen in classes.ravel().tolist()]
    support = np.array([sides.support for sides in drawn], np.int64)
    queries = np.array([sides.queries for sides in drawn], np.int64)
    return Episodes(classes, support.reshape(count, -1), queries.reshape(count, -1))
