"""The report of `predict`."""

from collections.abc import Iterable

import polars as pl

from trafficfsl.evaluation.reports import time_charts, wireshark
from trafficfsl.evaluation.reports.inventory import add_inventory
from trafficfsl.evaluation.reports.page import Code, Page
from trafficfsl.models.predicting import Findings
from trafficfsl.models.unlabelled.drift import Status
from trafficfsl.network.addresses import in_address_order
from trafficfsl.storage import Location

MOST_DRAWN = 20_000  # activities
MOST_LANES = 500
LANES_A_CHART = 35  # with the time axis, they fit a screen
MOST_LISTED = 1000  # rows of a table
TALKERS_LISTED = 25
TIME_FORMAT = "%F %T"


def write_prediction_page(findings: Findings, target: Location) -> None:
    page = Page("What is on the network")
    hosts = findings.hosts()
    activities, activity_count = _largest(findings.activities())
    slots = findings.traffic.slots
    named_flows = slots.filter("is_named")["flows"].sum()
    facts = {
        "Flows": f"{slots['flows'].sum():,}, of which {named_flows:,} named",
        "Machines": f"{len(hosts):,}, of which {hosts['prediction'].count():,} named",
        "Activities": f"{activity_count:,}",
        "False alarms": f"set to {100 * findings.naming.false_alarms:g}% of unknown traffic",
        "Times": "UTC",
    }
    page.table([], facts.items())
    _add_timeline(page, activities, activity_count)
    add_inventory(page, hosts)
    if len(timed := slots.drop_nulls("start")):
        title = "Named against unknown traffic, by the start of each flow"
        page.chart(title, time_charts.named_and_unknown, timed, findings.traffic.slot_length)
    _add_talkers(page, findings.traffic.unknown_talkers(TALKERS_LISTED))
    _add_drift(page, findings.drift())
    page.save(target)


def _largest(activities: Iterable[pl.DataFrame]) -> tuple[pl.DataFrame, int]:
    """Return the activities with the most flows, and the number of all."""
    kept = pl.DataFrame()
    count = 0
    for found in activities:
        count += len(found)
        kept = pl.concat([kept, found], how="diagonal").top_k(MOST_DRAWN, by="flows")
    return kept.sort("first_seen", "client_ip", "prediction"), count


def _add_timeline(page: Page, activities: pl.DataFrame, count: int) -> None:
    page.add("h2", "Timeline")
    if count == 0:
        page.add("p", "No class was evidently active at any client.")
        return
    busiest = activities["client_ip"].value_counts().top_k(MOST_LANES, by=["count", "client_ip"])
    clients = busiest.sort(in_address_order("client_ip")).select("client_ip")
    drawn = clients.join(activities, on="client_ip", maintain_order="left_right")
    if len(drawn) < count:
        page.add("p", f"These are {len(drawn):,} of {count:,} activities: the largest ones.")
    span = (drawn["first_seen"].min(), drawn["last_seen"].max())
    colours = time_charts.class_colours(drawn)
    with page.scrolling():
        for lanes in clients.iter_slices(LANES_A_CHART):
            part = drawn.filter(pl.col("client_ip").is_in(lanes["client_ip"].implode()))
            page.image("Timeline", time_charts.timeline, part, span, colours)
    listed = _listed(page, activities.top_k(MOST_LISTED, by="flows"), count, "activities")
    page.table(
        ["Client", "Class", "From", "Seconds", "Flows", "Bytes", wireshark.TITLE],
        (
            [
                row["client_ip"],
                row["prediction"],
                row["first_seen"].strftime(TIME_FORMAT),
                round((row["last_seen"] - row["first_seen"]).total_seconds()),
                row["flows"],
                f"{row['payload_bytes']:,}",
                Code(wireshark.of_activity(row["client_ip"], row["first_seen"], row["last_seen"])),
            ]
            for row in listed.sort("first_seen", "client_ip", "prediction").iter_rows(named=True)
        ),
    )


def _add_talkers(page: Page, talkers: pl.DataFrame) -> None:
    page.add("h2", "The largest unknown talkers")
    if talkers.is_empty():
        page.add("p", "No flow is unknown.")
        return
    page.table(
        ["Client", "Server", "Port", "Flows", "Bytes", wireshark.TITLE],
        (
            [
                client,
                [server, name] if name else server,
                port,
                flows,
                f"{payload_bytes:,}",
                Code(wireshark.of_talker(client, server, protocol, port)),
            ]
            for client, server, protocol, port, name, flows, payload_bytes in talkers.iter_rows()
        ),
    )


def _add_drift(page: Page, drift: pl.DataFrame) -> None:
    page.add("h2", "Does each class still look as it was enrolled?")
    is_changed = pl.col("status") == Status.CHANGED.value
    if len(changed := drift.filter(is_changed)):
        page.add("p", f"Enrol these again: {', '.join(changed['class'])}.")
    page.add("p", "A class that is not seen did not run, or has changed beyond recognition.")
    rows = drift.sort(~is_changed, pl.col("likeness").is_null(), "class").select(
        "class", "status", "likeness"
    )
    page.table(["Class", "Status", "Likeness, up to 1"], rows.iter_rows())


def _listed(page: Page, rows: pl.DataFrame, count: int, noun: str) -> pl.DataFrame:
    if len(rows) < count:
        page.add("p", f"The table lists the {len(rows):,} {noun} with most flows, of {count:,}.")
    return rows
