"""What is enrolled in a model, and each way in which that can change. Nothing is fitted here."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.kept import KeptFlows

USERS_BACKGROUND = 0  # the label, among the background, of what the user gave as such
MOST_BACKGROUND_FLOWS = 10_000
MOST_RETIRED_FLOWS = 1500  # in all


class Origin(StrEnum):
    FIT = "fit"
    ENROLL = "enroll"
    ADAPT = "adapt"


class Enrolment(NamedTuple):
    number: int
    origin: str  # "fit", "enroll" or "adapt"
    classes: list[str]
    flows: int
    background_flows: int


@dataclass(frozen=True, eq=False)
class Contents:
    classes: list[str]
    members: KeptFlows
    # Traffic of none of the classes. A label k above 0 is a sample of `retired[k - 1]`.
    background: KeptFlows
    retired: list[str]  # base classes that others have replaced
    enrolments: dict[int, Origin]

    @classmethod
    def of(cls, classes: list[str], members: KeptFlows) -> "Contents":
        """Return the contents of a first enrolment."""
        return cls(classes, members, members.emptied(), [], {1: Origin.FIT})

    @functools.cached_property
    def examples(self) -> Examples:
        background = self.background.examples(1 + len(self.retired))
        return self.members.examples(len(self.classes), background if len(background) else None)

    @property
    def next_enrolment(self) -> int:
        return max(self.enrolments, default=0) + 1

    @property
    def is_adapted(self) -> Array:
        """The mask of the members that the model labelled itself."""
        return self._came_by_adapting(self.members)

    def _came_by_adapting(self, kept: KeptFlows) -> Array:
        numbers = [number for number, origin in self.enrolments.items() if origin == Origin.ADAPT]
        return np.isin(kept.enrolments, numbers)

    def listed_enrolments(self) -> list[Enrolment]:
        listed = []
        for number, origin in sorted(self.enrolments.items()):
            labels = self.members.labels[self.members.enrolments == number]
            classes = [self.classes[label] for label in np.unique(labels)]
            background = int(np.count_nonzero(self.background.enrolments == number))
            listed.append(Enrolment(number, origin.value, classes, len(labels), background))
        return listed

    def adding(self, classes: list[str], members: KeptFlows) -> "Contents":
        """Add flows with a user's labels. `classes` continue the present ones."""
        if len(members) == 0:
            return self
        is_enrolled = np.isin(self.background.identities, members.identities)
        # What the model took for unknown traffic may well have been the class that comes now.
        is_doubtful = self._came_by_adapting(self.background)
        added = dataclasses.replace(
            self,
            classes=classes,
            members=self.members.followed_by(members),
            background=self.background.without(is_enrolled | is_doubtful),
            enrolments=self.enrolments | {int(members.enrolments[0]): Origin.ENROLL},
        )
        return added._tidied()

    def adapted(self, learned: Examples | None) -> "Contents":
        """Keep what the model labelled itself, in place of all that it labelled before."""
        number = self.next_enrolment
        members = self.members.without(self.is_adapted)
        background = self.background.without(self._came_by_adapting(self.background))
        if learned is not None:
            members = members.followed_by(KeptFlows.of(learned, number))
        if learned is not None and learned.background is not None:
            unknown = KeptFlows.of(learned.background, number)
            labels = np.full_like(unknown.labels, USERS_BACKGROUND)
            background = background.followed_by(dataclasses.replace(unknown, labels=labels))
        enrolments = self.enrolments | {number: Origin.ADAPT}
        return Contents(self.classes, members, background, self.retired, enrolments)._tidied()

    def adding_background(self, background: KeptFlows, origin: Origin) -> "Contents":
        users_own = self.members.identities[~self.is_adapted]
        is_known = np.isin(background.identities, np.append(users_own, self.background.identities))
        if is_known.all():
            return self
        joined = self.background.followed_by(background.without(is_known))
        is_users = (joined.labels == USERS_BACKGROUND) & ~self._came_by_adapting(joined)
        is_surplus = is_users & ~_even_sample(joined, is_users, MOST_BACKGROUND_FLOWS)
        enrolments = self.enrolments | {int(background.enrolments[0]): origin}
        return dataclasses.replace(
            self, background=joined.without(is_surplus), enrolments=enrolments
        )

    def retiring(self, base_classes: Collection[str]) -> "Contents":
        """Drop every class. Some flows of the base classes stay, to show what is not a class."""
        retired = [*self.retired, *(name for name in self.classes if name in base_classes)]
        labels = _numbers_in(retired, self.classes, first=1)
        candidates = self.members.without(self.is_adapted)
        most = MOST_RETIRED_FLOWS // max(len(base_classes), 1) + 1
        sample = candidates.take(_ranks(candidates.identities, candidates.labels) < most)
        background = self.background.followed_by(sample.relabelled(labels))
        return Contents([], self.members.emptied(), background, retired, self.enrolments)

    def without(self, is_dropped: Array) -> "Contents":
        """Drop these members, and the classes that then have no flow with a user's label."""
        is_left = ~is_dropped & ~self.is_adapted
        counts = np.bincount(self.members.labels[is_left], minlength=len(self.classes))
        names = {name: name for name, count in zip(self.classes, counts) if count}
        return dataclasses.replace(self, members=self.members.without(is_dropped)).renaming(names)

    def without_retired(self, names: Collection[str]) -> "Contents":
        labels = _numbers_in(self.retired, names, first=1)
        background = self.background.without(np.isin(self.background.labels, labels))
        return dataclasses.replace(self, background=background)._tidied()

    def without_enrolment(self, number: int) -> "Contents":
        background = self.background.without(self.background.enrolments == number)
        return dataclasses.replace(self, background=background).without(
            self.members.enrolments == number
        )

    def renaming(self, names: Mapping[str, str]) -> "Contents":
        """Give each class its name in `names`, and drop those that have none there."""
        classes = list(dict.fromkeys(names[old] for old in self.classes if old in names))
        members = self.members.relabelled(_numbers_in(classes, map(names.get, self.classes)))
        return dataclasses.replace(self, classes=classes, members=members)._tidied()

    def with_flows(self, changed: Callable[[Flows], Flows]) -> "Contents":
        """Return the same contents, with every kept flow as another reader would have it."""
        members = dataclasses.replace(self.members, flows=changed(self.members.flows))
        background = dataclasses.replace(self.background, flows=changed(self.background.flows))
        return dataclasses.replace(self, members=members, background=background)

    def _tidied(self) -> "Contents":
        """Drop a retired class that is enrolled again, and what has no flows left."""
        enrolled = {name.casefold() for name in self.classes}
        counts = np.bincount(self.background.labels, minlength=1 + len(self.retired))
        retired = [
            name
            for name, count in zip(self.retired, counts[1:])
            if count and name.casefold() not in enrolled
        ]
        labels = _numbers_in(retired, self.retired, first=1)
        background = self.background.relabelled([USERS_BACKGROUND, *labels])
        used = {*np.unique(self.members.enrolments), *np.unique(background.enrolments)}
        enrolments = {
            number: origin for number, origin in self.enrolments.items() if number in used
        }
        return Contents(self.classes, self.members, background, retired, enrolments)


def _numbers_in(listed: list[str], names: Iterable[str | None], first: int = 0) -> list[int]:
    """Return each name's number in the list, or -1."""
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(listed, first)}
    return [numbers.get(name, -1) for name in names]


def _ranks(lots: Array, groups: Array) -> Array:
    """Return the place of each lot in its group, from 0."""
    frame = pl.DataFrame({"lot": lots, "group": groups})
    return frame.select(pl.col("lot").rank("ordinal").over("group") - 1).to_series().to_numpy()


def _even_sample(kept: KeptFlows, among: Array, most: int) -> Array:
    """Return a mask that takes from each capture in turn. The order of the flows has no say."""
    rows = np.flatnonzero(among)
    lots = kept.identities[rows]
    chosen = np.zeros(len(kept), bool)
    chosen[rows[np.lexsort((lots, _ranks(lots, kept.captures[rows])))[:most]]] = True
    return chosen
