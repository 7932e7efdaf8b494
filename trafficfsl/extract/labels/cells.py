"""Turns a cell of a rules file into a condition, or raises a `ValueError` that says why not."""

import ipaddress
import re

from trafficfsl.errors import suggest
from trafficfsl.extract.labels.rules import Pattern, Range, address_key

PROTOCOLS = {
    "icmp": 1,
    "igmp": 2,
    "tcp": 6,
    "udp": 17,
    "gre": 47,
    "esp": 50,
    "icmpv6": 58,
    "sctp": 132,
}
MAX_PROTOCOL = 0xFF
MAX_PORT = 0xFFFF
MAX_VLAN = 0xFFF
MAX_TUNNEL = 0xFFFFFFFF
# A formula, an error in its place, or a number shown as a date, a time, a share or a fraction.
SPOILED_NUMBER = r"[#=]|Err:|[-+$€£\d\s.,:/%]+$|\d+-[A-Za-z]{3}(-\d+)?$"


def path(cell: str) -> Pattern:
    return Pattern(cell.replace("\\", "/").removeprefix("./"), is_path=True)


def name(cell: str) -> Pattern:
    return Pattern(cell.rstrip("."), ignores_case=True)


def group(cell: str) -> Pattern:
    """Groups are mostly numbers, which a spreadsheet may write in many ways, or spoil."""
    number = _whole_number(cell)
    if number is None and re.match(SPOILED_NUMBER, cell):
        raise ValueError(f"{cell!r} is no group. Type the group's number in that cell again.")
    return Pattern(cell if number is None else str(number))


def mac(cell: str) -> Pattern:
    """Read any usual spelling of a MAC address, or of its first bytes followed by *."""
    digits = cell.lower()
    if re.fullmatch(r"(\w{1,2}[:-]){5}\w{1,2}|(\w{1,2}[:-])+\*+", digits):
        digits = re.sub(r"\b\w\b", r"0\g<0>", digits)  # macOS leaves out leading zeros
    digits = re.sub(r"[:. -]", "", digits)
    if not re.fullmatch(r"[0-9a-f?]{12}|[0-9a-f?]{1,11}\*+", digits):
        raise ValueError(f"{cell!r} is no MAC address, such as 02:00:5e:10:00:01 or 02:00:5e:*.")
    pairs = ":".join(re.findall("..?", digits.rstrip("*")))
    return Pattern(pairs + "*" if digits.endswith("*") else pairs, ignores_case=True)


def network(cell: str) -> Range:
    try:
        addresses = ipaddress.ip_network(cell, strict=False)
    except ValueError:
        raise ValueError(f"{cell!r} is no address or network, such as 192.0.2.0/24.") from None
    first = str(addresses.network_address).partition("%")[0]  # flows know no IPv6 zone
    return Range(address_key(first), address_key(str(addresses.broadcast_address)))


def ports(cell: str) -> Range:
    return _numbers(cell, "port", MAX_PORT, "443 or 8000-8100")


def vlans(cell: str) -> Range:
    return _numbers(cell, "VLAN", MAX_VLAN, "10 or 100-199")


def tunnels(cell: str) -> Range:
    return _numbers(cell, "tunnel identifier", MAX_TUNNEL, "5001 or 5000-5099")


def protocol(cell: str) -> Range:
    number = PROTOCOLS.get(cell.lower()) or _whole_number(cell)
    if number is None or number > MAX_PROTOCOL:
        raise ValueError(f"{cell!r} is no protocol name or number. {suggest(cell, PROTOCOLS)}")
    return Range(number, number)


def _numbers(cell: str, noun: str, most: int, examples: str) -> Range:
    if re.fullmatch(r"\d+, ?\d+", cell) and not re.fullmatch(r"\d+,00?", cell):
        raise ValueError(
            f"{cell!r} may be one {noun} or two. Write each in digits, on its own line."
        )
    ends = [_whole_number(end.strip()) for end in re.split("[-–]", cell, maxsplit=1)]
    low = ends[0]
    high = ends[-1]
    if low is None or high is None or not low <= high <= most:
        raise ValueError(f"{cell!r} is no {noun} or range of {noun}s, such as {examples}.")
    return Range(low, high)


def _whole_number(cell: str) -> int | None:
    """Read a number that a spreadsheet may have given decimals, an exponent or a separator."""
    if re.fullmatch(r"(?i)\d([.,]\d+)?e\+?0*\d", cell):
        cell = f"{float(cell.replace(',', '.')):.12g}"
    match = re.fullmatch(r"(\d{1,10}|\d{1,3}(?:[,.' \xa0\u202f]\d{3})+)([.,]00?)?", cell)
    return int(re.sub(r"\D", "", match[1])) if match else None
