"""Reads times as people write them, and refuses those that can be read in two ways."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from dateutil import parser

NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_NANOSECONDS = (1 << 63) - 1
MONTHS = 12
ADVICE = "Write it like 2024-03-01 14:30:00."


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Tell the file's order of day and month, if a date such as 25/03/2024 shows it."""
    dates = [(int(m[1]), int(m[3])) for cell in cells if (m := NUMERIC_DATE.search(cell))]
    orders = {first > MONTHS for first, second in dates if max(first, second) > MONTHS}
    return orders.pop() if len(orders) == 1 else None


def parse_time(cell: str, day_first: bool | None) -> int:
    """Return nanoseconds since 1970. A time is UTC unless it has an offset."""
    if re.fullmatch(r"\d{9,10}([.,]\d+)?", cell):
        return min(int(Decimal(cell.replace(",", ".")) * 10**9), MAX_NANOSECONDS)
    if re.fullmatch(r"[\d.,E+]+", cell) and not re.fullmatch(r"\d{8}|\d+\.\d+\.\d+", cell):
        raise ValueError(f"{cell!r} is a number, but not of seconds since 1970. {ADVICE}")
    date = NUMERIC_DATE.search(cell)
    has_day_first = date is not None and _has_day_first(date, day_first)
    # dateutil would read UTC+2 as POSIX does, with the sign reversed.
    text = re.sub(r"(?i)\s*(UTC|GMT)\s*(?=[+-]\d)", " ", cell)
    try:
        readings = {
            parser.parse(text, default=default, dayfirst=has_day_first, tzinfos=_offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        }
    except (parser.ParserError, OverflowError):
        raise ValueError(f"{cell!r} is no time. {ADVICE}") from None
    except _UnknownZone as error:
        raise ValueError(f"{cell!r} {error} {ADVICE}") from None
    if len(readings) > 1:
        raise ValueError(f"{cell!r} lacks the year, month or day. {ADVICE}")
    microseconds = (readings.pop() - EPOCH) // timedelta(microseconds=1)
    return min(max(microseconds * 1000, 0), MAX_NANOSECONDS)


def _has_day_first(date: re.Match[str], in_this_file: bool | None) -> bool:
    first, separator, second, year = date.groups()
    if len(year) == 2 and separator == "-":
        raise ValueError(f"{date.string!r} may start with the year or end with it. {ADVICE}")
    if separator == ".":
        return True
    reads_both_ways = int(first) != int(second) and max(int(first), int(second)) <= MONTHS
    if in_this_file is None and reads_both_ways:
        raise ValueError(f"{date.string!r} may have the day or the month first. {ADVICE}")
    return bool(in_this_file)


class _UnknownZone(Exception):
    pass


def _offset(name: str | None, seconds: int | None) -> int:
    if name and seconds is None:
        raise _UnknownZone(f"names the zone {name}; give its offset, such as +01:00, instead.")
    return seconds or 0
