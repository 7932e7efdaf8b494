"""Which machines are new, and what one model makes of each one's last hours."""

import collections
from collections.abc import Iterator
from typing import Any

import polars as pl

from trafficfsl.models.groups.hosts import CONTACT, SUMMED, contact_totals, host_rows
from trafficfsl.models.state import ModelState
from trafficfsl.table.expressions import MICROSECONDS
from trafficfsl.table.totals import Totals

Row = dict[str, Any]
WINDOW_HOURS = 12
LEAST_FLOWS = 20  # in the window; fewer say nothing against a machine's class
SETTLING = 5 * MICROSECONDS  # for a new machine's first flows to show its addresses and name
MOST_REMEMBERED = 200_000  # machines and endpoints, those seen last
PAIR = ("client", "server")


class Window:
    """Totals of the hour that is going on, and of those before it."""

    def __init__(self) -> None:
        self.hours: collections.deque[Totals | None] = collections.deque([None], WINDOW_HOURS)

    def add(self, rows: pl.DataFrame, totals: Totals) -> None:
        """`totals` are empty, and used if this hour has none yet."""
        if len(rows):
            self.hours[-1] = self.hours[-1] or totals
            self.hours[-1].add(rows)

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
        self.window = Window()  # of the notes on finished flows
        self.open_notes = pl.DataFrame()
        self.classes: dict[int, str] = {}  # by machine
        self.times_named = collections.Counter[int]()  # which keeps their events apart
        self.is_stale = False

    def __bool__(self) -> bool:
        return bool(len(self.open_notes) or self.classes or any(self.window.hours))

    def revise(self, flows: pl.DataFrame, notes: pl.DataFrame) -> None:
        """Take all the `notes` that there now are on these flows."""
        self.is_stale |= len(notes) > 0
        self.window.add(notes.filter("is_last"), contact_totals())
        still_open = notes.filter(~pl.col("is_last")).select("serial", *CONTACT, *SUMMED)
        if len(self.open_notes):
            kept = self.open_notes.filter(~pl.col("serial").is_in(flows["serial"].implode()))
            still_open = pl.concat([kept, still_open])
        self.open_notes = still_open

    def follow(self, before: list[str], after: list[str]) -> None:
        """Go on with a model that has other classes."""
        numbers = {old: after.index(name) for old, name in enumerate(before) if name in after}

        def renumbered(notes: pl.DataFrame) -> pl.DataFrame:
            nearest = pl.col("nearest").replace_strict(numbers, default=None, return_dtype=pl.Int32)
            return notes.with_columns(nearest).drop_nulls("nearest")

        hours = self.window.hours
        self.window = Window()
        for totals in hours:
            self.window.turn()
            if totals:
                self.window.add(renumbered(totals.whole()), contact_totals())
        if len(self.open_notes):
            self.open_notes = renumbered(self.open_notes)
        self.classes = {machine: name for machine, name in self.classes.items() if name in after}

    def turn(self, remembered: pl.Series) -> None:
        """Begin a new hour, and forget the machines that are not `remembered`."""
        self.window.turn()
        machines = pl.Series(list(self.times_named), dtype=pl.UInt64)
        for machine in machines.filter(~machines.is_in(remembered.implode())):
            del self.times_named[machine]
            self.classes.pop(machine, None)

    def verdicts(
        self, state: ModelState, traffic: pl.DataFrame, owners: pl.DataFrame, hosts: pl.DataFrame
    ) -> pl.DataFrame:
        """`traffic` has the `flows` of each `PAIR` in the window, matching or not."""
        self.is_stale = False
        notes = [*self.window.frames(), *filter(len, [self.open_notes])]
        matched = pl.concat([each.select(*CONTACT, *SUMMED) for each in notes] or [_NO_NOTES])
        counts = matched.group_by(PAIR).agg(matched=pl.sum("flows"))
        unmatched = traffic.join(counts, PAIR, "left").select(
            *PAIR,
            nearest=pl.lit(0, pl.Int32),
            landmarks=pl.lit([], _NO_NOTES.schema["landmarks"]),
            flows=pl.col("flows") - pl.col("matched").fill_null(0),
            credit=pl.lit(0, pl.Int64),
            confidence=pl.lit(0.0),
        )
        contacts = pl.concat([matched, unmatched.filter(pl.col("flows") > 0)])
        return host_rows(contacts, owners, hosts, state.coverage, state.naming)

    def news(self, verdicts: pl.DataFrame, ends_hour: bool) -> Iterator[Row]:
        is_of_note = pl.col("prediction").is_not_null() | pl.col("machine").is_in(
            pl.Series(list(self.classes), dtype=pl.UInt64).implode()
        )
        for row in verdicts.filter(is_of_note).to_dicts():
            before = self.classes.get(row["machine"])
            if before is None:
                self.classes[row["machine"]] = row["prediction"]
                self.times_named[row["machine"]] += 1
                yield row | {"event": "named", "times_named": self.times_named[row["machine"]]}
            elif ends_hour and row["prediction"] != before:
                if (row["judged_flows"] or 0) < LEAST_FLOWS:
                    continue
                del self.classes[row["machine"]]
                if row["prediction"]:
                    self.classes[row["machine"]] = row["prediction"]
                yield row | {"event": "changed", "previous": before}


_NO_NOTES = pl.DataFrame(
    schema={
        **dict.fromkeys(PAIR, pl.UInt64),
        "nearest": pl.Int32,
        "landmarks": pl.List(pl.UInt16),
        **dict.fromkeys(("flows", "credit"), pl.Int64),
        "confidence": pl.Float64,
    }
)
