"""Tells whether label rules are those of which a folder of format 1 has the hash."""

import hashlib
import ipaddress
import re
from typing import Any

from trafficfsl.extract.labels.rules import Rules
from trafficfsl.table.times import MAX_NANOSECONDS


def description_of(rules: Rules) -> str | None:
    """Spell the rules as format 1 did before it hashed them, if it could have."""
    spelled = []
    for rule in rules.rules:
        asked: dict[Any, Any] = dict(rule.conditions)
        fields = dict.fromkeys(("capture", "server_name", "address", "port", "protocol"))
        fields |= {"start": None, "end": None}
        if capture := asked.pop(("capture",), None):
            fields["capture"] = "(^|/)" + _expression(capture.text)
        if server_name := asked.pop(("server_name",), None):
            fields["server_name"] = "(?i)^" + _expression(server_name.text)
        if keys := asked.pop(("client_ip", "server_ip"), None):
            ends = [ipaddress.ip_address(key[1:]) for key in (keys.low, keys.high)]
            fields["address"] = next(ipaddress.summarize_address_range(*ends))
        if ports := asked.pop(("client_port", "server_port"), None):
            fields["port"] = (ports.low, ports.high)
        if protocol := asked.pop(("protocol",), None):
            fields["protocol"] = protocol.low
        if period := asked.pop(("start_time",), None):
            fields["start"] = period.low or None
            fields["end"] = None if period.high == MAX_NANOSECONDS else period.high + 1
        if asked:
            return None
        values = ", ".join(f"{name}={value!r}" for name, value in fields.items())
        spelled.append(f"Rule(line=0, label={rule.label!r}, {values})")
    meaning = f"[{', '.join(spelled)}]"
    return f"by rules {hashlib.sha256(meaning.encode()).hexdigest()[:8]}"


def _expression(pattern: str) -> str:
    return re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".").replace(r"\ ", " ") + "$"
