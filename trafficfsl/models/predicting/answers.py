"""From all judged batches to the rows that were asked for, in whatever order the flows come."""

from collections.abc import Iterable, Iterator

import polars as pl

from trafficfsl.models.groups import clients, hosts
from trafficfsl.models.groups.activities import RunFinder, activities_in
from trafficfsl.models.groups.context import InContext
from trafficfsl.models.predicting.batches import JudgedBatch, drift
from trafficfsl.models.predicting.explanations import Reasons
from trafficfsl.models.predicting.request import Request
from trafficfsl.models.predicting.traffic import Traffic
from trafficfsl.models.state import ModelState
from trafficfsl.network import Network

Rows = Iterator[pl.DataFrame]


def named_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep those that have a class and, on a pipe, the events that take a class back."""
    is_kept = pl.col("prediction").is_not_null()
    if "event" in rows.columns and "first_seen" in rows.columns:
        is_kept |= pl.col("event").is_in(["ended", "changed"])
    return rows.filter(is_kept)


class Site:
    """Gathers what the rows of a request need. They share one view of who is who."""

    def __init__(self, state: ModelState, request: Request) -> None:
        self.naming = state.naming
        self.network = Network(request.local or ())
        self._coverage = state.coverage
        self._request = request
        self._units = {request.by}
        self._finder = RunFinder(self._coverage)
        self._traffic = clients.traffic_totals()
        self._contacts = hosts.contact_totals()
        self._captures = hosts.capture_totals()
        self._flow_count = 0
        self._context = InContext(self._coverage, self.naming)
        self._reasons = Reasons()

    def add(self, batch: JudgedBatch) -> None:
        if self._request.explains_findings:
            self._reasons.add(batch.reasons)
        if "capture" in self._units:
            place = pl.int_range(pl.len()) + self._flow_count
            self._captures.add(hosts.summable(batch.capture_notes).with_columns(place=place))
            self._flow_count += len(batch.capture_notes)
            return
        self.network.add(batch.endpoints)
        notes = batch.notes.drop("probabilities", "likeliest", strict=False)
        if self._request.is_in_context:
            self._context.add(batch.predictions, batch.notes.drop_nulls("start"))
        if "activity" in self._units:
            self._finder.add(notes.drop_nulls("start"))
        if "client" in self._units:
            self._finder.add(notes)
            self._traffic.add(notes)
        if "host" in self._units:
            self._contacts.add(hosts.summable(notes))

    def rows(self) -> Rows:
        """Yield them once all batches are in."""
        unit = self._request.by
        self.network.warn()
        rows = self._rows_by(unit)
        if unit and self._request.explain:
            rows = [self._reasons.explained(pl.concat(rows), unit, self.network.owners())]
        return (frame.drop("machine") if unit == "host" else frame for frame in rows)

    def _rows_by(self, unit: str | None) -> Iterable[pl.DataFrame]:
        if unit is None:
            return self._context.rows(self.network.owners())
        if unit == "activity":
            return (found.drop("flows_behind") for found in self.activities())
        if unit == "capture":
            return [hosts.capture_rows(self._captures.whole(), self._coverage, self.naming)]
        return [self._clients() if unit == "client" else self._hosts()]

    def activities(self) -> Rows:
        owners = self.network.owners()
        return activities_in(self._finder.runs(owners), owners, self.naming)

    def _clients(self) -> pl.DataFrame:
        owners = self.network.owners()
        present = clients.present_classes(self._finder.runs(owners), self._coverage, self.naming)
        return clients.client_rows(self._traffic.whole(), present, owners, self.naming)

    def _hosts(self) -> pl.DataFrame:
        machines = (self.network.owners(), self.network.hosts())
        rows = hosts.host_rows(self._contacts.whole(), *machines, self._coverage, self.naming)
        return rows.drop("judged_flows")


class Findings(Site):
    """All that a report shows, gathered on the side while any prediction is made."""

    def __init__(self, state: ModelState, request: Request) -> None:
        super().__init__(state, Request("host", local=request.local))
        self._units = {"activity", "host"}
        self.traffic = Traffic()
        self._drift_watch = drift().DriftWatch(state)

    def add(self, batch: JudgedBatch) -> None:
        super().add(batch)
        self.traffic.add(batch.traffic)
        self._drift_watch.add(batch.drift_sample)

    def hosts(self) -> pl.DataFrame:
        return self._hosts().drop("machine")

    def drift(self) -> pl.DataFrame:
        result: pl.DataFrame = self._drift_watch.result()
        return result
