"""Counts what flows tell of each endpoint, in totals that do not depend on the flows' order."""

import polars as pl

from trafficfsl.domains import registered_domains
from trafficfsl.network.addresses import BROADCAST_MAC, KINDS, Subnet, described, is_group_mac
from trafficfsl.network.endpoints import ENDS, SEGMENT
from trafficfsl.network.sides import Links
from trafficfsl.table.totals import MOST_PIECES, Totals

NO_MAC = "00:00:00:00:00:00"  # as on loopback
MOST_NAMES_WAITING = 1_000_000
FACTS = ("network", "provider", "is_given", *KINDS)  # of an address

SAMPLE_SIZE = 16
LEAST_COPIES = 2
LONGEST_PASSAGE = 10_000  # microseconds
SHORTEST_PAUSE = 60_000_000
PAUSE_SHARE = 1 / 3  # of a client's span; the sample of a steady one seldom has such a gap


class Census:
    def __init__(self, local: tuple[Subnet, ...]) -> None:
        self._local = local
        self.endpoints = Totals(
            ["endpoint"],
            pl.col("address", *SEGMENT, *FACTS).first(),
            pl.col("flows", "served", "answered", "inward").sum(),
            pl.col("mac", "start", "first_capture").min(),
            pl.col("end", "is_on_link", "last_capture").max(),
        )
        self.links = Links()
        self.samples = Samples()
        self.names = Totals(["endpoint", "text"], pl.sum("flows"), pl.max("end"))
        self._domains = Totals(["endpoint", "text"], pl.sum("flows"), pl.max("end"))
        self._asked: list[pl.DataFrame] = []  # finding their domains is slow, and seldom needed

    def add(self, ends: pl.DataFrame) -> None:
        ends = ends.drop_nulls("client_ip")
        pairs = self._pairs_of(ends)
        served = pairs.drop_nulls("server_ip").filter(pl.col("client") != pl.col("server"))
        self.endpoints.add(pl.concat([_side_of(pairs, "client"), _side_of(served, "server")]))
        self.links.add(pairs)
        self.samples.add(ends)
        self.names.add(_texts_of(ends, "client_name"))
        self._asked.append(_texts_of(ends, "asked_name"))
        if sum(map(len, self._asked)) > MOST_NAMES_WAITING or len(self._asked) > MOST_PIECES:
            self.domains()

    def domains(self) -> Totals:
        if self._asked:
            asked = pl.concat(self._asked).with_columns(pl.col("text").str.split(","))
            asked = asked.explode("text")
            asked = asked.with_columns(text=registered_domains(asked["text"]))
            self._domains.add(asked.drop_nulls("text"))
        self._asked = []
        return self._domains

    def forget_before(self, time: int, spared: pl.Series) -> None:
        is_recent = (pl.col("end") >= time).fill_null(True)
        is_spared = pl.col("endpoint").is_in(spared.implode())
        self.endpoints.keep(is_recent | is_spared)
        is_known = pl.col("endpoint").is_in(self.endpoints.whole()["endpoint"].implode())
        self.links.totals.keep(is_recent)
        self.domains().keep(is_recent)
        self.samples.totals.keep(is_known)
        is_latest = pl.col("end") == pl.max("end").over("endpoint")
        self.names.keep(is_known & (is_recent | is_latest))

    def _pairs_of(self, ends: pl.DataFrame) -> pl.DataFrame:
        """Return a row for each client and server that talk, with the `FACTS` of both."""
        pairs = ends.group_by(ENDS).agg(
            pl.col("client_ip", "server_ip", "client_mac", "server_mac", *SEGMENT).first(),
            pl.min("start"),
            pl.max("end"),
            flows=pl.len().cast(pl.Int64),
            answered=pl.col("is_answered").sum().cast(pl.Int64),
            first_capture=pl.min("capture"),
            last_capture=pl.max("capture"),
        )
        # Where only clients are known, each talks to itself, which makes it local.
        addresses = pl.concat(
            [pairs["client_ip"], pairs["server_ip"].fill_null(pairs["client_ip"])]
        )
        distinct = addresses.unique()
        facts = described(distinct, self._local)[addresses.cast(pl.Enum(distinct)).to_physical()]
        for end, own in zip(ENDS, (facts.head(len(pairs)), facts.tail(len(pairs)))):
            pairs = pairs.hstack(own.select(pl.all().name.prefix(f"{end}_")))

        macs = pl.col("client_mac", "server_mac")
        # One MAC at both ends is a tool's filler, or zeros that were hashed.
        is_filler = pl.col("client_mac").eq_missing(pl.col("server_mac"))
        pairs = pairs.with_columns(
            pl.when(~is_filler, macs != NO_MAC).then(macs.str.to_lowercase())
        )
        return pairs.with_columns(
            server_is_group=pl.col("server_is_group") | is_group_mac("server_mac"),
            is_on_link=pl.col("server_is_link_group")
            | pl.col("server_mac").eq_missing(BROADCAST_MAC)
            | (pl.col("client_network") == pl.col("server_network")),
            outward=pl.col("answered")
            * (pl.col("client_is_private") & ~pl.col("server_is_private")),
        )


def _side_of(pairs: pl.DataFrame, end: str) -> pl.DataFrame:
    is_server = end == "server"
    return pairs.select(
        *(*SEGMENT, "start", "end", "flows", "answered", "first_capture", "last_capture"),
        **{fact: f"{end}_{fact}" for fact in ("mac", *FACTS)},
        endpoint=end,
        address=f"{end}_ip",
        served=pl.col("flows") * is_server,
        inward=pl.col("outward") * (-1 if is_server else 1),
        is_on_link="is_on_link",
    )


def _texts_of(ends: pl.DataFrame, column: str) -> pl.DataFrame:
    texts = ends.select("end", endpoint="client", text=column).drop_nulls("text")
    return texts.group_by("endpoint", "text").agg(pl.max("end"), flows=pl.len().cast(pl.Int64))


class Samples:
    """A few flows of each client, which show when it paused, and whether it repeats other clients.

    A client keeps the flows with the least digests, as in MinHash. So if its flows were captured a
    second time, past a NAT or a router, the ones that it keeps are kept by the other clients too.
    """

    def __init__(self) -> None:
        self.totals = Totals(
            ["endpoint", "bucket"],
            pl.min("digest"),
            pl.col("start", "end", "server").min_by("digest"),
        )

    def add(self, ends: pl.DataFrame) -> None:
        flows = ends.select("digest", "start", "end", "server", endpoint="client").drop_nulls()
        self.totals.add(flows.with_columns(bucket=pl.col("digest") % SAMPLE_SIZE))

    def pauses(self, endpoints: pl.Series) -> pl.DataFrame:
        """Return when each of these `left` and came `back`, if it was away for long."""
        samples = self.totals.whole().filter(pl.col("endpoint").is_in(endpoints.implode()))
        gaps = samples.sort("start", "digest").select(
            "endpoint",
            left=pl.col("end").cum_max().shift().over("endpoint"),
            back="start",
            span=(pl.max("end") - pl.min("start")).over("endpoint"),
        )
        pause = pl.col("back") - pl.col("left")
        long = gaps.filter(pause >= SHORTEST_PAUSE, pause >= PAUSE_SHARE * pl.col("span"))
        return long.sort(pause, "left").unique("endpoint", keep="last").drop("span")

    def copies(self, local: pl.DataFrame) -> pl.Series:
        """Return the endpoints of `local` whose flows mostly repeat those of others."""
        facts = local.select("endpoint", "address", "network", "nic", "is_private", "is_carriers")
        samples = self.totals.whole().join(facts, on="endpoint")
        sizes = samples["endpoint"].value_counts(name="size")
        # More than two alike are machines that keep the same hours.
        twice = samples.filter(pl.len().over("digest") == 2)
        pairs = twice.join(twice, on="digest", suffix="_inner").filter(
            pl.col("endpoint") != pl.col("endpoint_inner")
        )
        delay = pl.col("start") - pl.col("start_inner")
        has_moved = (delay != 0) | (pl.col("server") != pl.col("server_inner"))
        pairs = pairs.filter(has_moved, delay.abs() < LONGEST_PASSAGE)

        is_routed = (
            (pl.col("address") == pl.col("address_inner"))
            & pl.col("nic").is_null()
            & pl.col("nic_inner").is_not_null()
        )
        # A NAT's address is the more public one, else the one with more behind it, else the later.
        is_outer = pl.coalesce(
            _exceeds(pl.col("is_private_inner"), pl.col("is_private")),
            _exceeds(pl.col("is_carriers"), pl.col("is_carriers_inner")),
            _exceeds(
                pl.col("endpoint_inner").n_unique().over("endpoint"),
                pl.col("endpoint").n_unique().over("endpoint_inner"),
            ),
            delay > 0,
        )
        is_translated = pl.col("is_private_inner") & (pl.col("network") != pl.col("network_inner"))
        copied = pairs.filter(is_routed | (is_translated & is_outer))
        counts = copied["endpoint"].value_counts().join(sizes, on="endpoint")
        count = pl.col("count")
        return counts.filter(count >= LEAST_COPIES, count > pl.col("size") / 2)["endpoint"]


def _exceeds(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    return pl.when(one != other).then(one > other)
