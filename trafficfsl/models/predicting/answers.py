"""From all judged batches to the rows that were asked for, in whatever order the flows come."""

from collections.abc import Iterable, Iterator

import polars as pl

from trafficfsl.models.groups import clients, hosts
from trafficfsl.models.groups.activities import Timeline, activities_in
from trafficfsl.models.groups.context import InContext
from trafficfsl.models.predicting.batches import JudgedBatch, drift
from trafficfsl.models.predicting.explanations import Reasons
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.predicting.traffic import Traffic
from trafficfsl.models.state import ModelState
from trafficfsl.network import Network

Rows = Iterator[pl.DataFrame]


def answers(state: ModelState, request: Request, batches: Iterable[JudgedBatch]) -> Rows:
    reasons = Reasons()
    if request.explains_findings:
        batches = _shown_to(reasons, batches)
    site = Site(state, request, {request.by or "context"})
    if request.by == "capture":
        rows: Iterable[pl.DataFrame] = [_captures(state, batches)]
    elif request.needs_machines:
        for batch in batches:
            site.add(batch)
        site.network.warn()
        rows = site.rows(request.by)
    else:
        rows = (batch.predictions for batch in batches)
    if request.by and request.explain:
        rows = [reasons.explained(pl.concat(rows), request.by, site.network.owners())]
    yield from (frame.drop("machine") if request.by == "host" else frame for frame in rows)


def named_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep those that have a class and, on a pipe, the events that take a class back."""
    is_kept = pl.col("prediction").is_not_null()
    if "event" in rows.columns and "first_seen" in rows.columns:
        is_kept |= pl.col("event").is_in(["ended", "changed"])
    return rows.filter(is_kept)


def _shown_to(reasons: Reasons, batches: Iterable[JudgedBatch]) -> Iterator[JudgedBatch]:
    for batch in batches:
        reasons.add(batch.reasons)
        yield batch


def _captures(state: ModelState, batches: Iterable[JudgedBatch]) -> pl.DataFrame:
    totals = hosts.capture_totals()
    count = 0
    for batch in batches:
        totals.add(
            hosts.summable(batch.capture_notes).with_columns(place=pl.int_range(pl.len()) + count)
        )
        count += len(batch.capture_notes)
    return hosts.capture_rows(totals.whole(), state.coverage, state.naming)


class Site:
    """Gathers what the `wanted` answers need. They share one view of who is who."""

    def __init__(self, state: ModelState, request: Request, wanted: set[str]) -> None:
        self.naming = state.naming
        self.network = Network(request.local or ())
        self._coverage = state.coverage
        self._wanted = wanted
        self._timeline = Timeline(self._coverage)
        self._traffic = clients.traffic_totals()
        self._contacts = hosts.contact_totals()
        self._context = InContext(self._coverage, self.naming)

    def add(self, batch: JudgedBatch) -> None:
        self.network.add(batch.endpoints)
        notes = batch.notes.drop("probabilities", "likeliest", strict=False)
        if "context" in self._wanted:
            self._context.add(batch.predictions, batch.notes.drop_nulls("start"))
        if "activity" in self._wanted:
            self._timeline.add(notes.drop_nulls("start"))
        if "client" in self._wanted:
            self._timeline.add(notes)
            self._traffic.add(notes)
        if "host" in self._wanted:
            self._contacts.add(hosts.summable(notes))

    def rows(self, unit: str | None) -> Iterable[pl.DataFrame]:
        """Hosts keep their `machine`."""
        if unit is None:
            return self._context.rows(self.network.owners())
        if unit == "activity":
            return (found.drop("flows_behind") for found in self.activities())
        return [self.clients() if unit == "client" else self._hosts()]

    def activities(self) -> Rows:
        owners = self.network.owners()
        return activities_in(self._timeline.runs(owners), owners, self.naming)

    def clients(self) -> pl.DataFrame:
        owners = self.network.owners()
        present = clients.present_classes(self._timeline.runs(owners), self._coverage, self.naming)
        return clients.client_rows(self._traffic.whole(), present, owners, self.naming)

    def hosts(self) -> pl.DataFrame:
        return self._hosts().drop("machine")

    def _hosts(self) -> pl.DataFrame:
        machines = (self.network.owners(), self.network.hosts())
        rows = hosts.host_rows(self._contacts.whole(), *machines, self._coverage, self.naming)
        return rows.drop("judged_flows")


class Findings(Site):
    """All that a report shows, gathered on the side while any prediction is made."""

    def __init__(self, state: ModelState, request: Request) -> None:
        super().__init__(state, request, {"activity", "host"})
        self.traffic = Traffic()
        self._drift_watch = drift().DriftWatch(state)

    def add(self, batch: JudgedBatch) -> None:
        super().add(batch)
        self.traffic.add(batch.traffic)
        self._drift_watch.add(batch.drift_sample)

    def drift(self) -> pl.DataFrame:
        result: pl.DataFrame = self._drift_watch.result()
        return result
