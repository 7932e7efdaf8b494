"""Which machines are new, and what one model makes of each one's last hours."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from trafficfsl.models.groups.coverage import Unit
from trafficfsl.models.groups.hosts import (
    MERGED,
    contact_totals,
    host_rows,
    summable,
)
from trafficfsl.models.groups.notes import with_machines
from trafficfsl.models.state import ModelState
from trafficfsl.models.tokens.index import STEPS
from trafficfsl.sensor.activities import Row, is_among
from trafficfsl.table.expressions import MICROSECONDS
from trafficfsl.table.totals import Totals

WINDOW_HOURS = 12
MOST_TRIES = 14  # the windows of a week
LEAST_FLOWS = 20  # in the window; fewer say nothing against a machine's class
SETTLING = 5 * MICROSECONDS  # for a new machine's first flows to show its addresses and name
MOST_REMEMBERED = 200_000  # machines and endpoints, those seen last
PAIR = ("client", "server")
AMOUNTS = ("flows", "variety")


class HourlyTotals:
    """Totals of the hour that is going on, and of those before it."""

    def __init__(self) -> None:
        self.hours: collections.deque[Totals | None] = collections.deque([None], WINDOW_HOURS)

    def add(self, rows: pl.DataFrame, totals: Totals) -> None:
        """`totals` are empty, and used if this hour has none yet."""
        if len(rows):
            totals = self.hours[-1] = self.hours[-1] or totals
            totals.add(rows)

    def turn(self) -> None:
        self.hours.append(None)

    def frames(self) -> list[pl.DataFrame]:
        return [totals.whole() for totals in self.hours if totals]


class Register:
    """The machines that have been told of. One that shares an endpoint with those is not new."""

    def __init__(self) -> None:
        self._seen = pl.DataFrame(schema={"key": pl.UInt64, "end": pl.Int64})
        self.is_waiting = False  # for a machine to settle

    @property
    def keys(self) -> pl.Series:
        return self._seen["key"]

    def newcomers(
        self, hosts: pl.DataFrame, owners: pl.DataFrame, now: int, is_live: bool
    ) -> pl.Series:
        """Return the machines to tell of now."""
        times = hosts.select(
            "machine", start=pl.col("first_seen").dt.epoch(), end=pl.col("last_seen").dt.epoch()
        )
        keys = pl.concat(
            [times.select("machine", key="machine"), owners.select("machine", key="endpoint")]
        ).join(times, on="machine")
        is_known = pl.col("key").is_in(self._seen["key"].implode()).any().over("machine")
        is_settled = (now - pl.col("start")).abs() >= SETTLING * is_live
        keys = keys.with_columns(is_known=is_known)
        told = keys.filter(pl.col("is_known") | is_settled)
        self.is_waiting = len(told) < len(keys)
        seen = pl.concat([self._seen, told.select("key", "end")]).group_by("key").agg(pl.max("end"))
        self._seen = seen.top_k(MOST_REMEMBERED, by=["end", "key"])
        return told.filter(~pl.col("is_known"))["machine"]


class Inventory:
    """A machine is named as soon as its traffic allows, and judged again after each hour."""

    def __init__(self) -> None:
        self.window = HourlyTotals()  # of the notes on finished flows
        self.open_notes = _NO_NOTES.with_columns(serial=pl.lit(0, pl.Int64))
        self.names: dict[int, _Name] = {}  # by machine
        self.is_stale = False

    def __bool__(self) -> bool:
        return bool(len(self.open_notes) or self.names or any(self.window.hours))

    def revise(self, revised: pl.Series, notes: pl.DataFrame) -> None:
        """Take all the `notes` that there now are on new flows, and on those that are `revised`."""
        notes = summable(notes.filter(pl.col("likeness") > 0))
        if notes.is_empty() and self.open_notes.is_empty():
            return
        self.is_stale |= len(notes) > 0
        self.window.add(notes.filter("is_last"), contact_totals())
        still_open = notes.filter(~pl.col("is_last")).select(self.open_notes.columns)
        self.open_notes = pl.concat([self.open_notes.filter(~is_among(revised)), still_open])

    def follow(self, before: list[str], after: list[str]) -> None:
        """Go on with a model that has other classes."""
        numbers = {old: after.index(name) for old, name in enumerate(before) if name in after}

        def renumbered(notes: pl.DataFrame) -> pl.DataFrame:
            nearest = pl.col("nearest").replace_strict(numbers, default=None, return_dtype=pl.Int32)
            return notes.with_columns(nearest).drop_nulls("nearest")

        hours = self.window.hours
        self.window = HourlyTotals()
        for totals in hours:
            self.window.turn()
            if totals:
                self.window.add(renumbered(totals.whole()), contact_totals())
        self.open_notes = renumbered(self.open_notes)
        for name in self.names.values():
            if name.text not in after:
                name.text = None
                name.has_stood = False

    def turn(self, remembered: pl.Series) -> None:
        """Begin a new hour, and forget the machines that are not `remembered`."""
        self.window.turn()
        machines = pl.Series(list(self.names), dtype=pl.UInt64)
        for machine in machines.filter(~machines.is_in(remembered.implode())):
            del self.names[machine]

    def verdicts(self, state: ModelState, site: "SiteTotals") -> pl.DataFrame:
        """Return the rows of the machines that have a name or may get one."""
        self.is_stale = False
        matched = pl.concat([*self.window.frames(), self.open_notes.drop("serial")])
        named = pl.Series([key for key, name in self.names.items() if name.text], dtype=pl.UInt64)
        machines = pl.concat([named, _candidates(matched, state, site)]).implode()
        hosts = site.hosts.filter(pl.col("machine").is_in(machines))
        if hosts.is_empty():
            return hosts
        counts = matched.group_by(PAIR).agg(pl.sum(*AMOUNTS).name.suffix("_matched"))
        traffic = site.traffic.filter(pl.col("machine").is_in(machines))
        unmatched = traffic.join(counts, PAIR, "left").select(
            *PAIR,
            nearest=pl.lit(0, pl.Int32),
            landmarks=pl.lit([], _NO_NOTES.schema["landmarks"]),
            **{
                name: (pl.col(name) - pl.col(f"{name}_matched").fill_null(0)).clip(0)
                for name in AMOUNTS
            },
            explained=pl.lit(0, pl.Int64),
            confidence=pl.lit(0.0),
        )
        contacts = pl.concat([matched, unmatched.filter(pl.col("flows") > 0)])
        return host_rows(contacts, site.owners, hosts, state.coverage, state.naming)

    def news(self, verdicts: pl.DataFrame, ends_hour: bool) -> Iterator[Row]:
        """Only a class that has stood at the end of an hour can be said to change."""
        for row in verdicts.to_dicts():
            name = self.names.get(row["machine"], _Name())
            previous = name.text
            if row["prediction"] not in (previous, None) and _may_be_luck(row):
                row["prediction"] = None
            if row["prediction"]:
                self.names[row["machine"]] = name
            is_different = row["prediction"] != previous
            if previous and not ends_hour:
                continue
            if name.has_stood and is_different and (row["judged_flows"] or 0) < LEAST_FLOWS:
                continue
            if is_different and (name.has_stood or row["prediction"]):
                name.changes += 1
                event = {"event": "changed", "previous": previous} if name.has_stood else _NAMED
                yield row | event | {"changes": name.changes}
            name.text = row["prediction"]
            name.has_stood = ends_hour and name.text is not None


def _may_be_luck(row: Row) -> bool:
    """Each window of a machine's life is another try. So a name is harder to get than to keep."""
    hours = (row["last_seen"] - row["first_seen"]).total_seconds() / 3600
    return bool(10 ** row["novelty"] * min(hours / WINDOW_HOURS, MOST_TRIES) > 1)


class SiteTotals:
    """What the verdicts of all models share."""

    def __init__(self, owners: pl.DataFrame, hosts: pl.DataFrame, traffic: HourlyTotals) -> None:
        self.owners = owners
        self.hosts = hosts
        counted = pl.concat(traffic.frames() or [_NO_NOTES.select(*PAIR, *AMOUNTS)])
        self.traffic = with_machines(counted.group_by(PAIR).agg(pl.sum(*AMOUNTS)), owners)
        totals = self.traffic.group_by("machine").agg(total=pl.sum("variety"))
        self.endpoints = owners.select("endpoint", "machine").join(totals, "machine", "left")


def _candidates(matched: pl.DataFrame, state: ModelState, site: SiteTotals) -> pl.Series:
    """Return the machines that would be named if every matching flow at either end were theirs."""
    if matched.is_empty():
        return site.hosts["machine"].clear()
    sides = [
        matched.select(
            "nearest", "explained", "landmarks", endpoint=end, own=pl.col("variety") * is_own
        )
        for end, is_own in zip(PAIR, (1, 0))
    ]
    merged = (
        pl.concat(sides)
        .join(site.endpoints, on="endpoint")
        .group_by("machine", "nearest")
        .agg(MERGED[0], pl.sum("explained", "own"), pl.first("total"))
    )
    explained = pl.col("explained") / STEPS
    unmatched = (pl.col("total").fill_null(0) - pl.sum("own").over("machine")).clip(lower_bound=0)
    highest = (explained / (explained + unmatched) * state.coverage.of(merged)).sqrt()
    merged = merged.with_columns(coverage=highest)
    merged = merged.with_columns(p_value=state.coverage.p_value(Unit.HOST))
    return merged.filter(state.naming.is_named)["machine"]


@dataclass
class _Name:
    text: str | None = None
    has_stood: bool = False
    changes: int = 0  # which keeps the ids of its events apart


_NAMED = {"event": "named"}
_NO_NOTES = pl.DataFrame(
    schema={
        **dict.fromkeys(PAIR, pl.UInt64),
        "nearest": pl.Int32,
        "landmarks": pl.List(pl.UInt16),
        **dict.fromkeys((*AMOUNTS, "explained"), pl.Int64),
        "confidence": pl.Float64,
    }
)
