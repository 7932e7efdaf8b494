"""Reads a CSV file of label rules, as people and spreadsheets save it."""

import csv
import io
import ipaddress
import re
from collections.abc import Callable
from typing import Any

from trafficfsl.errors import TrafficError, suggest
from trafficfsl.extract.labels.rules import Network, Rule, Rules
from trafficfsl.extract.labels.times import day_comes_first, parse_time
from trafficfsl.storage import Location

DELIMITERS = ",;\t|"
PROTOCOLS = {"icmp": 1, "igmp": 2, "tcp": 6, "udp": 17, "gre": 47, "esp": 50, "icmpv6": 58}
PROTOCOLS |= {"sctp": 132}
COLUMNS = ("label", "capture", "address", "port", "protocol", "server_name", "start", "end")
OTHER_SPELLINGS = {"network": "address", "servername": "server_name"}
REMARKS = ("note", "notes", "comment", "comments", "description", "remark", "remarks")
ANYTHING = ("", "*", "any")

Row = tuple[int, list[str]]  # its line, and its cells


def read_rules(location: Location) -> Rules:
    try:
        text = location.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise TrafficError(f"{location} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    line = 1
    try:
        (line, header), *rows = _from_header_on(text)
        names = _column_names(header)
        times = [cell for _, row in rows for n, cell in zip(names, row) if n in ("start", "end")]
        day_first, rules = day_comes_first(times), []
        for line, cells in rows:
            if [_name(cell) for cell in cells] != [_name(cell) for cell in header]:
                rules.append(_rule(line, names, cells, day_first))
    except (ValueError, csv.Error) as error:
        raise TrafficError(f"{location}, line {line}: {error}") from None
    if not rules:
        raise TrafficError(f"{location} has a header but no rules.")
    return Rules(tuple(rules))


def _name(cell: str) -> str:
    name = re.sub(r"[\s_-]+", "_", cell.lower())
    return OTHER_SPELLINGS.get(name, name)


def _from_header_on(text: str) -> list[Row]:
    """Find the header by its `label` cell, which also tells the delimiter."""
    readings: list[list[Row]] = []
    for delimiter in DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        rows = [(line, cells) for line, cells in rows if any(cells) and cells[0][:2] != "# "]
        readings += [rows[at:] for at, row in enumerate(rows) if "label" in map(_name, row[1])][:3]
    if not readings:
        raise ValueError("no row names a 'label' column. Start with a header, such as label,port.")
    return max(readings, key=lambda rows: len({*map(_name, rows[0][1])} & {*COLUMNS}))


def _column_names(header: list[str]) -> list[str]:
    names = [_name(cell) for cell in header]
    for cell, name in zip(header, names):
        if name not in (*COLUMNS, *REMARKS, ""):
            advice = suggest(name, (*COLUMNS, "notes"))
            raise ValueError(f"there is no column {cell!r}. {advice}")
    return names


def _rule(line: int, names: list[str], cells: list[str], day_first: bool | None) -> Rule:
    parsers: dict[str, Callable[[str], Any]] = {
        "label": str,
        "capture": lambda cell: "(^|/)" + _pattern(cell.replace("\\", "/").removeprefix("./")),
        "server_name": lambda cell: "(?i)^" + _pattern(cell.rstrip(".")),
        "address": _network,
        "port": _ports,
        "protocol": _protocol,
        "start": lambda cell: parse_time(cell, day_first),
        "end": lambda cell: parse_time(cell, day_first),
    }
    fields: dict[str, Any] = {}
    for name, cell in zip([*names, *[""] * len(cells)], cells):
        if not cell or name in REMARKS or (name != "label" and cell.lower() in ANYTHING):
            continue
        if not name:
            raise ValueError(f"{cell!r} is in a column that has no heading.")
        if name in fields:
            raise ValueError(f"two columns give the {name}. Keep one of them.")
        fields[name] = parsers[name](cell)
    if "label" not in fields:
        raise ValueError("the rule has no label.")
    if len(fields) == 1 and len(cells) < len([name for name in names if name]):
        raise ValueError(
            f"{fields['label']!r} has no conditions. To label all other flows so, put * in a "
            "second column; otherwise remove the line."
        )
    if fields.get("start", 0) >= fields.get("end", float("inf")):
        raise ValueError("the end is not after the start. A date alone means its first moment.")
    return Rule(line, **fields)


def _pattern(cell: str) -> str:
    return re.escape(cell).replace(r"\*", ".*").replace(r"\?", ".").replace(r"\ ", " ") + "$"


def _network(cell: str) -> Network:
    try:
        return ipaddress.ip_network(cell, strict=False)
    except ValueError:
        raise ValueError(f"{cell!r} is no address or network, such as 192.0.2.0/24.") from None


def _whole_number(cell: str) -> int | None:
    """Read a number that a spreadsheet may have given decimals or a thousands separator."""
    match = re.fullmatch(r"(\d{1,5}|\d{1,2}[,.' \xa0\u202f]\d{3})([.,]00?)?", cell)
    return int(re.sub(r"\D", "", match[1])) if match else None


def _ports(cell: str) -> tuple[int, int]:
    if re.fullmatch(r"\d+, ?\d+", cell) and not re.fullmatch(r"\d+,00?", cell):
        raise ValueError(f"{cell!r} may be one port or two. Write each in digits, on its own line.")
    ends = [_whole_number(end.strip()) for end in re.split("[-–]", cell, maxsplit=1)]
    low, high = ends[0], ends[-1]
    if low is None or high is None or not low <= high <= 0xFFFF:
        raise ValueError(f"{cell!r} is no port or range of ports, such as 443 or 8000-8100.")
    return low, high


def _protocol(cell: str) -> int:
    number = PROTOCOLS.get(cell.lower()) or _whole_number(cell)
    if number is None or number > 0xFF:
        raise ValueError(f"{cell!r} is no protocol name or number. {suggest(cell, PROTOCOLS)}")
    return number
