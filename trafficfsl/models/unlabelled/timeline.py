"""Puts flows in order of client and time, and samples them without losing their context."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl import network
from trafficfsl.kernels import Array
from trafficfsl.models.data.names import hashed_texts
from trafficfsl.models.data.reader import has_payload

CONTEXT_COLUMNS = network.COLUMNS
STRETCH_SECONDS = 600  # a sample takes all of an address's flows in such a stretch, or none
CLIENT_SHIFT = 33  # bits, which the seconds of any date fit in
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads numbers evenly


class Timeline(NamedTuple):
    """Flows in order of client and time. One with no time is the only flow of its client."""

    clients: Array
    seconds: Array

    def take(self, rows: Array | slice) -> "Timeline":
        return Timeline(self.clients[rows], self.seconds[rows])

    @property
    def moments(self) -> Array:
        """Whole seconds on one clock, on which different clients are far apart."""
        return np.asarray((self.clients << CLIENT_SHIFT) + self.seconds.astype(np.int64))


def timeline_of(frame: pl.DataFrame) -> tuple[Array, Timeline]:
    """Return the rows that have a payload, in order of client and time, and their timeline."""
    seconds = _seconds(frame)
    owners, _ = network.clients_of(frame)
    # Flows whose client is not known count as one client's.
    order = pl.struct(pl.col("host").fill_null(""), "machine").rank("dense").cast(pl.Int64)
    clients = owners.select(order).to_series().to_numpy(writable=True)
    has_no_time = np.isnan(seconds)
    clients[has_no_time] = len(frame) + 1 + np.flatnonzero(has_no_time)
    whole = Timeline(clients, np.nan_to_num(seconds))
    rows = np.lexsort((whole.seconds, whole.clients))
    rows = rows[has_payload(frame)[rows]]
    return rows, whole.take(rows)


def sampled_rows(frame: pl.DataFrame, most: int) -> Array:
    """Choose whole stretches by their hash, so a sample of samples is that of all their flows."""
    rows = np.flatnonzero(has_payload(frame))
    if len(rows) <= most:
        return rows
    seconds = _seconds(frame)
    stretches = np.nan_to_num(seconds // STRETCH_SECONDS).astype(np.int64).view(np.uint64)
    if (has_no_time := np.isnan(seconds)).any():
        stretches[has_no_time] = frame["sizes"].hash().to_numpy()[has_no_time]
    clients = hashed_texts(_addresses(frame)).astype(np.uint64)
    hashes = (clients * GOLDEN_RATIO + stretches) * GOLDEN_RATIO
    order = np.lexsort((seconds[rows], hashes[rows]))
    return np.sort(rows[order[:most]])


class StreamSample:
    """Keeps `sampled_rows` of all the frames that it is given, in bounded memory."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._frames: list[pl.DataFrame] = []
        self._held = 0

    def add(self, frame: pl.DataFrame) -> None:
        self._frames.append(frame)
        self._held += len(frame)
        if self._held > 2 * self._most:
            self._frames = [self.frame()]
            self._held = len(self._frames[0])

    def frame(self) -> pl.DataFrame:
        joined = pl.concat(self._frames, how="diagonal_relaxed")
        return joined[sampled_rows(joined, self._most)]


def _addresses(frame: pl.DataFrame) -> pl.Series:
    if "client_ip" not in frame.columns:
        return pl.repeat("", len(frame), eager=True)
    return frame["client_ip"].cast(pl.String).fill_null("")


def _seconds(frame: pl.DataFrame) -> Array:
    """Return the start times, with NaN where there is none."""
    if not isinstance(frame.schema.get("start_time"), pl.Datetime):
        return np.full(len(frame), np.nan)
    return np.asarray(frame["start_time"].dt.epoch("us").cast(pl.Float64).to_numpy() / 1e6)
