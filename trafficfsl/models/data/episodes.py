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
        self._rows, self._shots, self._queries, self._random = rows, shots, queries, random
        self._sides: list[tuple[Array, Array]] = []
        if captures is not None:
            self._sides = self._by_capture(captures)
        self.by_time = captures is not None and not self._sides
        if self.by_time:
            for ordered in (rows, rows[::-1]):
                cut = min(max(len(rows) // 2, shots), len(rows) - queries)
                self._sides.append((ordered[:cut], ordered[cut:]))

    def _by_capture(self, captures: Array) -> list[tuple[Array, Array]]:
        _, numbers, sizes = np.unique(captures, return_inverse=True, return_counts=True)
        sides = []
        for _ in range(PARTITIONS):
            order = self._random.permutation(len(sizes))
            before = np.cumsum(sizes[order])
            fits = np.flatnonzero(
                (before >= self._shots) & (before <= len(captures) - self._queries)
            )
            if len(fits):
                cut = fits[np.abs(before[fits] - len(captures) / 2).argmin()]
                supports = (np.argsort(order) <= cut)[numbers]
                sides.append((self._rows[supports], self._rows[~supports]))
        return sides

    def draw(self) -> tuple[Array, Array]:
        choose = self._random.choice
        if not self._sides:
            drawn = choose(self._rows, self._shots + self._queries, replace=False)
            return drawn[: self._shots], drawn[self._shots :]
        support, queries = self._sides[self._random.integers(len(self._sides))]
        return choose(support, self._shots, replace=False), choose(
            queries, self._queries, replace=False
        )


def draw_episodes(
    samplers: Sequence[ClassSampler], ways: int, count: int, random: np.random.Generator
) -> Episodes:
    classes = np.stack([random.choice(len(samplers), ways, replace=False) for _ in range(count)])
    support, queries = zip(*(samplers[chosen].draw() for chosen in classes.ravel().tolist()))
    return Episodes(classes, np.reshape(support, (count, -1)), np.reshape(queries, (count, -1)))
