"""From all judged batches to the rows that were asked for.

The live answers are also given None, several times a second, while their pipe is quiet.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from trafficfsl.models.predicting.batches import JudgedBatch, by_capture
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.state import ModelState
from trafficfsl.models.verdicts.activities import LiveTimeline, Timeline, activity_rows
from trafficfsl.models.verdicts.clients import ClientSummary
from trafficfsl.models.verdicts.hosts import Inventory, LiveInventory
from trafficfsl.models.verdicts.naming import Naming
from trafficfsl.models.verdicts.neighbours import InContext, LiveContext
from trafficfsl.models.verdicts.profiles import Profiles
from trafficfsl.models.verdicts.runs import Runs, varieties_of
from trafficfsl.table.spool import in_blocks

Rows = Iterator[pl.DataFrame]
HOST_FLOWS_AT_ONCE = 32_768  # much of the work on a batch is the same for any size
NO_TIME = -(1 << 62)


class Answers:
    def __init__(self, state: ModelState, request: Request) -> None:
        self._state = state
        self._request = request
        self.naming = Naming(state.classes, state.false_alarms)

    def timeline(self) -> Timeline:
        return Timeline(self._runs(), self.naming)

    def inventory(self) -> Inventory:
        profiles = Profiles.of(self._state.enrolled)
        return Inventory(profiles, self.naming, self._request.local or ())

    def at_the_end(self, batches: Iterable[JudgedBatch]) -> Rows:
        """The same rows, in whatever order and batches the flows come."""
        if self._request.is_in_context:
            return self._in_context(batches)
        answer = {
            None: self._flows,
            "capture": self._captures,
            "activity": self._activities,
            "client": self._clients,
            "host": self._hosts,
        }
        return answer[self._request.by](batches)

    def live(self, batches: Iterable[JudgedBatch | None]) -> Rows:
        if self._request.is_in_context:
            return self._live_context(filter(None, batches))
        if self._request.by in (None, "capture"):
            return self.at_the_end(filter(None, batches))
        answer = {
            "activity": self._live_activities,
            "client": self._live_clients,
            "host": self._live_hosts,
        }
        return answer[self._request.by](batches)

    def _runs(self) -> Runs:
        return Runs(varieties_of(self._state.enrolled))

    def _flows(self, batches: Iterable[JudgedBatch]) -> Rows:
        return (batch.predictions for batch in batches)

    def _captures(self, batches: Iterable[JudgedBatch]) -> Rows:
        yield by_capture(self._state).verdicts(batch.captures for batch in batches)

    def _in_context(self, batches: Iterable[JudgedBatch]) -> Rows:
        context = InContext(self.naming)
        for batch in batches:
            context.add(batch.predictions, placed(batch.notes))
        yield from context.rows()

    def _live_context(self, batches: Iterable[JudgedBatch]) -> Rows:
        context = LiveContext(self.naming)
        return (context.revised(batch.predictions, placed(batch.notes)) for batch in batches)

    def _activities(self, batches: Iterable[JudgedBatch]) -> Rows:
        timeline = self.timeline()
        for batch in batches:
            timeline.add(placed(batch.notes))
        yield from (activity_rows(found, self.naming) for found in timeline.activities())

    def _live_activities(self, batches: Iterable[JudgedBatch | None]) -> Rows:
        timeline = LiveTimeline(self._runs(), self.naming)
        for batch in batches:
            news = timeline.news(None if batch is None else placed(batch.notes))
            yield from (activity_rows(found, self.naming) for found in news if len(found))
        yield activity_rows(timeline.rest(), self.naming)

    def _clients(self, batches: Iterable[JudgedBatch]) -> Rows:
        timeline = self.timeline()
        summary = ClientSummary(self.naming)
        for batch in batches:
            notes = batch.notes.drop_nulls("client_ip")
            summary.add_flows(notes)
            # Flows without times count as one stretch.
            timeline.add(notes.with_columns(pl.col("start", "end").fill_null(NO_TIME)))
        for found in timeline.activities():
            summary.add_activities(
                found.with_columns(pl.col("start", "end").replace(NO_TIME, None))
            )
        yield summary.rows()

    def _live_clients(self, batches: Iterable[JudgedBatch | None]) -> Rows:
        timeline = LiveTimeline(self._runs(), self.naming)
        summary = ClientSummary(self.naming)
        for batch in batches:
            notes = None if batch is None else placed(batch.notes)
            for found in timeline.news(notes):
                summary.add_activities(found.filter(event="ended"))
            if notes is not None:
                summary.add_flows(notes)
                yield summary.newly_present(timeline.ongoing()).with_columns(event=pl.lit("new"))
        summary.add_activities(timeline.rest())
        yield summary.rows().with_columns(event=pl.lit("final"))

    def _hosts(self, batches: Iterable[JudgedBatch]) -> Rows:
        with ThreadPoolExecutor(1) as pool:
            # The classes' profiles take as long as the first batches do, and need none of them.
            inventory = pool.submit(self.inventory)
            for flows in in_blocks((batch.host_flows for batch in batches), HOST_FLOWS_AT_ONCE):
                inventory.result().add(flows)
        yield inventory.result().rows().drop("machine")

    def _live_hosts(self, batches: Iterable[JudgedBatch | None]) -> Rows:
        inventory = self.inventory()
        updates = LiveInventory(inventory)
        for batch in batches:
            yield from updates.news(None if batch is None else batch.host_flows)
        yield inventory.rows().drop("machine").with_columns(event=pl.lit("final"))


def placed(notes: pl.DataFrame) -> pl.DataFrame:
    """Keep the notes on flows that have a client and a time."""
    return notes.drop_nulls(["client_ip", "start"])
