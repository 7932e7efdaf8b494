"""Counts what flows tell of each endpoint, in totals that do not depend on the flows' order."""

import polars as pl

from trafficfsl.domains import registered_domains
from trafficfsl.network.addresses import BROADCAST_MAC, KINDS, Subnet, described, is_group_mac
from trafficfsl.network.endpoints import ENDS, SEGMENT
from trafficfsl.network.samples import Samples
from trafficfsl.network.sides import Links
from trafficfsl.table.totals import MOST_PIECES, Totals

NO_MAC = "00:00:00:00:00:00"  # as on loopback
MOST_NAMES_WAITING = 1_000_000
FACTS = ("network", "provider", "is_given", *KINDS)  # of an address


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
