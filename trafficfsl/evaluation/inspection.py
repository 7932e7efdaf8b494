"""What is in a flow table or a model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from trafficfsl.errors import list_some
from trafficfsl.evaluation import pitfalls
from trafficfsl.evaluation.pitfalls import Pitfall
from trafficfsl.models.capabilities import Describes
from trafficfsl.models.data.support import USERS_BACKGROUND, SupportSet
from trafficfsl.models.methods.registry import remark_on
from trafficfsl.models.state import ModelState
from trafficfsl.models.unlabelled.descriptions import PROTOCOL_NAMES
from trafficfsl.table.reading import settings_in
from trafficfsl.table.settings import Settings

COLUMNS = (
    *("label", "capture", "start_time", "protocol", "server_ip", "server_port"),
    *("server_name", "sizes", "directions", "gaps", "settings", "chatter"),
)
TOP_NAMES = 10


class Listing(NamedTuple):
    title: str
    header: list[str]
    rows: list[Any]


@dataclass
class Inspection:
    facts: dict[str, str]
    listings: list[Listing]
    pitfalls: list[Pitfall] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        listed = {
            each.title: [dict(zip(each.header, row)) for row in each.rows] for each in self.listings
        }
        return {**self.facts, **listed, "Pitfalls": [found._asdict() for found in self.pitfalls]}


def _described(settings: Settings) -> str:
    shown = {name: value for name, value in vars(settings).items() if value}
    return ", ".join(f"{n} {'/'.join(v) if isinstance(v, tuple) else v}" for n, v in shown.items())


def inspect_flows(
    frames: Iterable[pl.DataFrame], frame_counts: dict[str, Any] | None
) -> Inspection:
    flows = pl.concat(map(pitfalls.traits_of, frames), how="diagonal_relaxed")
    classes = (
        flows.group_by("label")
        .agg(pl.len(), (pl.col("length") > 0).sum(), pl.col("capture").drop_nulls().n_unique())
        .sort("len", "label", descending=[True, False])
    )
    facts = {
        "Flows": f"{len(flows):,}",
        "Classes": f"{classes['label'].count():,}",
        "Captures": f"{flows['capture'].drop_nulls().n_unique():,}",
    }
    if flows["start_time"].count():
        first, last = flows.select(first=pl.min("start_time"), last=pl.max("start_time")).row(0)
        facts["Time span"] = f"{first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} UTC"
    if protocols := _most_common(flows["protocol"], None):
        counted = (f"{PROTOCOL_NAMES.get(number, number)} {n:,}" for number, n in protocols)
        facts["Protocols"] = ", ".join(counted).upper()
    if frame_counts:
        skipped = [f"{n:,} {why.replace('_', ' ')}" for why, n in frame_counts["skipped"].items()]
        facts["Frames"] = f"{frame_counts['read']:,} read, {frame_counts['used']:,} used"
        facts["Skipped frames"] = ", ".join(skipped) or "none"
    facts["Settings"] = "; ".join(map(_described, settings_in(flows)))
    listings = [Listing("By class", ["Class", "Flows", "With payload", "Captures"], classes.rows())]
    if names := _most_common(flows["server_name"], TOP_NAMES):
        listings.append(Listing("Top server names", ["Server name", "Flows"], names))
    return Inspection(facts, listings, pitfalls.find_pitfalls(flows))


def _most_common(values: pl.Series, most: int | None) -> list[tuple[Any, ...]]:
    counts = values.drop_nulls().value_counts().sort("count", values.name, descending=[True, False])
    return counts.rows()[:most]


def inspect_model(state: ModelState) -> Inspection:
    options = state.learner.options
    trained_on = state.base.trained_on
    support = state.support
    changed = {
        name: value
        for name, value in vars(options).items()
        if value != getattr(type(options), name, None) or name == "seed"
    }
    trained = f"{sum(trained_on.values()):,} flows of {len(trained_on):,} classes"
    adapted = int(support.is_adapted.sum())
    facts = {
        "Method": state.base.method,
        "Options": ", ".join(f"{name} {value}" for name, value in changed.items()),
        "Settings": _described(state.settings),
        "Trained on": trained if trained_on else "nothing; only its head is fitted",
        "Enrolled": f"{len(support.members) - adapted:,} flows of {len(state.classes):,} classes",
        "Background": _described_background(support),
        "False alarms": f"set to {100 * state.false_alarms:g}% of unknown traffic",
        "Held out": str(state.calibration.expectation),
    }
    if remark := remark_on(state.base.method):
        facts["Note"] = remark
    if adapted:
        facts["Adapted"] = f"{adapted:,} model-labelled flows"
    if len(support.refuted):
        counts = zip(*np.unique(support.refuted.labels, return_counts=True))
        listed = list_some(f"{count:,} against {state.classes[label]}" for label, count in counts)
        facts["Refuting flows"] = f"{listed}, from wrong alerts"
    if isinstance(state.learner, Describes):
        facts |= state.learner.facts(state.head)
    return Inspection(facts, [_by_class(state), _enrolments(support)])


def _described_background(support: SupportSet) -> str:
    users_own = np.count_nonzero(support.background.labels == USERS_BACKGROUND)
    retired = len(support.background) - users_own
    parts = [f"{users_own:,} flows"] if users_own else []
    if retired:
        parts.append(f"{retired:,} flows of {len(support.retired):,} replaced base classes")
    described = ", and ".join(parts) or "none"
    if superseded := np.count_nonzero(support.background.is_superseded):
        described += f"; {superseded:,} are set aside, as they look like a class enrolled later"
    return described


def _by_class(state: ModelState) -> Listing:
    is_adapted = state.support.is_adapted
    trained_on = state.base.trained_on
    rows: list[Any] = []
    for name, members in zip(state.classes, state.enrolled.rows_by_class()):
        own = members[~is_adapted[members]]
        captures = len(np.unique(state.enrolled.captures[own]))
        rows.append((name, len(own), captures, trained_on.get(name, 0), len(members) - len(own)))
    rows += [(name, 0, 0, n, 0) for name, n in trained_on.items() if name not in state.classes]
    header = ["Class", "Enrolled flows", "Captures", "Training flows", "Adapted flows"]
    width = len(header) if is_adapted.any() else -1
    return Listing("By class", header[:width], [row[:width] for row in rows])


def _enrolments(support: SupportSet) -> Listing:
    header = ["Batch", "By", "Flows", "Background flows", "Classes", "Refuting flows"]
    refuting = np.bincount(support.refuted.enrolments, minlength=support.next_enrolment).tolist()
    rows = [
        (number, origin, flows, background, list_some(classes), refuting[number])
        for number, origin, classes, flows, background in support.listed_enrolments()
    ]
    width = len(header) if len(support.refuted) else -1
    return Listing("Enrolments", header[:width], [row[:width] for row in rows])
