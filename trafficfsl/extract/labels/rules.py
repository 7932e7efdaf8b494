"""Labels flows by the first rule that matches them."""

import collections
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trafficfsl.kernels import Array
from trafficfsl.table import columns

Network = ipaddress.IPv4Network | ipaddress.IPv6Network
WORD = (1 << 64) - 1


@dataclass(frozen=True)
class Rule:
    """A condition that is None always holds."""

    line: int
    label: str
    capture: str | None = None  # a regular expression, as is `server_name`
    server_name: str | None = None
    address: Network | None = None
    port: tuple[int, int] | None = None  # lowest and highest
    protocol: int | None = None
    start: int | None = None  # nanoseconds
    end: int | None = None

    def matching(self, rows: Array, scalars: Array, texts: Mapping[str, pa.Array]) -> Array:
        """Return those of the row numbers `rows` that meet every condition."""
        if self.protocol is not None:
            rows = rows[scalars["protocol"][rows] == self.protocol]
        if self.port is not None:
            (low, high), ports = (
                self.port,
                (scalars[f"{e}_port"][rows] for e in ("client", "server")),
            )
            rows = rows[np.logical_or(*((low <= port) & (port <= high) for port in ports))]
        if self.start is not None:
            rows = rows[scalars["start_time"][rows] >= self.start]
        if self.end is not None:
            rows = rows[scalars["start_time"][rows] < self.end]
        if self.address is not None:
            rows = rows[scalars["version"][rows] == self.address.version]
            rows = rows[_touches(self.address, scalars["addresses"][rows].view(np.uint64))]
        for name, pattern in (("capture", self.capture), ("server_name", self.server_name)):
            if pattern is not None and len(rows):
                hits = pc.match_substring_regex(texts[name].dictionary, pattern)
                matched = pc.indices_nonzero(hits.take(texts[name].indices))
                rows = np.intersect1d(rows, np.from_dlpack(matched).astype(rows.dtype), True)
        return rows


def _touches(network: Network, words: Array) -> Array:
    """Tell which rows have either address, as two words each, inside `network`."""
    prefix, mask = (
        np.array([int(value) >> 64, int(value) & WORD] * 2, np.uint64)
        for value in (network.network_address, network.netmask)
    )
    same = (words & mask) == prefix
    return np.asarray(same[:, 0] & same[:, 1] | same[:, 2] & same[:, 3])


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...]

    def apply(
        self, scalars: Array, made: Mapping[str, pa.Array], matches: collections.Counter[int]
    ) -> pa.Array:
        """Return the label column, and add to the count of each rule's line in `matches`."""
        texts = {name: made[name].dictionary_encode() for name in ("capture", "server_name")}
        chosen, unlabelled = np.zeros(len(scalars), np.int32), np.arange(len(scalars))
        for number, rule in enumerate(self.rules, start=1):
            rows = rule.matching(unlabelled, scalars, texts)
            matches[rule.line] += len(rows)
            if len(rows):
                chosen[rows] = number
                unlabelled = np.flatnonzero(chosen == 0)
        return columns.choices(columns.strings([None, *(r.label for r in self.rules)]), chosen)
