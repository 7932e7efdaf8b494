"""Named against unknown traffic over time, and who sends the unknown. Both in bounded memory."""

import polars as pl

from trafficfsl.domains import HOST_NAME_COLUMNS
from trafficfsl.models.groups.notes import payload_bytes_of
from trafficfsl.table.expressions import MICROSECONDS, column_or_null, start_of
from trafficfsl.table.totals import Totals

MOST_SLOTS = 240
TALKER = ("client_ip", "server_ip", "protocol", "server_port")
TALKERS_KEPT = 100_000  # past twice as many, the smallest are forgotten


def traffic_of(frame: pl.DataFrame, is_named: pl.Series) -> pl.DataFrame:
    return frame.with_columns(is_named=is_named).select(
        "is_named",
        column_or_null(frame, "client_ip", pl.String),
        column_or_null(frame, "server_ip", pl.String),
        column_or_null(frame, "protocol", pl.Int32),
        column_or_null(frame, "server_port", pl.Int32),
        name=pl.coalesce(column_or_null(frame, name, pl.String) for name in HOST_NAME_COLUMNS),
        start=start_of(frame),
        flows=pl.lit(1, pl.Int64),
        payload_bytes=payload_bytes_of(frame),
    )


class Traffic:
    def __init__(self) -> None:
        self.slot_length = MICROSECONDS  # doubles as the capture grows
        self.slots = pl.DataFrame()  # start, is_named, flows, payload_bytes
        self._talkers = _talker_totals()
        self._rows_since_trimming = 0

    def add(self, traffic: pl.DataFrame) -> None:
        amounts = traffic.select("start", "is_named", "flows", "payload_bytes")
        slots = pl.concat([self.slots, amounts], how="diagonal")
        span = slots.select(pl.col("start").max() - pl.col("start").min()).item() or 0
        while span > MOST_SLOTS * self.slot_length:
            self.slot_length *= 2
        start = pl.col("start") // self.slot_length * self.slot_length
        self.slots = slots.group_by(start, "is_named").sum()

        self._talkers.add(traffic.filter(~pl.col("is_named")))
        self._rows_since_trimming += len(traffic)
        if self._rows_since_trimming > TALKERS_KEPT:
            largest = self.unknown_talkers(TALKERS_KEPT)
            self._talkers = _talker_totals()
            self._talkers.add(largest)
            self._rows_since_trimming = 0

    def unknown_talkers(self, count: int) -> pl.DataFrame:
        order = ("payload_bytes", "flows", *TALKER)
        return self._talkers.whole().top_k(count, by=order).sort(order, descending=True)


def _talker_totals() -> Totals:
    return Totals(TALKER, pl.col("name").min(), pl.col("flows", "payload_bytes").sum())
