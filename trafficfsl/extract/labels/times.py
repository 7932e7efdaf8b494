"""Reads the times in a rules file, and refuses those that can be read in two ways."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from dateutil import parser

NUMERIC_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([/.-])(\d\d?)\2(\d{4}|\d\d)(?!\d)")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ADVICE = "Write it like 2024-03-01 14:30:00."


def day_comes_first(cells: Iterable[str]) -> bool | None:
    """Tell the file's order of day and month, if a date such as 25/03/2024 shows it."""
    dates = [(int(m[1]), int(m[3])) for cell in cells if (m := NUMERIC_DATE.search(cell))]
    orders = {first > 12 for first, second in dates if max(first, second) > 12}
    return orders.pop() if len(orders) == 1 else None


def parse_time(cell: str, day_first: bool | None) -> int:
    """Return nanoseconds since 1970. A time is UTC unless it has an offset."""
    if re.fullmatch(r"\d{9,10}([.,]\d+)?", cell):
        return int(Decimal(cell.replace(",", ".")) * 10**9)
    if re.fullmatch(r"[\d.,E+]+", cell) and not re.fullmatch(r"\d{8}|\d+\.\d+\.\d+", cell):
        raise ValueError(f"{cell!r} is a number, but not of seconds since 1970. {ADVICE}")
    if date := NUMERIC_DATE.search(cell):
        first, separator, second, year = int(date[1]), date[2], int(date[3]), date[4]
        if len(year) == 2 and separator == "-":
            raise ValueError(f"{cell!r} may start with the year or end with it. {ADVICE}")
        if day_first is None and separator != "." and first != second and max(first, second) <= 12:
            raise ValueError(f"{cell!r} may have the day or the month first. {ADVICE}")
        day_first = bool(day_first) or separator == "."
    # dateutil would read UTC+2 as POSIX does, with the sign reversed.
    text = re.sub(r"(?i)\s*(UTC|GMT)\s*(?=[+-]\d)", " ", cell)
    try:
        readings = {
            parser.parse(text, default=default, dayfirst=bool(date and day_first), tzinfos=_offset)
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 2))
        }
    except (parser.ParserError, OverflowError):
        raise ValueError(f"{cell!r} is no time. {ADVICE}") from None
    except _UnknownZone as error:
        raise ValueError(f"{cell!r} {error} {ADVICE}") from None
    if len(readings) > 1:
        raise ValueError(f"{cell!r} lacks the year, month or day. {ADVICE}")
    microseconds = (readings.pop() - EPOCH) // timedelta(microseconds=1)
    return min(max(microseconds * 1000, 0), (1 << 63) - 1)


class _UnknownZone(Exception):
    pass


def _offset(name: str | None, seconds: int | None) -> int:
    if name and seconds is None:
        raise _UnknownZone(f"names the zone {name}; give its offset, such as +01:00, instead.")
    return seconds or 0
