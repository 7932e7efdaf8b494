"""`predict --by` on a pipe: a sensor's news, as rows with an `event`."""

from collections.abc import Iterator

import polars as pl

from trafficfsl.extract.live import OpenFlows
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.report import Reading, Report
from trafficfsl.models.predicting import Findings, Request
from trafficfsl.models.predicting.answers import Site
from trafficfsl.models.predicting.batches import judged_batches
from trafficfsl.models.state import ModelState
from trafficfsl.sensor.activities import Row
from trafficfsl.sensor.detectors import Detector
from trafficfsl.sensor.metering import Metering, PipeFeed
from trafficfsl.sensor.observer import Observer
from trafficfsl.table.columns import no_rows
from trafficfsl.table.filtering import is_given, matching
from trafficfsl.table.reading import to_frame

TOLD_UNITS = ("activity", "client", "host")


def told_predictions(
    state: ModelState, pipe: Plan, request: Request, findings: Findings | None
) -> Reading[pl.DataFrame]:
    """Clients and hosts have `final` rows too, which are those of a file."""
    site = Site(state, request)

    def gather(flows: pl.DataFrame, *sites: Site | None) -> None:
        for batch in judged_batches(flows, state, request):
            for each in filter(None, sites):
                each.add(batch)

    no_flows = to_frame(no_rows(pipe.schema))
    gather(no_flows, empty := Site(state, request), site, findings)
    schema = next(empty.rows()).with_columns(event=pl.lit("")).schema
    has_final_rows = request.by != "activity"
    observer = Observer([Detector("", state)], request.local or ())
    listed: set[tuple[object, ...]] = set()
    report = Report()
    metering = Metering(pipe.settings, pipe.captures()[0])
    feed = PipeFeed(pipe.sources[0])
    for step in metering.run(feed, keeps_state=False):
        if isinstance(step, OpenFlows):
            news = _news(observer, step, request.by, listed)
            if rows := [[row.get(name) for name in schema] for row in news]:
                yield pl.DataFrame(rows, schema, orient="row")
        elif isinstance(step, pl.DataFrame):
            flows = matching(step, request.where)
            if is_given(request.where):  # which a flow may meet only now
                flows = flows.with_columns(has_grown=True)
            observer.add(flows)
            report.flows += int(step["is_last"].sum())
            if (has_final_rows or findings) and flows["is_last"].any():
                gather(flows.filter("is_last"), site if has_final_rows else None, findings)
    metering.report_on(feed, report)
    report.check_something_read()
    yield next(site.rows()).with_columns(event=pl.lit("final"))
    return report


def _news(
    observer: Observer, open_flows: OpenFlows, unit: str | None, listed: set[tuple[object, ...]]
) -> Iterator[Row]:
    """`listed` keeps the classes that each client has been told to have."""
    activities = [row for _, row in observer.activity_news(open_flows)]
    hosts = [row for _, row in observer.host_news(open_flows.tick)]
    if unit == "activity":
        yield from activities
    elif unit == "host":
        new = {row["machine"]: row for row in hosts if row["event"] == "new"}
        yield from new.values()
        yield from (row | {"event": "changed"} for row in hosts if row["machine"] not in new)
    else:
        for row in activities:
            key = tuple(row[name] for name in ("client_ip", "vlan", "tunnel_id", "prediction"))
            if row["event"] == "started" and key not in listed:
                listed.add(key)
                yield row | {"event": "new", "activities": 1}
