"""A site's machines, as its flows show them."""

import hashlib
import warnings
from collections.abc import Sequence

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficWarning, list_some
from trafficfsl.network.addresses import in_address_order, is_random_mac, networks_of, vendors_of
from trafficfsl.network.census import Census
from trafficfsl.network.endpoints import SEGMENT, endpoints_of
from trafficfsl.network.machines import with_nics, with_owners
from trafficfsl.table.expressions import as_time

FLOWS_AT_ONCE = 131_072  # much of the work on a batch is the same for any size
MOST_WAITING = 64  # batches
DOMAINS_LISTED = 5
PCAPDROID_ADDRESSES = ("10.215.173.1", "fd00:2:fd00:1:fd00:1:fd00:1")


class Network:
    """Takes frames from `endpoints_of` in any order. Its memory grows with the endpoints.

    `local` are the site's networks, such as "10.0.0.0/8, fd00::/8", if they are known.
    """

    def __init__(self, local: str | Sequence[str] = ()) -> None:
        self._given = networks_of(local)
        self._census = Census(self._given)
        self._waiting = [endpoints_of(pl.DataFrame(schema={"client_ip": pl.String}))]
        self._columns = self._waiting[0].columns
        self._found: pl.DataFrame | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_found": None}  # which follows from the rest

    def add(self, endpoints: pl.DataFrame) -> None:
        if endpoints.is_empty():
            return
        self._waiting.append(endpoints.select(self._columns))
        self._found = None
        if sum(map(len, self._waiting)) >= FLOWS_AT_ONCE or len(self._waiting) > MOST_WAITING:
            self._count_waiting()

    def owners(self) -> pl.DataFrame:
        """Return the `machine` of every client endpoint and every local server endpoint.

        `host` is the address that it goes by. The flows that an endpoint opens are mostly seen at
        another too if it `is_copy`, as a NAT's outer address is.
        """
        local = self._local_endpoints()
        machines = _machines_of(local).select("machine", "mac", *SEGMENT, host="address")
        owned = local.select("endpoint", "machine", "is_copy").join(machines, on="machine")
        clients = self._census.endpoints.whole().filter(pl.col("flows") > pl.col("served"))
        others = clients.join(local, "endpoint", "anti").select("endpoint", host="address")
        others = others.with_columns(machine=_keys_of("remote " + others["host"]), is_copy=False)
        both = [owned.with_columns(is_local=True), others.with_columns(is_local=False)]
        columns = ("endpoint", "machine", "host", "is_local", "is_copy", "mac", *SEGMENT)
        return pl.concat(both, how="diagonal").select(columns)

    def hosts(self) -> pl.DataFrame:
        """Return a row for each local machine, in the order of their addresses."""
        local = self._local_endpoints()
        names = _commonest(self._census.names.whole(), local, "machine")
        domains = _commonest(self._census.domains().whole(), local, "machine")
        hosts = (
            _machines_of(local)
            .join(names.select("machine", name=pl.col("text").list.first()), "machine", "left")
            .join(domains, "machine", "left")
            .sort(in_address_order("address"), *SEGMENT, "mac", "machine")
        )
        return hosts.select(
            "machine",
            _unique_host().alias("host"),
            "addresses",
            "mac",
            as_time("start").alias("first_seen"),
            as_time("end").alias("last_seen"),
            "flows",
            "name",
            vendors_of(hosts["mac"]).alias("vendor"),
            is_random_mac("mac").alias("is_random_mac"),
            pl.col("text").list.head(DOMAINS_LISTED).fill_null([]).alias("domains"),
            *SEGMENT,
            "served_share",
        )

    def marks(self) -> pl.DataFrame:
        """Return each `mac` or `address` that picks out a machine's flows and no other's.

        The segment is given only where another has the same.
        """
        local = self._local_endpoints()
        is_by_mac = pl.col("is_sole_user") & is_random_mac("mac").is_not_null()
        is_address = ~pl.col("is_unspecified") & ~pl.col("is_alias")
        marks = local.filter(is_by_mac | is_address).select(
            "machine",
            *SEGMENT,
            mac=pl.when(is_by_mac).then("mac"),
            address=pl.when(~is_by_mac).then("address"),
        )
        is_shared = pl.col("machine").n_unique().over("mac", "address") > 1
        return marks.with_columns(pl.when(is_shared).then(pl.col(SEGMENT))).unique()

    def warn(self) -> None:
        """Say so if a machine may be several, each of which made a capture of itself."""
        clients = self._local_endpoints().filter("has_opened")
        machines = clients.group_by("machine").agg(
            address=pl.min("address"),
            is_faceless=(
                pl.col("mac").is_null() & pl.col("is_private") & ~pl.col("is_alias")
            ).all(),
            is_in_several=pl.min("first_capture") != pl.max("last_capture"),
        )
        is_lone = (pl.len() == 1) | pl.col("address").is_in(PCAPDROID_ADDRESSES)
        doubtful = machines.filter("is_faceless").filter("is_in_several", is_lone)
        if len(doubtful):
            warnings.warn(
                f"Several captures have the client {list_some(doubtful['address'].sort())} and no "
                "MACs, and count as one machine. They may be of different ones: PCAPdroid gives "
                "every phone the same address. If so, give each machine's captures by themselves.",
                TrafficWarning,
                stacklevel=2,
            )

    def forget_before(self, microseconds: int) -> None:
        """Forget the endpoints that have been silent since then. The machines keep their keys."""
        is_recent = pl.col("end") >= microseconds
        # A machine's key is its first MAC, which only the name ties to the later ones.
        is_needed = is_recent.any().over("nic") | (
            is_recent.any().over("machine") & (pl.col("nic") == pl.col("owner"))
        )
        named = self._local_endpoints().filter(is_needed).drop_nulls(["nic", "name"])
        spared = named.sort("end", "endpoint").unique("nic", keep="last")["endpoint"]
        self._census.forget_before(microseconds, spared)
        self._found = None

    def _count_waiting(self) -> None:
        if self._waiting:
            self._census.add(pl.concat(self._waiting))
        self._waiting = []

    def _local_endpoints(self) -> pl.DataFrame:
        if self._found is None:
            self._count_waiting()
            self._found = _found_in(self._census)
            if self._given:
                self._found = self._found.filter(pl.col("is_given").any().over("machine"))
        return self._found


def clients_of(flows: pl.DataFrame) -> tuple[pl.DataFrame, Network]:
    """Return the row of `Network.owners` for each flow's client, and the network."""
    endpoints = endpoints_of(flows)
    network = Network()
    network.add(endpoints)
    clients = endpoints.select(endpoint="client")
    return clients.join(network.owners(), "endpoint", "left", maintain_order="left"), network


def _found_in(census: Census) -> pl.DataFrame:
    """Return the local endpoints, each with its `machine`."""
    endpoints = _placed(census.endpoints.whole())
    is_public_here = pl.col("network").is_in(census.links.local_networks(endpoints).implode())
    is_local = pl.col("is_given") | pl.col("is_private") | is_public_here
    names = _commonest(census.names.whole(), endpoints, "endpoint")
    names = names.select("endpoint", name=pl.col("text").list.first())
    endpoints = endpoints.join(names, "endpoint", "left").with_columns(is_local=is_local)
    local = with_nics(endpoints, census.samples)
    is_copy = pl.col("endpoint").is_in(census.samples.copies(local).implode())
    local = with_owners(local.with_columns(is_copy=is_copy))
    return local.with_columns(machine=_keys_of(local["owner"]))


def _placed(endpoints: pl.DataFrame) -> pl.DataFrame:
    """Leave out groups, and add the `site`: the segment, if the address is unique only there."""
    has_opened = pl.col("flows") > pl.col("served")
    has_sent = has_opened | (pl.col("answered") > 0)
    # Without its MAC, a subnet's broadcast address shows by never sending.
    is_broadcast = pl.col("address").str.ends_with(".255") & ~has_sent
    endpoints = endpoints.filter(~pl.col("is_group"), ~is_broadcast).with_columns(
        pl.col("vlan").replace(0, None),  # a tag that only gives a priority
        has_opened=has_opened,
        has_sent=has_sent,
        is_link_only=pl.col("is_link_local") | pl.col("is_unspecified"),
    )
    # Mirror ports often tag one direction only.
    tags = pl.col(SEGMENT)
    lowest, highest = (bound.over("address", "mac") for bound in (tags.min(), tags.max()))
    endpoints = endpoints.with_columns(
        pl.when(lowest == highest).then(lowest).otherwise(tags),
        has_ipv6_on_link=~pl.col("is_ipv4") & (~pl.col("is_ipv4") & "is_on_link").any().over("mac"),
    )
    segment = _segment_text()
    return endpoints.with_columns(
        segment=segment, site=pl.when("is_private").then(segment).otherwise(pl.lit(""))
    )


def _segment_text() -> pl.Expr:
    parts = (pl.format(" tunnel {}", "tunnel_id"), pl.format(" vlan {}", "vlan"))
    return pl.concat_str(parts, ignore_nulls=True)


def _machines_of(local: pl.DataFrame) -> pl.DataFrame:
    """Return a row a machine. It goes by its busiest address: IPv4 before IPv6 and link-local."""
    busyness = pl.sum("flows").over("machine", "address")
    ranked = local.sort(
        *("is_link_only", ~pl.col("is_ipv4"), -busyness, "address"),
        *(~pl.col("is_own"), -pl.col("flows"), "segment"),
    )
    machines = ranked.group_by("machine").agg(
        pl.col(SEGMENT).first(),
        pl.min("start"),
        pl.max("end"),
        pl.sum("flows"),
        addresses=pl.col("address").filter(~pl.col("is_unspecified")).unique(maintain_order=True),
        served_share=pl.sum("served") / pl.sum("flows"),
    )
    latest = local.filter("is_own").sort("end", "mac").group_by("machine").agg(pl.last("mac"))
    address = pl.coalesce(pl.col("addresses").list.first(), "mac")
    return machines.join(latest, "machine", "left").with_columns(address=address)


def _unique_host() -> pl.Expr:
    """A lease may pass from one machine to another, and two segments may have the same address."""
    address = pl.col("address")
    in_segment = pl.concat_str(address, _segment_text())
    by_mac = pl.when(pl.col("mac").is_unique()).then("mac")
    return pl.coalesce(
        pl.when(address.is_unique()).then(address),
        by_mac,
        pl.when(in_segment.is_unique()).then(in_segment),
        pl.concat_str("mac", _segment_text()),
        in_segment,
    )


def _commonest(texts: pl.DataFrame, local: pl.DataFrame, key: str) -> pl.DataFrame:
    """Return the list of the texts of each `key`, the most used first."""
    counts = texts.join(local.select({"endpoint", key}), on="endpoint")
    counts = counts.group_by(key, "text").agg(pl.sum("flows"))
    return counts.sort(-pl.col("flows"), "text").group_by(key).agg("text")


def _keys_of(texts: pl.Series) -> pl.Series:
    """Polars' own hashes change with its version."""
    digests = b"".join(hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return pl.Series(np.frombuffer(digests, "<u8"))
