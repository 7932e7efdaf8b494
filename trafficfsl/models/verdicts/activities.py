"""The timeline: stretches of time in which a class is active at a client.

A run is an activity if unknown traffic seldom makes one as strong.
"""

import collections
import time
from collections.abc import Iterator

import polars as pl

from trafficfsl.models.verdicts.naming import Naming
from trafficfsl.models.verdicts.runs import LONGEST_PAUSE, Runs, supporting
from trafficfsl.table.expressions import MICROSECONDS, as_time
from trafficfsl.table.spool import Spool, in_blocks

FLOWS_AT_ONCE = 262_144
LATE_FLOW_SECONDS = 2.0  # by the wall clock, within which a pipe reports a flow
EVERY_RUN = pl.col("run").is_not_null()


class Timeline:
    """Takes notes in any order, and gives the same activities."""

    def __init__(self, runs: Runs, naming: Naming) -> None:
        self._runs = runs
        self._naming = naming
        self._notes = Spool(("client", "start"))

    def add(self, notes: pl.DataFrame) -> None:
        self._notes.add(supporting(notes))

    def activities(self) -> Iterator[pl.DataFrame]:
        """Yield them in the order of their starts, once all notes are in."""
        found = Spool(("start", "client_ip", "nearest"))
        for notes in in_blocks(self._notes, FLOWS_AT_ONCE):
            self._runs.add(notes)
            is_over = EVERY_RUN
            if len(notes) == FLOWS_AT_ONCE:
                has_lapsed = pl.col("end") + LONGEST_PAUSE < notes["start"][-1]
                is_over = (pl.col("client") != notes["client"][-1]) | has_lapsed
            found.add(self._runs.take(is_over).filter(self._naming.is_named))
        return iter(found)


class LiveTimeline:
    """Reports an activity when it becomes evident, and again when it is over."""

    def __init__(self, runs: Runs, naming: Naming) -> None:
        self._runs = runs
        self._naming = naming
        self._clock = CaptureClock()

    def news(self, notes: pl.DataFrame | None) -> Iterator[pl.DataFrame]:
        if notes is not None:
            self._runs.add(supporting(notes))
            self._clock.has_seen(notes["end"])
            started = self._runs.judged().filter(self._naming.is_named, ~pl.col("is_told"))
            self._runs.mark_told(started["run"])
            yield started.sort("start").with_columns(event=pl.lit("started"))
        if self._runs:
            yield self._ended(pl.col("end") + LONGEST_PAUSE < self._clock.settled_until())

    def ongoing(self) -> pl.DataFrame:
        return self._runs.judged().filter("is_told")

    def rest(self) -> pl.DataFrame:
        return self._ended(EVERY_RUN)

    def _ended(self, is_over: pl.Expr) -> pl.DataFrame:
        ended = self._runs.take(is_over).filter("is_told")
        return ended.sort("start").with_columns(event=pl.lit("ended"))


class CaptureClock:
    """The time in a live capture: its latest flow's, which goes on while the pipe is quiet."""

    def __init__(self) -> None:
        self._sightings: collections.deque[tuple[float, int]] = collections.deque()
        self._offset = -float("inf")  # of the capture's clock from the wall clock

    def has_seen(self, times: pl.Series) -> None:
        if len(times):
            self._sightings.append((time.monotonic(), times.sort()[-1]))

    def settled_until(self) -> float:
        """Return the time up to which all flows have come, however fast a file is replayed."""
        then = time.monotonic() - LATE_FLOW_SECONDS
        while self._sightings and self._sightings[0][0] <= then:
            seen_at, latest = self._sightings.popleft()
            self._offset = max(self._offset, latest - seen_at * MICROSECONDS)
        return self._offset + then * MICROSECONDS


def activity_rows(activities: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    return activities.select(
        "client_ip",
        as_time("start").alias("first_seen"),
        as_time("end").alias("last_seen"),
        "flows",
        "payload_bytes",
        *naming.columns,
        *(["event"] if "event" in activities.columns else []),
    )
