"""The inventory: a row for each local machine, with the class that its traffic matches."""

import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.naming import Naming
from trafficfsl.models.verdicts.profiles import Profiles, sparse
from trafficfsl.network import ENDS, Network
from trafficfsl.table.spool import Spool, in_blocks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Measured on machines that were never enrolled: about 2% reach a likeness of 0.38, and the share
# falls exponentially.
CHANCE_DECAY = 10.3
SERVING_BONUS = 1.5
TIE_BREAKER = 0.02  # of a class's coverage
NOBODY = -1
FLOWS_AT_ONCE = 131_072
LEAST_UPDATE_SECONDS = 0.5
UPDATE_TIME_SHARE = 0.25  # of the time, at most, goes into a live inventory's verdicts


class Inventory:
    """Takes `endpoints_of` frames that have each flow's `steps`, `nearest` and `support` too."""

    def __init__(self, profiles: Profiles, naming: Naming, local: str | Sequence[str] = ()) -> None:
        self._profiles = profiles
        self._naming = naming
        self._network = Network(local)
        self._waiting = Spool()  # until it is known whose flows count
        # A row of counts for each local endpoint and each of its local peers; all others are null.
        self._contacts = pl.DataFrame(schema={"endpoint": pl.UInt64, "peer": pl.UInt64})
        self._counts: csr_array | None = None

    def add(self, flows: pl.DataFrame) -> None:
        self._network.add(flows)
        self._waiting.add(flows.select(*ENDS, "steps", "nearest", "support").drop_nulls("nearest"))

    def rows(self) -> pl.DataFrame:
        """Return the inventory as it stands, with a `machine` that stays the same."""
        endpoints = self._network.owners().filter("is_local")
        hosts = self._network.hosts()
        for flows in in_blocks(self._waiting, FLOWS_AT_ONCE):
            self._count(flows, endpoints["endpoint"])
        self._waiting = Spool()

        numbers = hosts.select("machine").with_row_index("number")
        owners = endpoints.join(numbers, on="machine")
        contacts = self._contacts.select(
            pl.all().replace_strict(
                owners["endpoint"], owners["number"], default=NOBODY, return_dtype=pl.Int64
            )
        ).rename({"endpoint": "host"})
        contacts = contacts.with_row_index("contact").filter(pl.col("host") != NOBODY)
        own = self._without_peers_traffic(contacts, hosts["served_share"].to_numpy())
        matches = self._profiles.matches(self._summed(own, "host", len(hosts)))
        facts = hosts.drop("served_share").columns
        hosts = hosts.hstack(matches).with_columns(
            pl.when(pl.col("likeness") > 0).then(pl.col("nearest", "confidence")),
            chance=(-CHANCE_DECAY * pl.col("likeness")).exp(),
        )
        return hosts.select(*facts, *self._naming.columns)

    def _count(self, flows: pl.DataFrame, local: pl.Series) -> None:
        flows = flows.with_columns(
            pl.when(pl.col(end).is_in(local.implode())).then(end) for end in ENDS
        )
        sides = [
            flows.drop_nulls(end).rename({end: "endpoint", other: "peer"})
            for end, other in (ENDS, ENDS[::-1])
        ]
        flows = pl.concat(sides, how="diagonal")
        keys = self._contacts.columns
        self._contacts = pl.concat([self._contacts, flows.select(keys)]).unique(maintain_order=True)
        numbered = self._contacts.with_row_index("contact")
        contacts = flows.select(keys).join(numbered, keys, nulls_equal=True, maintain_order="left")
        counts = self._profiles.counts_of(flows, contacts["contact"].to_numpy(), len(numbered))
        if self._counts is not None:
            self._counts.resize(counts.shape)
            counts += self._counts
        self._counts = counts

    def _summed(self, contacts: pl.DataFrame, owner: str, owner_count: int) -> "csr_array":
        rows = contacts[owner].to_numpy()
        columns = contacts["contact"].to_numpy()
        shape = (owner_count, len(self._contacts))
        return sparse(rows, columns, np.ones(len(contacts)), shape) @ self._counts

    def _without_peers_traffic(self, contacts: pl.DataFrame, served_share: Array) -> pl.DataFrame:
        """Give what two local machines exchange to the one that it is typical of.

        That is the one whose other traffic has more of the class: the bridge, not the phone. Where
        that says nothing, it is the one with fewer peers, and then the server.
        """
        host_count = len(served_share)
        is_shared = (pl.col("peer") != NOBODY) & (pl.col("peer") != pl.col("host"))
        alone = contacts.filter(~is_shared)
        pairs = contacts.filter(is_shared).select("host", "peer").unique()
        shared = contacts.join(pairs.with_row_index("pair"), on=["host", "peer"])
        if pairs.is_empty():
            return alone
        hosts = pairs["host"].to_numpy()
        peers = pairs["peer"].to_numpy()

        matches = self._profiles.matches(self._summed(shared, "pair", len(pairs)))
        classes = matches["nearest"].to_numpy()
        coverage = self._profiles.class_coverage(self._summed(alone, "host", host_count))
        peer_counts = np.bincount(hosts, minlength=host_count).clip(min=1)
        tie_breakers = TIE_BREAKER * (1 + SERVING_BONUS * served_share) / peer_counts
        own_claims = coverage[hosts, classes] + tie_breakers[hosts]
        is_own = own_claims >= coverage[peers, classes] + tie_breakers[peers]
        return pl.concat([alone, shared.filter(is_own[shared["pair"].to_numpy()]).drop("pair")])


class LiveInventory:
    """Reports a machine when it appears and when its verdict changes, and all at the end."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._told = pl.DataFrame(schema={"machine": pl.UInt64, "prediction": pl.String})
        self._is_stale = False
        self._due = 0.0

    def news(self, flows: pl.DataFrame | None) -> Iterator[pl.DataFrame]:
        if flows is not None:
            self._inventory.add(flows)
            self._is_stale |= len(flows) > 0
        started = time.monotonic()
        if not self._is_stale or started < self._due:
            return
        rows = self._inventory.rows()
        changed = rows.join(self._told, ["machine", "prediction"], "anti", nulls_equal=True)
        is_new = ~pl.col("machine").is_in(self._told["machine"].implode())
        event = pl.when(is_new).then(pl.lit("new")).otherwise(pl.lit("changed"))
        self._told = rows.select(self._told.columns)
        self._is_stale = False
        pause = (time.monotonic() - started) / UPDATE_TIME_SHARE
        self._due = started + max(pause, LEAST_UPDATE_SECONDS)
        yield changed.with_columns(event=event).drop("machine")
