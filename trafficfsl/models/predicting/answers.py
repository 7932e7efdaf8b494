"""From the digests of all batches to the rows that were asked for.

The live answers are also given None, several times a second, while their pipe is quiet.
"""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from trafficfsl.models.predicting.digests import Digest, by_capture
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.state import ModelState
from trafficfsl.models.verdicts.activities import LiveTimeline, Timeline, activity_rows
from trafficfsl.models.verdicts.addresses import networks_of
from trafficfsl.models.verdicts.clients import ClientSummary
from trafficfsl.models.verdicts.hosts import Inventory, LiveInventory
from trafficfsl.models.verdicts.naming import Naming
from trafficfsl.models.verdicts.neighbours import InContext, LiveContext
from trafficfsl.models.verdicts.profiles import Profiles
from trafficfsl.models.verdicts.runs import Runs, varieties_of

Rows = Iterator[pl.DataFrame]
MOST_BATCHES_WAITING = 8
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
        return Inventory(profiles, self.naming, networks_of(self._request.local or ()))

    def at_the_end(self, digests: Iterable[Digest]) -> Rows:
        """The same rows, in whatever order and batches the flows come."""
        if self._request.is_in_context:
            return self._in_context(digests)
        answer = {
            None: self._flows,
            "capture": self._captures,
            "activity": self._activities,
            "client": self._clients,
            "host": self._hosts,
        }
        return answer[self._request.by](digests)

    def live(self, digests: Iterable[Digest | None]) -> Rows:
        if self._request.is_in_context:
            return self._live_context(filter(None, digests))
        if self._request.by in (None, "capture"):
            return self.at_the_end(filter(None, digests))
        answer = {
            "activity": self._live_activities,
            "client": self._live_clients,
            "host": self._live_hosts,
        }
        return answer[self._request.by](digests)

    def _runs(self) -> Runs:
        return Runs(varieties_of(self._state.enrolled))

    def _flows(self, digests: Iterable[Digest]) -> Rows:
        return (digest.predictions for digest in digests)

    def _captures(self, digests: Iterable[Digest]) -> Rows:
        yield by_capture(self._state).verdicts(digest.captures for digest in digests)

    def _in_context(self, digests: Iterable[Digest]) -> Rows:
        context = InContext(self.naming)
        for digest in digests:
            context.add(digest.predictions, placed(digest.notes))
        yield from context.rows()

    def _live_context(self, digests: Iterable[Digest]) -> Rows:
        context = LiveContext(self.naming)
        return (context.revised(digest.predictions, placed(digest.notes)) for digest in digests)

    def _activities(self, digests: Iterable[Digest]) -> Rows:
        timeline = self.timeline()
        for digest in digests:
            timeline.add(placed(digest.notes))
        yield from (activity_rows(found, self.naming) for found in timeline.activities())

    def _live_activities(self, digests: Iterable[Digest | None]) -> Rows:
        timeline = LiveTimeline(self._runs(), self.naming)
        for digest in digests:
            news = timeline.news(None if digest is None else placed(digest.notes))
            yield from (activity_rows(found, self.naming) for found in news if len(found))
        yield activity_rows(timeline.rest(), self.naming)

    def _clients(self, digests: Iterable[Digest]) -> Rows:
        timeline = self.timeline()
        summary = ClientSummary(self.naming)
        for digest in digests:
            notes = digest.notes.drop_nulls("client_ip")
            summary.add_flows(notes)
            # Flows without times count as one stretch.
            timeline.add(notes.with_columns(pl.col("start", "end").fill_null(NO_TIME)))
        for found in timeline.activities():
            summary.add_activities(
                found.with_columns(pl.col("start", "end").replace(NO_TIME, None))
            )
        yield summary.rows()

    def _live_clients(self, digests: Iterable[Digest | None]) -> Rows:
        timeline = LiveTimeline(self._runs(), self.naming)
        summary = ClientSummary(self.naming)
        for digest in digests:
            notes = None if digest is None else placed(digest.notes)
            for found in timeline.news(notes):
                summary.add_activities(found.filter(event="ended"))
            if notes is not None:
                summary.add_flows(notes)
                yield summary.newly_present(timeline.ongoing()).with_columns(event=pl.lit("new"))
        summary.add_activities(timeline.rest())
        yield summary.rows().with_columns(event=pl.lit("final"))

    def _hosts(self, digests: Iterable[Digest]) -> Rows:
        with ThreadPoolExecutor(1) as pool:
            # The classes' profiles take as long as the first batches do, and need none of them.
            coming = pool.submit(self.inventory)
            waiting = []
            for digest in digests:
                waiting.append(digest.host_flows)
                while waiting and (coming.done() or len(waiting) > MOST_BATCHES_WAITING):
                    coming.result().add(waiting.pop(0))
        inventory = coming.result()
        for flows in waiting:
            inventory.add(flows)
        yield inventory.rows().drop("machine")

    def _live_hosts(self, digests: Iterable[Digest | None]) -> Rows:
        inventory = self.inventory()
        updates = LiveInventory(inventory)
        for digest in digests:
            yield from updates.news(None if digest is None else digest.host_flows)
        yield inventory.rows().drop("machine").with_columns(event=pl.lit("final"))


def placed(notes: pl.DataFrame) -> pl.DataFrame:
    """Keep the notes on flows that have a client and a time."""
    return notes.drop_nulls(["client_ip", "start"])
