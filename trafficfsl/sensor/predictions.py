"""`predict --by` on a pipe: a sensor's news, as rows with an `event`."""

import dataclasses
from collections.abc import Callable, Iterable

import polars as pl

from trafficfsl.extract.live import OpenFlows
from trafficfsl.extract.output import check_something_read
from trafficfsl.extract.plan import Plan
from trafficfsl.extract.report import Report
from trafficfsl.models.predicting import Findings, Request
from trafficfsl.models.predicting.answers import Site, answers
from trafficfsl.models.predicting.batches import judged_batches
from trafficfsl.models.state import ModelState
from trafficfsl.sensor.detectors import Detector
from trafficfsl.sensor.metering import Metering, PipeFeed
from trafficfsl.sensor.observer import Observer
from trafficfsl.sensor.timeline import Row
from trafficfsl.sources.frames import Frames, Reading
from trafficfsl.table.columns import no_rows
from trafficfsl.table.filtering import is_given, matching
from trafficfsl.table.reading import to_frame

TOLD_UNITS = ("activity", "client", "host")


def told_predictions(
    state: ModelState, pipe: Plan, request: Request, write_report: Callable[[Findings], None] | None
) -> Frames:
    """Clients and hosts have `final` rows too, which are those of a file."""
    if request.false_alarms is not None:
        state = dataclasses.replace(state, false_alarms=request.false_alarms)
    return Frames(_told(state, pipe, request, write_report), is_live=True)


def _told(
    state: ModelState, pipe: Plan, request: Request, write_report: Callable[[Findings], None] | None
) -> Reading[pl.DataFrame]:
    no_flows = judged_batches(to_frame(no_rows(pipe.schema)), state, request, for_report=False)
    schema = next(answers(state, request, no_flows)).with_columns(event=pl.lit("")).schema
    findings = Findings(state, request) if write_report else None
    site = None if request.by == "activity" else Site(state, request, {str(request.by)})
    sites = [each for each in (site, findings) if each]
    news = _News(Observer([Detector("", state)], request.local or ()), request)
    report = Report()
    metering = Metering(pipe.settings, pipe.captures()[0])
    feed = PipeFeed(pipe.sources[0])
    for step in metering.run(feed, keeps_state=False):
        if isinstance(step, OpenFlows):
            if rows := [[row.get(name) for name in schema] for row in news.at(step)]:
                yield pl.DataFrame(rows, schema, orient="row")
        elif isinstance(step, pl.DataFrame):
            flows = matching(step, request.where)
            if is_given(request.where):  # which a flow may meet only now
                flows = flows.with_columns(has_grown=True)
            news.observer.add(flows)
            report.flows += int(step["is_last"].sum())
            finished = flows.filter("is_last")
            if sites and len(finished):
                for batch in judged_batches(finished, state, request, findings is not None):
                    for each in sites:
                        each.add(batch)
    metering.report_on(feed, report)
    check_something_read(report)
    for each in sites:
        each.add(judged_batches(to_frame(no_rows(pipe.schema)), state, request, bool(findings))[0])
    if site:
        final = site.hosts() if request.by == "host" else site.clients()
        yield final.with_columns(event=pl.lit("final"))
    else:
        yield pl.DataFrame(schema=schema)
    if write_report and findings:
        write_report(findings)
    return report


class _News:
    def __init__(self, observer: Observer, request: Request) -> None:
        self.observer = observer
        self._unit = request.by
        self._listed: set[tuple[object, ...]] = set()  # each client's classes

    def at(self, open_flows: OpenFlows) -> Iterable[Row]:
        activities = [row for _, row in self.observer.activity_news(open_flows)]
        hosts = [row for _, row in self.observer.host_news(open_flows.tick)]
        if self._unit == "activity":
            yield from activities
        elif self._unit == "host":
            new = {row["machine"]: row for row in hosts if row["event"] == "new"}
            yield from new.values()
            yield from (row | {"event": "changed"} for row in hosts if row["machine"] not in new)
        else:
            for row in activities:
                key = tuple(row[name] for name in ("client_ip", "vlan", "tunnel_id", "prediction"))
                if row["event"] == "started" and key not in self._listed:
                    self._listed.add(key)
                    yield row | {"event": "new", "activities": 1}
