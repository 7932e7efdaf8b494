"""The support set: what is enrolled in a model, and each way in which that can change."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.examples import Examples, places_in
from trafficfsl.models.data.flows import Flows

USERS_BACKGROUND = 0  # the label, among the background, of what is not of a retired class
NOBODY = -1  # a machine or a time that is not known
MOST_NEGATIVES = 10_000  # flows of the background that a head and the IDF learn from
MOST_RETIRED_FLOWS = 1500  # in all


class Origin(StrEnum):
    FIT = "fit"
    ENROLL = "enroll"
    ADAPT = "adapt"
    FEEDBACK = "feedback"
    MERGE = "merge"


class Enrolment(NamedTuple):
    number: int
    origin: str
    classes: list[str]
    flows: int
    background_flows: int


@dataclass(frozen=True)
class StoredFlows:
    """Flows that a model keeps, each with where it came from."""

    flows: Flows
    labels: Array
    weights: Array
    captures: Array  # alike for the flows of one capture, in whichever enrolment they came
    identities: Array  # see `identities_of`; 0 for none
    enrolments: Array  # the number of the one in which each flow came
    # Only the background has these, so that it can be grouped as watched traffic is. Machines are
    # numbered within an enrolment, and times are microseconds since its first flow.
    clients: Array
    servers: Array  # of those that are local
    starts: Array
    ends: Array
    is_superseded: Array  # it looks like a class that was enrolled later, and is no negative

    @classmethod
    def of(cls, examples: Examples, enrolment: int) -> "StoredFlows":
        unknown = np.broadcast_to(np.int64(NOBODY), len(examples))
        return cls(
            flows=examples.flows,
            labels=examples.labels.astype(np.int32),
            weights=examples.weights.astype(np.float32),
            captures=examples.captures.astype(np.int64),
            identities=np.zeros(len(examples), np.uint64),
            enrolments=np.full(len(examples), enrolment, np.int32),
            clients=unknown,
            servers=unknown,
            starts=unknown,
            ends=unknown,
            is_superseded=np.zeros(len(examples), bool),
        )

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def columns(self) -> dict[str, Array]:
        """All but the flows themselves."""
        return {name: values for name, values in vars(self).items() if name != "flows"}

    @property
    def keys(self) -> pl.Series:
        """Alike only for the same flow under the same label."""
        return pl.DataFrame({"identity": self.identities, "label": self.labels}).to_struct()

    def take(self, rows: Array) -> "StoredFlows":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return StoredFlows(self.flows.take(rows), **columns)

    def emptied(self) -> "StoredFlows":
        return self.take(np.empty(0, np.intp))  # a slice would keep all the flows in memory

    def without(self, is_dropped: Array) -> "StoredFlows":
        return self.take(~is_dropped) if is_dropped.any() else self

    def relabelled(self, new_labels: Sequence[int]) -> "StoredFlows":
        """Give each label its new number, and drop the flows of those whose number is -1."""
        labels = np.array(new_labels, np.int32)[self.labels]
        return dataclasses.replace(self, labels=labels).without(labels < 0)

    def followed_by(self, later: "StoredFlows") -> "StoredFlows":
        if len(self) == 0 or len(later) == 0:
            return self if len(self) else later
        columns = {
            name: np.concatenate([values, later.columns[name]])
            for name, values in self.columns.items()
        }
        return StoredFlows(Flows.join([self.flows, later.flows]), **columns)

    def examples(self, class_count: int, background: Examples | None = None) -> Examples:
        captures = self._capture_numbers()
        return Examples(self.flows, self.labels, captures, class_count, self.weights, background)

    def _capture_numbers(self) -> Array:
        """Number the captures by their content, so that no result depends on a file's name."""
        frame = pl.DataFrame({"key": self.captures, "packets": np.diff(self.flows.offsets)})
        frame = frame.with_columns(
            first=self.flows.padded(self.flows.sizes, 1)[:, 0].astype(np.int64)
        )
        order = pl.struct(pl.col("packets", "first").sum().over("key"), "key").rank("dense")
        return frame.select(order).to_series().to_numpy().astype(np.int64) - 1


@dataclass(frozen=True, eq=False)
class SupportSet:
    classes: list[str]
    members: StoredFlows
    # Traffic of none of the classes. A label k above 0 is a sample of `retired[k - 1]`.
    background: StoredFlows
    refuted: StoredFlows  # each is known not to be of the class of its label
    retired: list[str]  # base classes that others have replaced
    enrolments: dict[int, Origin]

    @classmethod
    def of(cls, classes: list[str], members: StoredFlows) -> "SupportSet":
        """Return the support set of a first enrolment."""
        return cls(classes, members, members.emptied(), members.emptied(), [], {1: Origin.FIT})

    @functools.cached_property
    def examples(self) -> Examples:
        examples = self.members.examples(len(self.classes), self.negatives())
        return dataclasses.replace(
            examples, is_confirmed=self.came_by(Origin.FEEDBACK, self.members)
        )

    def negatives(self, among: Array | bool = True) -> Examples | None:
        """Return a sample of the background, which takes from each capture in turn."""
        background = self.background
        rows = np.flatnonzero(among & ~background.is_superseded)
        if len(rows) > MOST_NEGATIVES:
            rows = rows[np.argsort(background.identities[rows], kind="stable")]
            turns = places_in(background.captures[rows])
            rows = np.sort(rows[np.argsort(turns, kind="stable")[:MOST_NEGATIVES]])
        return background.take(rows).examples(1 + len(self.retired)) if len(rows) else None

    @property
    def refuted_examples(self) -> Examples | None:
        return self.refuted.examples(len(self.classes)) if len(self.refuted) else None

    @property
    def next_enrolment(self) -> int:
        return max(self.enrolments, default=0) + 1

    @property
    def latest_enrolments(self) -> Array:
        """For each class, the last enrolment in which a user gave flows of it."""
        latest = np.zeros(len(self.classes), np.int32)
        np.maximum.at(latest, self.members.labels, self.members.enrolments * ~self.is_adapted)
        return latest

    @property
    def is_adapted(self) -> Array:
        """The mask of the members that the model labelled itself."""
        return self.came_by(Origin.ADAPT, self.members)

    @property
    def is_users_background(self) -> Array:
        """The mask of the background that stands for unknown traffic, since the user says so."""
        background = self.background
        is_users = (background.labels == USERS_BACKGROUND) & ~self.came_by(Origin.ADAPT, background)
        return np.asarray(is_users & ~background.is_superseded)

    def came_by(self, origin: Origin, stored: StoredFlows) -> Array:
        numbers = [number for number, own in self.enrolments.items() if own == origin]
        return np.isin(stored.enrolments, numbers)

    def listed_enrolments(self) -> list[Enrolment]:
        listed = []
        for number, origin in sorted(self.enrolments.items()):
            labels = self.members.labels[self.members.enrolments == number]
            classes = [self.classes[label] for label in np.unique(labels)]
            background = int(np.count_nonzero(self.background.enrolments == number))
            listed.append(Enrolment(number, origin.value, classes, len(labels), background))
        return listed

    def adding(self, classes: list[str], members: StoredFlows, origin: Origin) -> "SupportSet":
        """Add flows with a user's labels. `classes` continue the present ones."""
        if len(members) == 0:
            return self
        is_enrolled = np.isin(self.background.identities, members.identities)
        # What the model took for unknown traffic may well have been the class that comes now.
        is_doubtful = self.came_by(Origin.ADAPT, self.background)
        return self._with(
            origin,
            classes=classes,
            members=self.members.followed_by(members),
            background=self.background.without(is_enrolled | is_doubtful),
        )

    def adding_background(self, background: StoredFlows, origin: Origin) -> "SupportSet":
        """A flow that is stored without its client gives way to a copy that has one."""
        placed = background.identities[background.clients != NOBODY]
        old = self.background
        old = old.without((old.clients == NOBODY) & np.isin(old.identities, placed))
        users_own = self.members.identities[~self.is_adapted]
        is_known = np.isin(background.identities, np.append(users_own, old.identities))
        if is_known.all():
            return self
        return self._with(origin, background=old.followed_by(background.without(is_known)))

    def refuting(self, refuted: StoredFlows, origin: Origin) -> "SupportSet":
        return self._with(origin, refuted=self.refuted.followed_by(refuted))

    def superseding(self, is_superseded: Array) -> "SupportSet":
        background = dataclasses.replace(self.background, is_superseded=is_superseded)
        return dataclasses.replace(self, background=background)

    def adapted(self, learned: Examples | None) -> "SupportSet":
        """Keep what the model labelled itself, in place of all that it labelled before."""
        number = self.next_enrolment
        members = self.members.without(self.is_adapted)
        background = self.background.without(self.came_by(Origin.ADAPT, self.background))
        if learned is not None:
            members = members.followed_by(StoredFlows.of(learned, number))
        if learned is not None and learned.background is not None:
            background = background.followed_by(StoredFlows.of(learned.background, number))
        return self._with(Origin.ADAPT, members=members, background=background)

    def retiring(self, base_classes: Collection[str]) -> "SupportSet":
        """Drop every class. Some flows of the base classes stay, to show what is not a class."""
        retired = [*self.retired, *(name for name in self.classes if name in base_classes)]
        labels = _numbers_in(retired, self.classes, first=1)
        most = MOST_RETIRED_FLOWS // max(len(base_classes), 1) + 1
        keys = self.members.keys.struct.unnest().with_row_index().filter(~self.is_adapted)
        chosen = keys.filter(pl.col("identity").rank("ordinal").over("label") <= most)
        sample = self.members.take(chosen["index"].to_numpy())
        background = self.background.followed_by(sample.relabelled(labels))
        nothing = self.members.emptied()
        return SupportSet([], nothing, background, nothing, retired, self.enrolments)

    def without(self, is_dropped: Array) -> "SupportSet":
        """Drop these members, and the classes that then have no flow with a user's label."""
        is_left = ~is_dropped & ~self.is_adapted
        counts = np.bincount(self.members.labels[is_left], minlength=len(self.classes))
        names = {name: name for name, count in zip(self.classes, counts) if count}
        return dataclasses.replace(self, members=self.members.without(is_dropped)).renaming(names)

    def without_enrolment(self, number: int) -> "SupportSet":
        return dataclasses.replace(
            self,
            background=self.background.without(self.background.enrolments == number),
            refuted=self.refuted.without(self.refuted.enrolments == number),
        ).without(self.members.enrolments == number)

    def renaming(self, names: Mapping[str, str]) -> "SupportSet":
        """Give each class its name in `names`, and drop those that have none there."""
        classes = list(dict.fromkeys(names[old] for old in self.classes if old in names))
        labels = _numbers_in(classes, map(names.get, self.classes))
        members = self.members.relabelled(labels)
        refuted = self.refuted.relabelled(labels)
        return dataclasses.replace(self, classes=classes, members=members, refuted=refuted).tidied()

    def with_flows(self, changed: Callable[[Flows], Flows]) -> "SupportSet":
        """Return the same support set, with every flow as another reader would have it."""
        members, background, refuted = (
            dataclasses.replace(stored, flows=changed(stored.flows)) for stored in self.parts
        )
        return dataclasses.replace(self, members=members, background=background, refuted=refuted)

    @property
    def parts(self) -> tuple[StoredFlows, StoredFlows, StoredFlows]:
        return self.members, self.background, self.refuted

    def _used_enrolments(self) -> list[int]:
        numbers = np.concatenate([stored.enrolments for stored in self.parts])
        return list(map(int, np.flatnonzero(np.bincount(numbers))))

    def _with(self, origin: Origin, **changes: object) -> "SupportSet":
        """Return the changed set. Any enrolment that is new in it has that origin."""
        changed = dataclasses.replace(self, **changes)  # type: ignore[arg-type]
        origins = dict.fromkeys(changed._used_enrolments(), origin) | self.enrolments
        return dataclasses.replace(changed, enrolments=origins).tidied()

    def tidied(self) -> "SupportSet":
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
        tidy = dataclasses.replace(self, background=background, retired=retired)
        enrolments = {number: self.enrolments[number] for number in tidy._used_enrolments()}
        return dataclasses.replace(tidy, enrolments=enrolments)


def _numbers_in(listed: list[str], names: Iterable[str | None], first: int = 0) -> list[int]:
    """Return each name's number in the list, or -1."""
    numbers: dict[str | None, int] = {name: number for number, name in enumerate(listed, first)}
    return [numbers.get(name, -1) for name in names]
