"""Tells the site from the rest of the world, where both have public addresses."""

import polars as pl

from trafficfsl.network.endpoints import ENDS
from trafficfsl.table.totals import Totals

DECISIVE_REACH = 3  # times the other end's
SOLE_SERVER_SHARE = 0.75  # of all links


class Links:
    """The pairs of public networks that talk to each other, and the MACs that they lie behind."""

    def __init__(self) -> None:
        keys = [f"{end}_{fact}" for end in ENDS for fact in ("network", "provider", "mac")]
        self.totals = Totals(
            [*keys, "client_is_ipv4"], pl.min("first_server"), pl.max("last_server", "end")
        )

    def add(self, pairs: pl.DataFrame) -> None:
        is_public = ~pl.any_horizontal(f"{end}_is_private" for end in ENDS)
        routed = pairs.filter(is_public, ~pl.col("is_on_link"), ~pl.col("server_is_group"))
        self.totals.add(routed.with_columns(first_server="server", last_server="server"))

    def local_networks(self, endpoints: pl.DataFrame) -> pl.Series:
        """Return the networks that talk on the link, or are the inner end of most of their links.

        Of the signs below, the first that tells the two ends of a link apart decides.
        """
        on_link = endpoints.filter("is_on_link")["network"].unique()
        links = self.totals.whole()
        if links.is_empty():
            return on_link
        signs = (
            _lead({end: pl.col(f"{end}_network").is_in(on_link.implode()) for end in ENDS}),
            _lead(_reach(links), DECISIVE_REACH),
            _lead(_private_side(endpoints)),
            pl.when(_is_sole_server()).then(False),
            _lead(_opening(links)),
        )
        leads = links.select(pl.coalesce(*signs, False)).to_series()
        votes = pl.DataFrame({"network": _both(links, "network"), "leads": leads.append(~leads)})
        leading = votes.group_by("network").mean().filter(pl.col("leads") > 0.5)
        return pl.concat([on_link, leading["network"]])


def _lead(amounts: dict[str, pl.Expr], factor: int = 1) -> pl.Expr:
    """Say whether the client has more than `factor` times the server's, or null if neither has."""
    client, server = (amounts[end].cast(pl.Int64) for end in ENDS)
    return pl.when(client > factor * server).then(True).when(server > factor * client).then(False)


def _party(end: str) -> pl.Expr:
    """A MAC stands for all that lies behind it."""
    return pl.coalesce(f"{end}_mac", f"{end}_network")


def _reach(links: pl.DataFrame) -> dict[str, pl.Expr]:
    """The site talks to many providers, and each of them to one."""
    peers = pl.concat(
        links.select(party=_party(end), peer=f"{other}_provider")
        for end, other in (ENDS, ENDS[::-1])
    )
    counts = peers.unique().group_by("party").len()
    return {end: _looked_up(_party(end), counts) for end in ENDS}


def _is_sole_server() -> pl.Expr:
    """A capture that is all about one address was taken there, wherever its visitors come from."""
    server = (_party("server"), "client_is_ipv4")
    is_one_address = (pl.min("first_server") == pl.max("last_server")).over(server)
    links = pl.len().over("client_mac", "client_is_ipv4")
    is_sole = pl.len().over("client_mac", *server) >= SOLE_SERVER_SHARE * links
    visitors = pl.len().over("client_mac", _party("server"))
    return is_one_address & is_sole & (visitors > DECISIVE_REACH)


def _private_side(endpoints: pl.DataFrame) -> dict[str, pl.Expr]:
    """Private addresses get their answers from public ones, which shows each MAC's side."""
    sides = endpoints.drop_nulls("mac").group_by("mac").agg(pl.sum("inward").sign())
    return {end: _looked_up(pl.col(f"{end}_mac"), sides) for end in ENDS}


def _opening(links: pl.DataFrame) -> dict[str, pl.Expr]:
    """A site opens more connections than it accepts."""
    opened = pl.concat([pl.repeat(sign, len(links), eager=True) for sign in (1, -1)])
    networks = pl.DataFrame({"network": _both(links, "network"), "opened": opened})
    balances = networks.group_by("network").sum()
    return {end: _looked_up(pl.col(f"{end}_network"), balances) for end in ENDS}


def _both(links: pl.DataFrame, fact: str) -> pl.Series:
    return pl.concat([links[f"{end}_{fact}"] for end in ENDS])


def _looked_up(keys: pl.Expr, amounts: pl.DataFrame) -> pl.Expr:
    return keys.replace_strict(*amounts.iter_columns(), default=0, return_dtype=pl.Int64)
