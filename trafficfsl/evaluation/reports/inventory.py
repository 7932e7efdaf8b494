"""The list of machines: the page of `hosts`, and a section of `predict`'s."""

from typing import Any

import polars as pl

from trafficfsl.evaluation.reports import charts, wireshark
from trafficfsl.evaluation.reports.page import Code, Page
from trafficfsl.storage import Location

MOST_LISTED = 1000
FEW_MACHINES = 20
MOST_BARS = 30
ADDRESSES_SHOWN = 4
LONGEST_TEXT = 26
TIME_FORMAT = "%F %T"


def write_hosts_page(hosts: pl.DataFrame, target: Location) -> None:
    page = Page("The machines on the network")
    facts = {
        "Machines": f"{len(hosts):,}, of which {hosts['name'].count():,} give a name",
        "Times": "UTC",
    }
    page.table([], facts.items())
    add_inventory(page, hosts)
    page.save(target)


def add_inventory(page: Page, hosts: pl.DataFrame) -> None:
    page.add("h2", "Inventory")
    if hosts.is_empty():
        page.add("p", "These flows show no local machine.")
        return
    has_classes = "prediction" in hosts.columns
    hosts = hosts.with_columns(
        pl.col("first_seen", "last_seen").dt.to_string(TIME_FORMAT),
        pl.col("vendor").fill_null(pl.when("is_random_mac").then(pl.lit("random MAC"))),
    )
    if len(hosts) > FEW_MACHINES:
        kinds = hosts["prediction" if has_classes else "vendor"].fill_null("unknown")
        counts = kinds.value_counts().sort("count", kinds.name, descending=[True, False])
        names, numbers = counts.head(MOST_BARS)
        lengths = numbers.to_numpy().astype(int)
        page.image("Machines", charts.bars, names.to_list(), lengths, "Machines")
    listed = hosts.filter(pl.col("flows").rank("ordinal", descending=True) <= MOST_LISTED)
    if len(listed) < len(hosts):
        page.add("p", f"These are the {len(listed):,} with most flows, of {len(hosts):,} machines.")
    if has_classes:
        listed = listed.sort(pl.col("prediction").is_null(), maintain_order=True)
    rows = [_cells(row) for row in listed.iter_rows(named=True)]
    filled = [title for title in rows[0] if any(row[title] for row in rows)]
    page.table(filled, ([row[title] for title in filled] for row in rows))


def _cells(host: dict[str, Any]) -> dict[str, object]:
    addresses = host["addresses"][:ADDRESSES_SHOWN]
    if more := len(host["addresses"]) - len(addresses):
        addresses.append(f"and {more:,} more")
    segment = [f"{key} {host[key]}" for key in ("vlan", "tunnel_id") if host[key] is not None]
    return {
        "Name and addresses": _short(host["name"]) + addresses + segment,
        "MAC and vendor": _short(host["mac"], host["vendor"]),
        "Class": _class_of(host),
        "Domains": host["domains"],
        "First and last seen": _short(host["first_seen"], host["last_seen"]),
        "Flows": host["flows"],
        wireshark.TITLE: Code(wireshark.of_host(host["addresses"], host["mac"], host["vlan"])),
    }


def _class_of(host: dict[str, Any]) -> list[str]:
    if "prediction" not in host:
        return []
    if host["prediction"] is None:
        return ["unknown"]
    confidence = host["confidence"]
    return [host["prediction"], *([] if confidence is None else [f"confidence {confidence:.2f}"])]


def _short(*texts: str | None) -> list[str]:
    return [text[:LONGEST_TEXT] + "…" * (len(text) > LONGEST_TEXT) for text in texts if text]
