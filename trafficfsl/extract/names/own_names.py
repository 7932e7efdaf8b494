"""Finds in a message the name of the machine whose address is `sender`, or returns no bytes."""

import importlib.util
import struct
import sys
from importlib.machinery import ModuleSpec
from typing import Any


def _from_dpkt(*names: str) -> list[Any]:
    """`import dpkt` loads seventy protocols, which takes a tenth of a small extraction.

    So its folder is made a package of another name, which leaves a user's `dpkt` as it is.
    """
    alias = "_trafficfsl_dpkt"
    spec = ModuleSpec(alias, None, is_package=True)
    if installed := importlib.util.find_spec("dpkt"):
        spec.submodule_search_locations = installed.submodule_search_locations
    sys.modules[alias] = importlib.util.module_from_spec(spec)
    return [importlib.import_module(f"{alias}.{name}") for name in names]


dpkt, dhcp, dns, netbios = _from_dpkt("dpkt", "dhcp", "dns", "netbios")

MALFORMED = (dpkt.Error, struct.error, ValueError, IndexError)
DHCP_HOST_NAME = 12
DHCP_FULL_NAME = 81  # RFC 4702
DHCP_NAME_IS_ENCODED = 0x04
NETBIOS_GROUP = 0x80
NETBIOS_MACHINE_SUFFIXES = ("", " ")  # a workstation's 0, which dpkt drops, and a server's 0x20


class _Records(dns.DNS):  # type: ignore[misc, name-defined]
    class RR(dns.DNS.RR):  # type: ignore[misc, name-defined]
        def unpack_rdata(self, message: bytes, at: int) -> None:
            """Leave it as bytes: dpkt refuses types that it does not know, such as mDNS's NSEC."""


def _records(message: bytes) -> list[_Records.RR]:
    parsed = _Records(message)
    return [*parsed.an, *parsed.ns, *parsed.ar]


def in_dhcp(message: bytes, sender: bytes) -> bytes:
    request = dhcp.DHCP(message)
    options: dict[int, bytes] = dict(request.opts)
    if DHCP_HOST_NAME in options:
        return options[DHCP_HOST_NAME]
    flags_and_name = options.get(DHCP_FULL_NAME, bytes(3))
    name = flags_and_name[3:]
    if name and flags_and_name[0] & DHCP_NAME_IS_ENCODED:
        return name[1 : 1 + name[0]]
    return name.partition(b".")[0]


def in_mdns(message: bytes, sender: bytes) -> bytes:
    """Caches, reflectors and sleep proxies repeat others' records, so the address must match."""
    for record in _records(message):
        if record.type in (dns.DNS_A, dns.DNS_AAAA) and record.rdata == sender:
            return str(record.name).removesuffix(".local").encode()
    return b""


def in_netbios_registration(message: bytes, sender: bytes) -> bytes:
    """RFC 1002, section 4.2. A group's name is its workgroup's."""
    for record in _records(message):
        is_own = record.type == netbios.NS_NB and record.rdata[2:] == sender
        if is_own and not record.rdata[0] & NETBIOS_GROUP:
            return _machine(record.name)
    return b""


def in_netbios_datagram(message: bytes, sender: bytes) -> bytes:
    """RFC 1002, section 4.4."""
    datagram = netbios.Datagram(message)
    if datagram.src.to_bytes(4) != sender:
        return b""
    return _machine(dns.unpack_name(datagram.data[:34], 0)[0])


def _machine(encoded: str) -> bytes:
    name = str(netbios.decode_name(encoded.partition(".")[0]))
    return name[:15].encode("latin-1") if name[15:] in NETBIOS_MACHINE_SUFFIXES else b""
