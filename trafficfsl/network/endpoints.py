"""What a flow tells of its two endpoints. An endpoint is an address, behind a MAC, in a segment.

A segment is a VLAN or a tunnel's network, in which private addresses may be used anew.
"""

import polars as pl

from trafficfsl.domains import HOST_NAME_COLUMNS
from trafficfsl.table.expressions import MICROSECONDS, column_or_null, seconds_of, start_of

ENDS = ("client", "server")
TEXTS = ("client_ip", "server_ip", "client_mac", "server_mac", "client_name")
SEGMENT = ("vlan", "tunnel_id")
ASKED_NAMES = (*HOST_NAME_COLUMNS, "dns_query")
# With the server and the time, these are what neither a router nor a NAT changes.
UNCHANGED = ("server_port", "protocol", "payload_bytes_up", "payload_bytes_down")
MOMENT = 1 << 20  # microseconds; timers fire at whole seconds, which would part two copies
COLUMNS = (
    *(*TEXTS, *SEGMENT, *ASKED_NAMES, *UNCHANGED),
    *("capture", "start_time", "duration", "packets_down"),
)


def endpoints_of(frame: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each flow, with a key for its `client` and its `server`, and its times."""

    def text(name: str) -> pl.Expr:
        return column_or_null(frame, name, pl.String)

    def number(name: str) -> pl.Expr:
        return column_or_null(frame, name, pl.Int64)

    ends = frame.with_columns(
        *map(text, (*TEXTS, "capture")),
        *map(number, (*SEGMENT, *UNCHANGED)),
        start=start_of(frame),
        end=start_of(frame) + (seconds_of(frame) * MICROSECONDS).round().cast(pl.Int64),
        is_answered=(number("packets_down") > 0).fill_null(True),
        asked_name=pl.coalesce(map(text, ASKED_NAMES)),
    )
    digest = _hashed(pl.col("start") // MOMENT, *map(pl.col, ("server_ip", *UNCHANGED)))
    return ends.select(
        *(*TEXTS, *SEGMENT, "start", "end", "is_answered", "asked_name"),
        **{end: _hashed(*map(pl.col, (f"{end}_ip", f"{end}_mac", *SEGMENT))) for end in ENDS},
        digest=pl.when(pl.col("payload_bytes_up").is_not_null()).then(digest),
        capture=pl.col("capture").hash(),
    )


def _hashed(first: pl.Expr, *others: pl.Expr) -> pl.Expr:
    key = first.hash()
    for seed, values in enumerate(others, 1):
        key ^= values.hash(seed)
    return key
