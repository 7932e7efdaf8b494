"""Finds a site's machines in its flows: which addresses are local, and which are one machine's.

An endpoint is an address together with the MAC that it was seen behind.
"""

from collections.abc import Sequence

import polars as pl

from trafficfsl.network.addresses import described, in_address_order, networks_of
from trafficfsl.table.expressions import MICROSECONDS, as_time, column_or_null, seconds_of, start_of
from trafficfsl.table.totals import Totals

ENDS = ("client", "server")
ENDPOINT_COLUMNS = ("client_ip", "server_ip", "client_mac", "server_mac")
COLUMNS = (*ENDPOINT_COLUMNS, "start_time", "duration", "packets_down")
NO_MAC = "00:00:00:00:00:00"  # as on loopback
GROUP_MAC = "^.[13579bdf]"
CLIENT_ADVANTAGE = 3  # over a server's number of peers: a site has more clients than servers
MOST_LEASES = 3  # a MAC with more IPv4 addresses passes on the traffic of others


def endpoints_of(frame: pl.DataFrame) -> pl.DataFrame:
    """Return each flow's two endpoints, with a number for each, and its times."""
    columns = []
    for end in ENDS:
        address = column_or_null(frame, f"{end}_ip", pl.String)
        mac = column_or_null(frame, f"{end}_mac", pl.String).str.to_lowercase()
        columns += [address, pl.when(mac != NO_MAC).then(mac)]
    ends = frame.with_columns(
        *columns,
        start=start_of(frame),
        end=start_of(frame) + (seconds_of(frame) * MICROSECONDS).round().cast(pl.Int64),
        is_answered=(column_or_null(frame, "packets_down", pl.Int64) > 0).fill_null(True),
    )
    numbers = {
        end: pl.col(f"{end}_ip").hash(0) ^ pl.col(f"{end}_mac").fill_null("").hash(1)
        for end in ENDS
    }
    return ends.select(*ENDPOINT_COLUMNS, "start", "end", "is_answered", **numbers)


class Network:
    """Its memory grows with the number of endpoints, not with that of flows."""

    def __init__(self, local: str | Sequence[str] = ()) -> None:
        self._local = networks_of(local)
        self._endpoints = Totals(
            ["endpoint"],
            pl.col("address", "mac").first(),
            pl.col("flows", "served").sum(),
            pl.col("start").min(),
            pl.col("end", "has_sent", "has_broadcast").max(),
        )
        self._links = Totals(["client_network", "server_network"], pl.col("^is_.*$").max())
        self.add(endpoints_of(pl.DataFrame(schema={"client_ip": pl.String})))

    def add(self, ends: pl.DataFrame) -> None:
        is_own_peer = pl.col("client") == pl.col("server")
        for end, flows in (("client", ends), ("server", ends.filter(~is_own_peer))):
            self._endpoints.add(
                flows.select(
                    endpoint=end,
                    address=f"{end}_ip",
                    mac=f"{end}_mac",
                    flows=pl.lit(1, pl.Int64),
                    served=pl.lit(int(end == "server"), pl.Int64),
                    start="start",
                    end="end",
                    has_sent=pl.col("is_answered") | (end == "client"),
                    has_broadcast=_is_group_mac("server_mac") & (end == "client"),
                ).drop_nulls("address")
            )
        self._links.add(_links_of(ends))

    def owners(self) -> pl.DataFrame:
        """Return the `machine` and `host` of every client endpoint and local server endpoint."""
        local = self._local_endpoints()
        names = _described(local).select("machine", "host")
        owned = local.join(names, on="machine").select(
            "endpoint", pl.col("machine").hash(), "host", is_local=True
        )
        clients = self._endpoints.whole().filter(pl.col("flows") > pl.col("served"))
        others = clients.join(local, "endpoint", "anti").select(
            "endpoint", machine=pl.col("address").hash(1), host="address", is_local=False
        )
        return pl.concat([owned, others])

    def hosts(self) -> pl.DataFrame:
        """Return a row for each local machine, in the order of their addresses."""
        facts = ("host", "addresses", "mac", "first_seen", "last_seen", "flows", "served_share")
        return _described(self._local_endpoints()).select(pl.col("machine").hash(), *facts)

    def _local_endpoints(self) -> pl.DataFrame:
        """Return the local endpoints, each with the `machine` that it belongs to."""
        endpoints = self._endpoints.whole()
        endpoints = endpoints.hstack(described(endpoints["address"], self._local).drop("address"))
        is_group = pl.col("is_group") | _is_group_mac("mac")
        is_public_here = pl.col("network").is_in(
            _local_public_networks(self._links.whole()).implode()
        )
        is_local = pl.col("is_given") | pl.col("is_private") | is_public_here
        endpoints = endpoints.filter(~is_group).with_columns(is_local=is_local)
        endpoints = _without_borrowed_macs(endpoints).filter("is_local")
        # A scan reaches for addresses that nobody has.
        endpoints = endpoints.filter(pl.col("has_sent") | pl.col("mac").is_not_null())

        macs = pl.col("mac").drop_nulls()
        only_mac = pl.when(macs.n_unique() == 1).then(macs.first()).over("address")
        is_addressed = ~pl.col("is_unspecified")
        endpoints = (
            endpoints.filter(is_addressed | pl.col("mac").is_not_null())
            .with_columns(pl.col("mac").fill_null(only_mac))
            .with_columns(machine=pl.coalesce("mac", "address"))
        )
        if self._local:
            return endpoints.filter(pl.col("is_given").any().over("machine"))
        return endpoints


def _is_group_mac(column: str) -> pl.Expr:
    return pl.col(column).str.contains(GROUP_MAC).fill_null(False)


def _links_of(ends: pl.DataFrame) -> pl.DataFrame:
    """Return the pairs of networks that talk to each other."""
    pairs = ends.select("client_ip", "server_ip").drop_nulls("client_ip")
    # Where only clients are known, each talks to itself, which makes it local.
    pairs = pairs.with_columns(pl.col("server_ip").fill_null(pl.col("client_ip")))
    addresses = pl.concat([pairs["client_ip"], pairs["server_ip"]])
    distinct = addresses.unique()
    places = addresses.cast(pl.Enum(distinct)).to_physical()
    known = described(distinct).drop("address")[places]
    return (
        known.head(len(pairs))
        .hstack(known.tail(len(pairs)).select(pl.all().name.suffix("_of_server")))
        .filter(pl.col("is_link_group_of_server") | ~pl.col("is_group_of_server"))
        .select(
            client_network="network",
            server_network="network_of_server",
            is_client_private="is_private",
            is_server_private="is_private_of_server",
            is_on_link=pl.col("is_link_group_of_server")
            | (pl.col("network") == pl.col("network_of_server")),
        )
    )


def _local_public_networks(links: pl.DataFrame) -> pl.Series:
    """A public network is local if it talks on the link, or has more peers than its peers have."""
    routed = links.filter(~pl.col("is_on_link"))
    networks = pl.concat([routed[f"{end}_network"].alias("network") for end in ENDS])
    peer_counts = networks.value_counts(name="peers")

    def reach(end: str) -> pl.Expr:
        peers = pl.col(f"{end}_network").replace_strict(
            peer_counts["network"], peer_counts["peers"], return_dtype=pl.Float64
        )
        return pl.when(f"is_{end}_private").then(float("inf")).otherwise(peers)

    client_leads = reach("client") * CLIENT_ADVANTAGE >= reach("server")
    votes = pl.concat(
        [
            routed.select(network="client_network", leads=client_leads),
            routed.select(network="server_network", leads=~client_leads),
        ]
    )
    leading = votes.group_by("network").agg(pl.col("leads").mean()).filter(pl.col("leads") > 0.5)
    return pl.concat([leading["network"], links.filter("is_on_link")["client_network"]])


def _without_borrowed_macs(endpoints: pl.DataFrame) -> pl.DataFrame:
    """Take a router's MAC from the addresses that only lie behind it."""
    is_on_link_only = pl.col("is_link_local") | pl.col("is_unspecified")
    leases = endpoints.filter("is_local", "is_ipv4", ~is_on_link_only).drop_nulls("mac")
    # One machine has its addresses one after another in one network, or else broadcasts from each.
    are_concurrent = (pl.col("start") < pl.col("end").cum_max().shift()).any()
    are_scattered = pl.col("network").n_unique() > 1
    are_doubtful = (are_concurrent | are_scattered) & ~pl.col("has_broadcast").all()
    crowded = (
        leases.sort("start")
        .group_by("mac")
        .agg(is_crowded=are_doubtful | (pl.len() > MOST_LEASES))
        .filter("is_crowded")
    )
    routers = pl.concat([crowded["mac"], endpoints.filter(~pl.col("is_local"))["mac"]]).unique()
    is_router = pl.col("mac").is_in(routers.drop_nulls().implode())
    link_networks = endpoints.filter(~is_router)["network"].unique()
    is_gateway = pl.col("network").is_in(link_networks.implode()) & (
        pl.len().over("mac", "network") == 1
    )
    return endpoints.with_columns(
        mac=pl.when(~is_router | is_on_link_only | is_gateway).then("mac")
    )


def _described(endpoints: pl.DataFrame) -> pl.DataFrame:
    """Return a row a machine. It goes by its busiest address: IPv4 before IPv6 and link-local."""
    ranked = endpoints.sort(
        "is_link_local", "is_ipv4", "flows", "address", descending=[False, True, True, False]
    )
    hosts = ranked.group_by("machine").agg(
        pl.col("mac").first(),
        addresses=pl.col("address").filter(~pl.col("is_unspecified")).unique(maintain_order=True),
        start=pl.col("start").min(),
        end=pl.col("end").max(),
        flows=pl.col("flows").sum(),
        served_share=pl.col("served").sum() / pl.col("flows").sum(),
    )
    address = pl.col("addresses").list.first()
    is_unshared = pl.len().over("host") == 1  # a lease may pass from one machine to another
    return (
        hosts.with_columns(host=address)
        .with_columns(host=pl.coalesce(pl.when(is_unshared).then("host"), "machine"))
        .with_columns(first_seen=as_time("start"), last_seen=as_time("end"))
        .sort(in_address_order("host"))
    )
