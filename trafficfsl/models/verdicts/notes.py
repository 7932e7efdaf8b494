"""What is kept of each flow for the verdicts that depend on other flows. Times are microseconds."""

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.verdicts.flows import Judgement
from trafficfsl.table.expressions import MICROSECONDS, column_or_null, seconds_of, start_of

BYTE_COLUMNS = ("payload_bytes_up", "payload_bytes_down")
PACKET_COLUMNS = ("packets_up", "packets_down")
NOTED_COLUMNS = ("client_ip", "start_time", "duration", *BYTE_COLUMNS, *PACKET_COLUMNS)
# So that a connection which is only kept alive does not make a day one activity.
BUSY_SECONDS_A_PACKET = 2.0
# The last two settle the order of simultaneous flows, whatever the order of the input.
CLIENT_ORDER = ("client", "start", "chance", "confidence")


def require(frame: pl.DataFrame, name: str, purpose: str) -> None:
    if name not in frame.columns or 0 < frame[name].null_count() == len(frame):
        raise TrafficError(f"These flows have no {name}, which {purpose} needs.")


def payload_bytes_of(frame: pl.DataFrame) -> pl.Expr:
    up, down = (column_or_null(frame, name, pl.Int64) for name in BYTE_COLUMNS)
    return (up + down).fill_null(pl.col("sizes").list.sum())


def notes_on(frame: pl.DataFrame, present: Array, judgement: Judgement) -> pl.DataFrame:
    """Return a note on each judged flow. `row` is its place in the frame."""
    up, down = (column_or_null(frame, name, pl.Int64) for name in PACKET_COLUMNS)
    busy_seconds = pl.min_horizontal(seconds_of(frame), (up + down) * BUSY_SECONDS_A_PACKET)
    client_ip = column_or_null(frame, "client_ip", pl.String)
    facts = frame.select(
        row=pl.int_range(pl.len()),
        client_ip=client_ip,
        client=client_ip.hash(),
        start=start_of(frame),
        end=start_of(frame) + (busy_seconds * MICROSECONDS).round().cast(pl.Int64),
        payload_bytes=payload_bytes_of(frame),
    )
    return facts.filter(present).with_columns(
        nearest=judgement.nearest.astype(np.int32),
        chance=judgement.chance.astype(np.float64),
        # A model of one class has no confidence, and a sort key may not be NaN.
        confidence=np.nan_to_num(judgement.confidence, nan=1.0).astype(np.float64),
        closest=judgement.closest.astype(np.int64),
    )
