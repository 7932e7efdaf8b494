"""From checked packet series to rows of the flow table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.features.frames import aligned_values, series_of
from trafficfsl.features.series import Series, series_views
from trafficfsl.table import columns
from trafficfsl.table.schema import SCHEMA, VIEW_COLUMNS
from trafficfsl.table.settings import Settings

BATCH_ROWS = 32_768


class Imported(NamedTuple):
    frames: Iterator[pl.DataFrame]  # `sizes`, `directions`, and whatever else the source has
    packets: int  # the longest series that the source can hold
    unknown: tuple[str, ...]


def to_batch(flows: pl.DataFrame, settings: Settings) -> pa.RecordBatch:
    whole, count = series_of(flows), len(flows)
    directions = aligned_values(flows, "directions", pl.Int8)
    row = np.repeat(np.arange(count), np.diff(whole.offsets))
    time = np.cumsum(whole.gaps, dtype=np.float64)

    kept = np.flatnonzero((whole.sizes != 0) | (settings.series == "all"))
    position = np.arange(len(kept)) - np.searchsorted(row[kept], np.arange(count))[row[kept]]
    kept, position = kept[position < settings.packets], position[position < settings.packets]
    offsets = np.searchsorted(row[kept], np.arange(count + 1))
    # The gaps of dropped packets go to the next one that is kept.
    gaps = whole.gaps[kept] + np.r_[0, time[kept[1:] - 1] - time[kept[:-1]]][: len(kept)]
    series = Series(offsets, whole.sizes[kept], np.where(position, gaps, 0).astype(np.float32))

    lists = {"sizes": np.abs(series.sizes), "directions": directions[kept]}
    if "times" not in settings.unknown:
        lists["gaps"] = series.gaps
    if "tcp_windows" not in settings.unknown:
        lists["tcp_windows"] = aligned_values(flows, "tcp_windows", pl.Int32)[kept]
    made = {n: columns.lists(n, offsets.astype(np.int32), values) for n, values in lists.items()}
    protocols = flows.get_column("protocol", default=pl.zeros(count, pl.Int32, eager=True))
    views = series_views(series, protocols.fill_null(0).to_numpy(), settings.unknown)
    made |= {name: columns.view(name, values) for name, values in zip(VIEW_COLUMNS, views)}
    made["settings"] = columns.repeated_settings(settings, count)

    totals = {}
    for way, chosen in (("up", directions > 0), ("down", directions < 0)):
        totals[f"packets_{way}"] = np.bincount(row[chosen], minlength=count)
        totals[f"payload_bytes_{way}"] = np.bincount(row, np.abs(whole.sizes) * chosen, count)
    if "times" not in settings.unknown:
        follows = np.diff(row, prepend=-1) == 0
        totals["duration"] = np.bincount(row, whole.gaps * follows, count)
    given = flows.to_arrow()
    for field in SCHEMA:
        if field.name in made:
            continue
        if field.name in flows.columns and not pa.types.is_list(field.type):
            made[field.name] = given[field.name].combine_chunks().cast(field.type)
        elif field.name in totals:
            made[field.name] = columns.numbers(totals[field.name]).cast(field.type)
        else:
            made[field.name] = pa.nulls(count, field.type)
    others = [field for field in given.schema if field.name not in SCHEMA.names]
    made |= {field.name: given[field.name].combine_chunks() for field in others}
    schema = pa.schema([*SCHEMA, *others])
    return pa.RecordBatch.from_arrays([made[name] for name in schema.names], schema=schema)
