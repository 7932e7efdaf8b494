"""The registered domain of a host name, by the Public Suffix List."""

import functools

import polars as pl
from publicsuffixlist import PublicSuffixList

HOST_NAME_COLUMNS = ("server_name", "http_host", "dns_name")  # the first that a flow has counts
# A last label of letters tells a name from an address, or from a search suffix such as .wlan0.
HOST_NAME = r"^([\w*-]+\.)+([a-z]+|xn--[a-z0-9-]+)$"
UNREGISTERED = r"\.(local|arpa|lan|home|localdomain)$"  # nobody registers under these


@functools.cache
def _suffixes() -> PublicSuffixList:
    # The list's private part would make a domain of each bucket and cache node of a cloud.
    return PublicSuffixList(only_icann=True)


def registered_domains(names: pl.Series) -> pl.Series:
    """Return `bbc.co.uk` for `www.BBC.co.uk.`, and null for an address or a name that has none."""
    names = names.cast(pl.String).str.to_lowercase().str.strip_chars(". ")
    distinct = names.drop_nulls().unique()
    is_public = distinct.str.contains(HOST_NAME) & ~distinct.str.contains(UNREGISTERED)
    public = distinct.filter(is_public)
    domains = pl.Series(map(_suffixes().privatesuffix, public), dtype=pl.String)
    return names.replace_strict(public, domains, default=None, return_dtype=pl.String)


def flow_domains(flows: pl.DataFrame) -> pl.Series:
    """Return the registered domain of each flow's server, HTTP or DNS name."""
    domains = pl.repeat(None, len(flows), dtype=pl.String, eager=True)
    for column in HOST_NAME_COLUMNS:
        if column in flows.columns:
            domains = domains.fill_null(registered_domains(flows[column]))
    return domains.alias("domain")
