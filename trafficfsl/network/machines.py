"""Says which local endpoints are one machine's.

The first step tells a machine's own MAC from that of a router or repeater, which others lie behind.
"""

from collections.abc import Sequence

import polars as pl

from trafficfsl.network.addresses import is_random_mac
from trafficfsl.network.census import Samples

MOST_STRAYS = 2  # addresses
MOST_STRAY_FLOWS = 3
STRAY_SHARE = 0.25  # of a MAC's flows, at most
MOST_LEASES = 3  # one after another, where nothing shows that they are on the link
MOST_TEMPORARY_ADDRESSES = 8  # at once: a stable one, and RFC 4941's for each day of a week
MOST_NETWORKS = 2  # at once, as while a device is set up

LEAST_SUBSCRIBERS = 16
USUAL_SUBSCRIBERS_ADDRESSES = 2  # at once, at most


def with_nics(endpoints: pl.DataFrame, samples: Samples) -> pl.DataFrame:
    """Return the local endpoints. Where one's MAC `is_own`, `nic` names it, and else is null.

    A router's MAC is its own for its address on the link, though `is_sole_user` is false.
    """
    endpoints = endpoints.with_columns(nic=_nic())
    behind = endpoints.drop_nulls("nic").filter(~pl.col("is_link_only"))
    behind = _without_strays(behind, "nic")
    routers = behind.filter(~pl.col("is_local"))["nic"].unique()
    crowded = _crowded(behind.filter("is_local", "has_sent"), samples)
    is_router, is_crowded = (pl.col("nic").is_in(nics.implode()) for nics in (routers, crowded))

    # An address that stays silent, while another behind its MAC talks, was only sent that way.
    talks = pl.col("has_sent") & ~pl.col("is_link_only")
    is_misled = ~pl.col("has_sent").any().over("nic", "address") & talks.any().over("nic")
    local = endpoints.filter("is_local").filter(~is_misled | pl.col("nic").is_null())
    link = ("segment", "network")
    has_neighbours = pl.when("is_on_link").then("nic").drop_nulls().n_unique().over(link) > 1
    is_alone = pl.col("address").n_unique().over("nic", *link) == 1
    is_gateway = pl.col("is_on_link") & has_neighbours & is_alone & ~pl.col("is_link_only")
    local = local.with_columns(is_gateway=is_gateway)
    # Behind a repeater, nothing tells whose a link-local address is.
    is_machine = is_router | pl.col("is_gateway").any().over("nic")
    is_own = (
        ~(is_router | is_crowded) | pl.col("is_gateway") | (pl.col("is_link_only") & is_machine)
    )
    is_lost = pl.col("is_link_only") & ~is_own.fill_null(True)
    return local.filter(~is_lost).with_columns(
        nic=pl.when(is_own).then("nic"),
        is_own=is_own.fill_null(False) & pl.col("nic").is_not_null(),
        is_sole_user=~(is_router | is_crowded).fill_null(True),
    )


def _nic() -> pl.Expr:
    """A MAC with one private address in two segments is two MACs, as among cloned tenants."""
    is_repeated = pl.col("site").n_unique().over("mac", "address") > 1
    is_cloned = (is_repeated & ~pl.col("is_link_only")).any().over("mac")
    return pl.when(is_cloned).then(pl.concat_str("mac", "segment")).otherwise("mac")


def _without_strays(endpoints: pl.DataFrame, carrier: str) -> pl.DataFrame:
    """Leave out an address or two that only slipped through, such as a phone's cellular one."""
    flows = pl.col("flows")
    is_rare = flows.sum().over(carrier, "network") <= MOST_STRAY_FLOWS
    is_minor = flows <= STRAY_SHARE * flows.sum().over(carrier)
    answered = pl.col("answered")
    is_unreachable = (answered == 0) & (answered.sum().over(carrier) > 0) & ~pl.col("is_on_link")
    marked = endpoints.with_columns(is_stray=(is_rare & is_minor) | is_unreachable)
    are_few = pl.col("is_stray").sum().over(carrier) <= MOST_STRAYS
    return marked.filter(~(pl.col("is_stray") & are_few))


def _crowded(endpoints: pl.DataFrame, samples: Samples) -> pl.Series:
    """Return the MACs that have more addresses than a machine would.

    A machine holds one lease at a time: an IPv4 address, or an IPv6 prefix with a few addresses.
    """
    family = ("nic", "is_ipv4")
    endpoints = endpoints.filter(pl.len().over(family) > 1)
    addresses = _leases(endpoints, samples)
    room = pl.when("is_ipv4").then(1).otherwise(MOST_TEMPORARY_ADDRESSES)
    full = _peaks_of(addresses, (*family, "network")).filter(pl.col("peak") > room)

    networks = _peaks_of(_spans_of(endpoints, (*family, "network")), family)
    counts = endpoints.group_by(family).agg(
        networks=pl.col("network").n_unique(),
        addresses=pl.col("address").n_unique(),
        has_two_names=pl.min("name") != pl.max("name"),
        is_on_link=(pl.col("is_on_link") | pl.col("has_ipv6_on_link")).all(),
    )
    peak = pl.col("peak")
    are_many = (
        pl.when("is_ipv4")
        .then((pl.col("networks") > 1) | (pl.col("addresses") > MOST_LEASES))
        .otherwise((peak > 1) | (pl.col("networks") > MOST_LEASES))
    )
    are_too_many = pl.when("is_on_link").then(peak > MOST_NETWORKS).otherwise(are_many)
    others = counts.join(networks, on=family).filter(are_too_many | pl.col("has_two_names"))
    return pl.concat([full["nic"], others["nic"]])


def _leases(endpoints: pl.DataFrame, samples: Samples) -> pl.DataFrame:
    """Return each address's span. One that a machine on the link returns to has two."""
    keys = ("nic", "is_ipv4", "network")
    paused = endpoints.join(samples.pauses(endpoints["endpoint"]), "endpoint", "left")
    spans = paused.group_by(*keys, "address").agg(
        pl.min("start", "back"), pl.max("end", "left", "is_on_link")
    )
    is_outermost = (pl.col("start") == pl.min("start")) & (pl.col("end") == pl.max("end"))
    returns = (is_outermost & pl.all("is_on_link") & pl.col("left").is_not_null()).over(keys)
    before = spans.with_columns(end=pl.when(returns).then("left").otherwise("end"))
    return pl.concat([before, spans.filter(returns).with_columns(start="back")])


def _spans_of(endpoints: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    return endpoints.group_by(keys).agg(pl.min("start"), pl.max("end"))


def _peaks_of(spans: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return for each key the `peak`: the most spans at once. Those without times all overlap."""
    events = pl.concat(
        spans.select(*keys, time=time, step=pl.lit(step, pl.Int32))
        for time, step in (("start", 1), ("end", -1))
    )
    ordered = events.sort(*keys, "time", -pl.col("step"))
    return ordered.with_columns(peak=pl.col("step").cum_sum()).group_by(keys).agg(pl.max("peak"))


def with_owners(local: pl.DataFrame) -> pl.DataFrame:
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
    successive = nics.join(_peaks_of(nics, ["name"]).filter(peak=1), on="name")
    return successive.select("nic", first_nic=pl.col("nic").min_by("start").over("name"))


def _dual_stacks(unowned: pl.DataFrame) -> pl.DataFrame:
    """Where a link has no MACs, and one client in IPv4 and one in IPv6, the two are one machine."""
    clients = unowned.filter("has_opened", pl.col("mac").is_null(), ~pl.col("is_alias"))
    clients = clients.with_columns(family=pl.concat_str("segment", "is_ipv4"))
    clients = _without_strays(clients, "family")
    ipv4 = clients.filter("is_ipv4", pl.col("address").n_unique().over("family") == 1)
    ipv6 = clients.filter(~pl.col("is_ipv4"), pl.col("network").n_unique().over("family") == 1)
    lone = _peaks_of(_spans_of(ipv6, ["segment", "address"]), ["segment"]).filter(peak=1)
    ipv4 = ipv4.select("segment", ipv4_place="place").unique().join(lone, on="segment")
    return ipv6.join(ipv4, on="segment").group_by("place").agg(pl.min("ipv4_place"))


def _subscribers(unowned: pl.DataFrame) -> pl.DataFrame:
    """Where many /64s have hardly more than an address each, each is a subscriber's (RFC 6459)."""
    ipv6 = unowned.filter(~pl.col("is_ipv4"), ~pl.col("is_alias"))
    ipv6 = ipv6.with_columns(prefix=pl.concat_str("network", "site"))
    peak = pl.col("peak")
    prefixes = _peaks_of(_spans_of(ipv6, ["prefix", "address"]), ["prefix"]).filter(
        pl.len() >= LEAST_SUBSCRIBERS,
        peak.median() <= USUAL_SUBSCRIBERS_ADDRESSES,
        peak <= MOST_TEMPORARY_ADDRESSES,
    )
    return ipv6.join(prefixes, on="prefix").select("place", "prefix").unique()
