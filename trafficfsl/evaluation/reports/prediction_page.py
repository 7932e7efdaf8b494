"""The report of `predict`."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import polars as pl

from trafficfsl.evaluation.reports import time_charts, wireshark
from trafficfsl.evaluation.reports.inventory import add_inventory
from trafficfsl.evaluation.reports.page import Code, Details, Page
from trafficfsl.models.predicting import Findings
from trafficfsl.models.predicting.explanations import CLIENT_COLUMNS
from trafficfsl.models.unlabelled.drift import Status
from trafficfsl.network.addresses import in_address_order
from trafficfsl.storage import Location

MOST_DRAWN = 20_000  # activities
MOST_LANES = 500
LANES_A_CHART = 35  # with the time axis, they fit a screen
MOST_LISTED = 1000  # rows of a table
TALKERS_LISTED = 25
ORDER = ("first_seen", "prediction")
TIME_FORMAT = "%F %T"


def write_prediction_page(findings: Findings, target: Location) -> None:
    page = Page("What is on the network")
    hosts = findings.hosts()
    activities = _largest(findings.activities(), hosts)
    slots = findings.traffic.slots
    named_flows = slots.filter("is_named")["flows"].sum()
    facts = {
        "Flows": f"{slots['flows'].sum():,}, of which {named_flows:,} named",
        "Machines": f"{len(hosts):,}, of which {hosts['prediction'].count():,} named",
        "Activities": f"{activities.total:,}",
        "False alarms": f"set to {100 * findings.naming.false_alarms:g}% of unknown traffic",
        "Times": "UTC",
    }
    page.table([], facts.items())
    _add_timeline(page, activities)
    add_inventory(page, hosts)
    if len(timed := slots.drop_nulls("start")):
        title = "Named against unknown traffic, by the start of each flow"
        page.chart(title, time_charts.named_and_unknown, timed, findings.traffic.slot_length)
    _add_talkers(page, findings.traffic.unknown_talkers(TALKERS_LISTED))
    _add_drift(page, findings.drift())
    page.save(target)


class Largest(NamedTuple):
    """The activities with the most flows."""

    drawn: pl.DataFrame
    listed: pl.DataFrame
    total: int


def _largest(activities: Iterable[pl.DataFrame], hosts: pl.DataFrame) -> Largest:
    """Each gets its machine's `host`, since two machines may have one address."""
    first_address = pl.coalesce(pl.col("addresses").list.first(), "mac")
    machines = hosts.select(
        "host", "name", "addresses", *CLIENT_COLUMNS[1:], client_ip=first_address
    )
    drawn = listed = pl.DataFrame()
    total = 0
    for found in activities:
        total += len(found)
        found = found.join(machines, CLIENT_COLUMNS, "left", nulls_equal=True).with_columns(
            pl.col("host").fill_null(pl.col("client_ip")),
            pl.col("addresses").fill_null(pl.concat_list("client_ip")),
        )
        bars = found.select("client_ip", "host", *ORDER, "last_seen", "flows")
        drawn = pl.concat([drawn, bars], how="diagonal").top_k(MOST_DRAWN, by=["flows", *ORDER])
        listed = pl.concat([listed, found], how="diagonal").top_k(MOST_LISTED, by=["flows", *ORDER])
    return Largest(drawn.sort(*ORDER, "host"), listed.sort(*ORDER, "host"), total)


def _add_timeline(page: Page, activities: Largest) -> None:
    page.add("h2", "Timeline")
    if activities.total == 0:
        page.add("p", "No class was evidently active at any client.")
        return
    counts = activities.drawn.group_by("client_ip", "host").len()
    busiest = counts.top_k(MOST_LANES, by=["len", "host"])
    hosts = busiest.sort(in_address_order("client_ip"), "host").select("host")
    drawn = hosts.join(activities.drawn, on="host", maintain_order="left_right")
    if len(drawn) < activities.total:
        page.add("p", f"These are the largest {len(drawn):,} of {activities.total:,} activities.")
    span = (drawn["first_seen"].min(), drawn["last_seen"].max())
    colours = time_charts.class_colours(drawn)
    with page.scrolling():
        for lanes in hosts.iter_slices(LANES_A_CHART):
            part = drawn.filter(pl.col("host").is_in(lanes["host"].implode()))
            page.image("Timeline", time_charts.timeline, part, span, colours)
    if len(activities.listed) < activities.total:
        page.add("p", f"The table lists the {len(activities.listed):,} with most flows.")
    page.add("p", "The arrow before a row opens the flows behind it.")
    page.table(
        ["Client", "Class", "From", "Seconds", "Flows", "Bytes", "ID", wireshark.TITLE],
        map(_activity_cells, activities.listed.iter_rows(named=True)),
    )


def _activity_cells(row: dict[str, Any]) -> list[object]:
    span = (row["first_seen"], row["last_seen"])
    flows = [
        [
            flow["start_time"].strftime("%T.%f")[:-3],
            flow["server_ip"],
            flow["server_port"],
            flow["server_name"],
            f"{flow['payload_bytes']:,}",
            Code(flow["community_id"]),
        ]
        for flow in row["flows_behind"]
    ]
    if more := row["flows"] - len(flows):
        flows.append([f"and {more:,} more"])
    return [
        f"{row['host']} ({row['name']})" if row["name"] else row["host"],
        row["prediction"],
        row["first_seen"].strftime(TIME_FORMAT),
        round((row["last_seen"] - row["first_seen"]).total_seconds()),
        row["flows"],
        f"{row['payload_bytes']:,}",
        row["id"],
        Code(wireshark.of_activity(row["addresses"], row["vlan"], *span)),
        Details("Flows", ["Start", "Server", "Port", "Name", "Bytes", "Community ID"], flows),
    ]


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
