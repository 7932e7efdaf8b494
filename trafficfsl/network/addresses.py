"""What an address or a MAC says by itself: its kind, its network, or its vendor."""

import ipaddress
import socket
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl

from trafficfsl.errors import UsageError
from trafficfsl.kernels import Array

Subnet: TypeAlias = ipaddress.IPv4Network | ipaddress.IPv6Network

IPV4_MAPPED = bytes(10) + b"\xff\xff"
IPV4_MAPPED_BITS = 96
ADDRESS_BYTES = 16
ADDRESS_BITS = 128
# Sizes are guessed: a network is a /24, or a /64 in IPv6, and a provider has a /16 or a /32.
IPV4_HOST_BITS = 8
IPV4_CUSTOMER_BITS = 16
IPV6_CUSTOMER_BITS = 32  # of the first 64
ALIAS = "fd00::"  # stands for an import's "phone-1", which counts as private
MAC = "[0-9a-f]{2}(:[0-9a-f]{2}){5}"  # an import may have hashes instead
BROADCAST_MAC = "ff:ff:ff:ff:ff:ff"


def networks_of(texts: str | Sequence[str]) -> tuple[Subnet, ...]:
    """Read networks such as "10.0.0.0/8, fd00::/8"."""
    listed = [texts] if isinstance(texts, str) else texts
    networks = []
    for text in (text for item in listed for text in str(item).replace(",", " ").split()):
        try:
            networks.append(ipaddress.ip_network(text, strict=False))
        except ValueError:
            raise UsageError(f"{text!r} is no network. Write it as in 192.168.1.0/24.") from None
    return tuple(networks)


KINDS = {
    "is_ipv4": networks_of("0.0.0.0/0"),
    "is_unspecified": networks_of("0.0.0.0/32 ::/128"),
    "is_group": networks_of("224.0.0.0/4 255.255.255.255/32 ff00::/8"),
    "is_link_group": networks_of("224.0.0.0/24 239.255.255.250/32 255.255.255.255/32 ff02::/16"),
    "is_link_local": networks_of("169.254.0.0/16 fe80::/10"),
    "is_alias": networks_of(ALIAS),
    "is_carriers": networks_of("100.64.0.0/10"),
    "is_private": networks_of(
        "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 "
        "192.0.0.0/29 0.0.0.0/32 fc00::/7 fe80::/10 ::/127"
    ),
}


def described(addresses: pl.Series, local: Sequence[Subnet] = ()) -> pl.DataFrame:
    """Return each one's `network`, `provider`, each of `KINDS`, and `is_given`: among `local`."""
    words = _words_of(addresses)
    kinds = {name: _lie_in(words, networks) for name, networks in KINDS.items()}
    high, low = words.T
    prefixes = {
        "network": np.where(kinds["is_ipv4"], low >> IPV4_HOST_BITS, high),
        "provider": np.where(
            kinds["is_ipv4"], low >> IPV4_CUSTOMER_BITS, high >> IPV6_CUSTOMER_BITS
        ),
    }
    return pl.DataFrame({**prefixes, **kinds, "is_given": _lie_in(words, local)})


def _words_of(addresses: pl.Series) -> Array:
    """Return (addresses, 2): the halves of each one's IPv6 form."""
    octets = addresses.str.split_exact(".", 3).struct.unnest().cast(pl.UInt8, strict=False)
    is_ipv4 = octets.select(pl.all_horizontal(pl.all().is_not_null())).to_series().to_numpy()
    packed = np.empty((len(addresses), ADDRESS_BYTES), np.uint8)
    packed[:, : len(IPV4_MAPPED)] = list(IPV4_MAPPED)
    packed[:, len(IPV4_MAPPED) :] = octets.fill_null(0).to_numpy()
    others = b"".join(map(_packed, addresses.filter(~is_ipv4).to_list()))
    packed[~is_ipv4] = np.frombuffer(others, np.uint8).reshape(-1, ADDRESS_BYTES)
    return packed.view(">u8").astype(np.uint64)


def _packed(address: str) -> bytes:
    try:
        if ":" in address:
            return socket.inet_pton(socket.AF_INET6, address)
        return IPV4_MAPPED + socket.inet_pton(socket.AF_INET, address)
    except (OSError, ValueError):
        return _packed(ALIAS)


def _lie_in(words: Array, networks: Sequence[Subnet]) -> Array:
    inside = np.zeros(len(words), bool)
    for network in networks:
        bits = network.prefixlen + (IPV4_MAPPED_BITS if network.version == 4 else 0)
        mask = 2**ADDRESS_BITS - 2 ** (ADDRESS_BITS - bits)
        high_mask, low_mask = np.frombuffer(mask.to_bytes(ADDRESS_BYTES), ">u8")
        high, low = np.frombuffer(_packed(str(network.network_address)), ">u8")
        inside |= (words[:, 0] & high_mask == high) & (words[:, 1] & low_mask == low)
    return inside


def in_address_order(column: str) -> pl.Expr:
    """Return a sort key under which 10.0.0.9 comes before 10.0.0.10."""
    padded = pl.col(column).str.replace_all(r"\b(\d+)\b", "00${1}")
    return padded.str.replace_all(r"\b0+(\d{3})", "${1}")


def is_group_mac(column: str) -> pl.Expr:
    return _has_second_digit(column, "13579bdf").fill_null(False)


def is_random_mac(column: str) -> pl.Expr:
    """Say whether a MAC is locally administered, or null for what is no MAC."""
    return _has_second_digit(column, "26ae")


def _has_second_digit(column: str, digits: str) -> pl.Expr:
    mac = pl.col(column)
    return pl.when(mac.str.contains(f"^{MAC}$")).then(mac.str.contains(f"^.[{digits}]"))


def vendors_of(macs: pl.Series) -> pl.Series:
    """Return to whom the IEEE gave each MAC's block."""
    is_global = macs.to_frame("mac").select(~is_random_mac("mac")).to_series()
    known = macs.filter(is_global).unique()
    if known.is_empty():
        return macs.clear(len(macs))
    import pymanuf  # which reads its list

    vendors = pl.Series(map(pymanuf.lookup, known)).replace("unknown", None)
    return macs.replace_strict(known, vendors, default=None)
