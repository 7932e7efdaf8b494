"""Says which local endpoints are one machine's."""

import polars as pl

from trafficfsl.network.addresses import is_random_mac
from trafficfsl.network.macs import MOST_TEMPORARY_ADDRESSES, peaks_of, spans_of, without_strays

LEAST_SUBSCRIBERS = 16
USUAL_SUBSCRIBERS_ADDRESSES = 2  # at once, at most


def with_machines(local: pl.DataFrame) -> pl.DataFrame:
    """Add `owner`, a text that is the same for all of a machine's endpoints.

    `local` has each endpoint's own `nic`, its `name`, and whether it `is_copy`.
    """
    local = local.with_columns(place=pl.concat_str("address", "site"))
    local = local.with_columns(nic=pl.col("nic").fill_null(_holder()))
    # A scan reaches for addresses that nobody has, and only a MAC tells unspecified ones apart.
    has_nic = pl.col("nic").is_not_null()
    has_sent = pl.col("has_sent").any().over("place") & ~pl.col("is_unspecified")
    local = local.filter(has_nic | has_sent)
    unowned = local.filter(~has_nic, ~pl.col("is_link_only"))
    return (
        local.join(_renewed_macs(local), "nic", "left")
        .join(_dual_stacks(unowned), "place", "left")
        .join(_subscribers(unowned), "place", "left")
        .with_columns(owner=pl.coalesce("first_nic", "nic", "ipv4_place", "prefix", "place"))
    )


def _holder() -> pl.Expr:
    """An address that is seen without its MAC, or past a router, is that of its only holder."""

    def only_nic(key: str) -> pl.Expr:
        nic = pl.col("nic")
        return pl.when(nic.min().over(key) == nic.max().over(key)).then(nic.min().over(key))

    # A flow has the segment of its client, which says little about where a router took it.
    may_be_elsewhere = pl.col("is_copy") | (pl.col("mac").is_not_null() & ~pl.col("has_opened"))
    anywhere = pl.when(may_be_elsewhere).then(only_nic("address"))
    return pl.when(~pl.col("is_unspecified")).then(pl.coalesce(only_nic("place"), anywhere))


def _renewed_macs(local: pl.DataFrame) -> pl.DataFrame:
    """Random MACs that give one name, and never two at once, are one machine's."""
    nics = (
        local.filter(is_random_mac("nic"))
        .group_by("nic")
        .agg(pl.min("start", "name"), pl.max("end"))
        .drop_nulls("name")
    )
    successive = nics.join(peaks_of(nics, ["name"]).filter(peak=1), on="name")
    return successive.select("nic", first_nic=pl.col("nic").min_by("start").over("name"))


def _dual_stacks(unowned: pl.DataFrame) -> pl.DataFrame:
    """Where a link has no MACs, and one client in IPv4 and one in IPv6, the two are one machine."""
    clients = unowned.filter("has_opened", pl.col("mac").is_null(), ~pl.col("is_alias"))
    clients = clients.with_columns(family=pl.concat_str("segment", "is_ipv4"))
    clients = without_strays(clients, "family")
    ipv4 = clients.filter("is_ipv4", pl.col("address").n_unique().over("family") == 1)
    ipv6 = clients.filter(~pl.col("is_ipv4"), pl.col("network").n_unique().over("family") == 1)
    lone = peaks_of(spans_of(ipv6, ["segment", "address"]), ["segment"]).filter(peak=1)
    ipv4 = ipv4.select("segment", ipv4_place="place").unique().join(lone, on="segment")
    return ipv6.join(ipv4, on="segment").group_by("place").agg(pl.min("ipv4_place"))


def _subscribers(unowned: pl.DataFrame) -> pl.DataFrame:
    """Where many /64s have hardly more than an address each, each is a subscriber's (RFC 6459)."""
    ipv6 = unowned.filter(~pl.col("is_ipv4"), ~pl.col("is_alias"))
    ipv6 = ipv6.with_columns(prefix=pl.concat_str("network", "site"))
    peak = pl.col("peak")
    prefixes = peaks_of(spans_of(ipv6, ["prefix", "address"]), ["prefix"]).filter(
        pl.len() >= LEAST_SUBSCRIBERS,
        peak.median() <= USUAL_SUBSCRIBERS_ADDRESSES,
        peak <= MOST_TEMPORARY_ADDRESSES,
    )
    return ipv6.join(prefixes, on="prefix").select("place", "prefix").unique()
