"""Mixed traffic: flows of the made-up applications, placed at addresses and times."""

import datetime

import polars as pl

MIDNIGHT = datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)
ROUTER_MAC = "02:00:00:00:00:01"


def at(seconds):
    return MIDNIGHT + datetime.timedelta(seconds=seconds)


def placed(flows, client="10.0.0.5", start=0, pace=1, **columns):
    """Let the flows start `pace` seconds apart, and give them any other columns."""
    fixed = {"client_ip": client, "server_ip": "198.51.100.7", "capture": "mixed"} | columns
    return flows.with_columns(
        *(pl.lit(value).alias(name) for name, value in fixed.items()),
        start_time=pl.Series([at(start + pace * number) for number in range(len(flows))]),
    )


def joined(*parts):
    return pl.concat(parts, how="diagonal_relaxed")
