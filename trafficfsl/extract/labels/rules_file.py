"""Reads a CSV file of label rules, as people and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import chardet

from trafficfsl.errors import TrafficError, suggest
from trafficfsl.extract.labels import cells
from trafficfsl.extract.labels.rules import ColumnNames, Criterion, Pattern, Range, Rule, Rules
from trafficfsl.storage import Location, PathLike, locate
from trafficfsl.table.times import MAX_NANOSECONDS, day_comes_first, parse_time

# By heading: the flow table's columns that it is about, and how its cells are read.
CONDITIONS: dict[str, tuple[ColumnNames, Callable[[str], Criterion]]] = {
    "capture": (("capture",), cells.path),
    "group": (("group",), cells.group),
    "address": (("client_ip", "server_ip"), cells.network),
    "client_ip": (("client_ip",), cells.network),
    "server_ip": (("server_ip",), cells.network),
    "port": (("client_port", "server_port"), cells.ports),
    "client_port": (("client_port",), cells.ports),
    "server_port": (("server_port",), cells.ports),
    "mac": (("client_mac", "server_mac"), cells.mac),
    "client_mac": (("client_mac",), cells.mac),
    "server_mac": (("server_mac",), cells.mac),
    "protocol": (("protocol",), cells.protocol),
    "vlan": (("vlan",), cells.vlans),
    "tunnel_id": (("tunnel_id",), cells.tunnels),
    "server_name": (("server_name",), cells.name),
    "dns_name": (("dns_name",), cells.name),
    "http_host": (("http_host",), cells.name),
    "dns_query": (("dns_query",), cells.name),
    "client_name": (("client_name",), cells.name),
    "process": (("process",), cells.name),
    "community_id": (("community_id",), Pattern),
}
TIMES = ("start", "end")
HEADINGS = ("label", *CONDITIONS, *TIMES, "grouping")
OTHER_SPELLINGS = {name.replace("_", ""): name for name in HEADINGS} | {"network": "address"}
REMARKS = ("note", "notes", "comment", "comments", "description", "remark", "remarks")
ABOUT_HOSTS = {"host", "name", "vendor", "domains", "flows"}  # in the file that `hosts` writes
ANYTHING = ("", "*", "any")

# Among all encodings, the one accent in a short file is too little to go by.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
DELIMITERS = ",;\t|"
HEADER_CANDIDATES = 5  # a title may hold the word "label" too


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_rules(place: PathLike | Location) -> Rules:
    location = locate(place)
    line = 1
    try:
        header, *rows = _from_header_on(_text_of(location))
        line = header.line
        headings = _headings(header.cells)
        day_first = day_comes_first(
            cell for row in rows for heading, cell in zip(headings, row.cells) if heading in TIMES
        )
        rules = []
        for row in rows:
            line = row.line
            if _is_labelled(row, headings):
                rules.append(_rule(row, headings, day_first))
    except (ValueError, csv.Error) as error:
        raise TrafficError(f"{location}, line {line}: {error}") from None
    if not rules:
        raise TrafficError(f"{location} has no rule with a label. Fill in its 'label' column.")
    groupings = {dict(zip(headings, row.cells)).get("grouping", "").lower() for row in rows}
    return Rules(tuple(rules), tuple(sorted(groupings - {"", "grouping"})))


def _text_of(location: Location) -> str:
    content = location.read()
    found = chardet.detect(content, include_encodings=ENCODINGS, max_bytes=len(content) + 1)
    try:
        return content.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        raise TrafficError(f"{location} is no CSV text. Save it as 'CSV UTF-8'.") from None


def _heading(cell: str) -> str:
    name = re.sub(r"[\s_-]+", "_", cell.strip().lower())
    return OTHER_SPELLINGS.get(name, name)


def _from_header_on(text: str) -> list[Row]:
    """Find the header, which has a `label` cell, and read on with the delimiter that it shows."""
    lines = list(io.StringIO(text, newline=""))
    mentions = (at for at, line in enumerate(lines) if re.search(r"(?i)\blabel\b", line))
    readings = [_rows(lines, at) for at in itertools.islice(mentions, HEADER_CANDIDATES)]
    readings = [rows for rows in readings if rows and "label" in map(_heading, rows[0].cells)]
    if not readings:
        raise ValueError("no row names a 'label' column. Start with a header, such as label,port.")
    return max(readings, key=lambda rows: len({*map(_heading, rows[0].cells)} & {*HEADINGS}))


def _rows(lines: list[str], start: int) -> list[Row]:
    try:
        delimiter = csv.Sniffer().sniff(lines[start], DELIMITERS).delimiter
    except csv.Error:  # one column
        delimiter = ","
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    rows = [Row(start + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return [row for row in rows if any(row.cells) and not row.cells[0].startswith("# ")]


def _headings(header: list[str]) -> list[str]:
    """Return each column's heading; 'notes' for any that is only there to be read."""
    headings = []
    describes_groups = "group" in map(_heading, header)  # as in the file that `discover` writes
    describes_hosts = len(ABOUT_HOSTS & {*map(_heading, header)}) > 1
    for cell in header:
        heading = _heading(cell)
        if heading in (*HEADINGS, ""):
            headings.append(heading)
        elif heading in REMARKS or describes_groups or (describes_hosts and heading in ABOUT_HOSTS):
            headings.append("notes")
        else:
            advice = suggest(heading, (*HEADINGS, "notes"))
            raise ValueError(f"there is no column {cell!r}. {advice}")
    return headings


def _is_labelled(row: Row, headings: list[str]) -> bool:
    filled = [(heading, cell) for heading, cell in zip(headings, row.cells) if cell]
    is_header_again = all(_heading(cell) == h for h, cell in filled if h != "notes")
    return any(heading == "label" for heading, _ in filled) and not is_header_again


def _filled_cells(row: Row, headings: Iterable[str]) -> dict[str, str]:
    filled = {}
    for heading, cell in itertools.zip_longest(headings, row.cells, fillvalue=""):
        if not cell or heading == "notes" or (heading != "label" and cell.lower() in ANYTHING):
            continue
        if not heading:
            raise ValueError(f"{cell!r} is in a column that has no heading.")
        if heading in filled:
            raise ValueError(f"two columns give the {heading}. Keep one of them.")
        filled[heading] = cell
    return filled


def _rule(row: Row, headings: list[str], day_first: bool | None) -> Rule:
    filled = _filled_cells(row, headings)
    label = filled.pop("label")
    filled.pop("grouping", None)
    if not filled and not _may_mean_all(row, headings):
        raise ValueError(
            f"{label!r} has no conditions. To label all other flows so, put * under "
            "a condition; otherwise remove the line."
        )
    conditions = {
        names: parse(filled[heading])
        for heading, (names, parse) in CONDITIONS.items()
        if heading in filled
    }
    if "start" in filled or "end" in filled:
        conditions["start_time",] = _period(filled.get("start"), filled.get("end"), day_first)
    return Rule(row.line, label, conditions)


def _may_mean_all(row: Row, headings: list[str]) -> bool:
    """Tell a rule for all flows from a line of text, and from a group that has lost its number."""
    if len(row.cells) < sum(map(bool, headings)):
        return False
    return all(cell for heading, cell in zip(headings, row.cells) if heading == "group")


def _period(start: str | None, end: str | None, day_first: bool | None) -> Range:
    first = parse_time(start, day_first) if start else 0
    last = parse_time(end, day_first) - 1 if end else MAX_NANOSECONDS
    if first > last:
        raise ValueError("the end is not after the start. A date alone means its first moment.")
    return Range(first, last)
