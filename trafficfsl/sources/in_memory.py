"""Flows that a user hands over in a Polars or pandas frame, or an Arrow table."""

from typing import Any

import polars as pl

from trafficfsl.table.migration import migrated
from trafficfsl.table.reading import check_is_flow_table
from trafficfsl.table.series_rules import check_series


def as_frame(flows: Any) -> pl.DataFrame:
    if isinstance(flows, pl.LazyFrame):
        flows = flows.collect()
    frame = flows if isinstance(flows, pl.DataFrame) else pl.DataFrame(flows)
    check_is_flow_table(frame.columns, "The frame")
    # A user who edits the series need not keep up windows, which few models read.
    check_series(frame.drop("tcp_windows", strict=False), "The frame")
    return migrated(frame)
