"""Display filters that show a finding's packets in Wireshark."""

import datetime
import ipaddress
import math
import re
from collections.abc import Iterable

from trafficfsl.network.addresses import MAC

TITLE = "Wireshark filter"
PORT_FIELDS = {6: "tcp.port", 17: "udp.port"}


def of_activity(
    addresses: Iterable[str], vlan: int | None, first: datetime.datetime, last: datetime.datetime
) -> str | None:
    client = of_host(addresses, None, vlan)
    since = f"frame.time_epoch >= {math.floor(first.timestamp())}"
    until = f"frame.time_epoch < {math.floor(last.timestamp()) + 1}"
    return _all_of([client and f"({client})", since, until])


def of_host(addresses: Iterable[str], mac: str | None, vlan: int | None) -> str | None:
    """A MAC only finds the packets without an address yet, since a router's is on all others."""
    tests = [_address(address) for address in addresses]
    if mac and re.fullmatch(MAC, mac):
        tests.append(f"(eth.src == {mac} && (ip.src == 0.0.0.0 || ipv6.src == ::))")
    either = " || ".join(filter(None, tests))
    return _in_vlan(either, vlan)


def of_talker(
    client: str | None, server: str | None, protocol: int | None, port: int | None
) -> str | None:
    tests = [_address(client), _address(server)]
    if protocol in PORT_FIELDS and port is not None:
        tests.append(f"{PORT_FIELDS[protocol]} == {port}")
    return _all_of(tests)


def _in_vlan(test: str | None, vlan: int | None) -> str | None:
    """A mirror port may tag one direction only."""
    if not test or vlan is None:
        return test or None
    return f"({test}) && (vlan.id == {vlan} || !vlan)"


def _address(text: str | None) -> str | None:
    """Return None for what is no address, as an import may have."""
    try:
        address = ipaddress.ip_address((text or "").partition("%")[0])
    except ValueError:
        return None
    return f"{'ip' if address.version == 4 else 'ipv6'}.addr == {address}"


def _all_of(tests: list[str | None]) -> str | None:
    return " && ".join(filter(None, tests)) if all(tests) else None
