"""What is in a flow table or a model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from trafficfsl.evaluation import pitfalls
from trafficfsl.evaluation.pitfalls import Pitfall
from trafficfsl.models.state import ModelState
from trafficfsl.table.reading import settings_in
from trafficfsl.table.settings import Settings

COLUMNS = (
    *("label", "capture", "start_time", "protocol", "server_ip", "server_port"),
    *("server_name", "sizes", "directions", "gaps", "settings", "chatter"),
)
PROTOCOLS = {
    1: "ICMP",
    2: "IGMP",
    6: "TCP",
    17: "UDP",
    47: "GRE",
    50: "ESP",
    58: "ICMPv6",
    132: "SCTP",
}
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
        facts["Protocols"] = ", ".join(f"{PROTOCOLS.get(p, p)} {count:,}" for p, count in protocols)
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


def inspect_model(model: ModelState) -> Inspection:
    enrolled, options = model.enrolled, model.learner.options
    changed = {
        n: v for n, v in vars(options).items() if v != getattr(type(options), n) or n == "seed"
    }
    trained = (
        f"{sum(model.base.trained_on.values()):,} flows of {len(model.base.trained_on):,} classes"
    )
    facts = {
        "Method": model.base.method,
        "Options": ", ".join(f"{name} {value}" for name, value in changed.items()),
        "Settings": _described(model.settings),
        "Trained on": trained if model.base.trained_on else "nothing; only its head is fitted",
        "Enrolled": f"{len(enrolled):,} flows of {len(model.classes):,} classes",
    }
    rows: list[Any] = [
        (name, len(own), len(np.unique(enrolled.captures[own])), model.base.trained_on.get(name, 0))
        for name, own in zip(model.classes, enrolled.rows_by_class())
    ]
    rows += [
        (name, 0, 0, count)
        for name, count in model.base.trained_on.items()
        if name not in model.classes
    ]
    header = ["Class", "Enrolled flows", "Captures", "Training flows"]
    return Inspection(facts, [Listing("By class", header, rows)])
