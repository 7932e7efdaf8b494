"""Reads flow tables: single files and folders of parts, here or in an object store.

Flows of an older format are brought up to today's where they are read.
"""

import collections
import json
from collections.abc import Collection, Container, Iterable, Iterator
from typing import Any, cast

import polars as pl
import pyarrow as pa

from trafficfsl.errors import TrafficError
from trafficfsl.forking import check_not_forked
from trafficfsl.storage import PARQUET, Location, kind_of, locate
from trafficfsl.table.columns import no_rows
from trafficfsl.table.filtering import Condition, columns_in, matching
from trafficfsl.table.parquet import batches_in, open_parquet, stored_metadata
from trafficfsl.table.schema import ADDED_IN_FORMAT, FRAME_COUNTS_KEY, SCHEMA
from trafficfsl.table.series_rules import check_series
from trafficfsl.table.settings import FORMAT_VERSION, Settings, format_version_of

ESSENTIAL_COLUMNS = ("settings", "sizes", "directions")


def table_files(place: Any) -> list[Location]:
    """Return the Parquet files that make up the table at `place`; none if it is no table."""
    if place == "-":
        return []
    location = locate(place)
    if location.is_folder():
        visible = [name for name in location.names() if not name.startswith((".", "_"))]
        parts = [name for name in visible if name.endswith(".parquet")]
        # A table that was saved among captures does not make their folder a table.
        is_table = any(map(_is_part, parts)) or parts == visible
        return [location.child(name) for name in parts] if is_table else []
    is_named_so = location.path.lower().endswith(".parquet") and location.exists()
    kind = kind_of(location)
    return [location] if kind == PARQUET or (kind is None and is_named_so) else []


def _is_part(name: str) -> bool:
    return name.startswith("part-") and name.endswith(".parquet")


def frames_of(
    files: Iterable[Location], columns: Container[str] | None = None, where: Condition | None = None
) -> Iterator[pl.DataFrame]:
    """Yield the rows a batch at a time, with those of `columns` that there are."""
    for location in files:
        with open_parquet(location) as file:
            names = file.schema_arrow.names
            check_is_flow_table(names, str(location))
            needed = {"settings", *columns_in(where, names)}
            read = [name for name in names if columns is None or name in columns or name in needed]
            empty = [no_rows(file.schema_arrow).select(read)]
            rows_read = 0
            for batch in batches_in(file, read) if file.metadata.num_rows else empty:
                frame = migrated(to_frame(batch))
                check_series(frame, str(location), rows_read)
                rows_read += len(frame)
                kept = [name for name in frame.columns if columns is None or name in columns]
                yield matching(frame, where, [*{*names, *frame.columns}]).select(kept)


def to_frame(rows: pa.RecordBatch | pa.Table) -> pl.DataFrame:
    check_not_forked()
    return cast(pl.DataFrame, pl.from_arrow(rows, rechunk=False))


def check_is_flow_table(names: Collection[str], what: str) -> None:
    if missing := [name for name in ESSENTIAL_COLUMNS if name not in names]:
        remedy = "trafficfsl import sequences" if missing == ["settings"] else "trafficfsl extract"
        raise TrafficError(
            f"{what} is no flow table: it has no column {missing[0]!r}. Make one with `{remedy}`."
        )


def settings_in(flows: pl.DataFrame) -> list[Settings]:
    """Return each of the settings that the flows were made with."""
    texts = flows["settings"].unique().cast(pl.String).sort()
    return list(dict.fromkeys(Settings.from_json(text) for text in texts))


def frame_counts(files: Iterable[Location]) -> dict[str, Any] | None:
    """Add up the frames read, used and skipped, where the files record them."""
    totals = collections.Counter[str]()
    skipped = collections.Counter[str]()
    for location in files:
        with open_parquet(location) as file:
            if stored := stored_metadata(file).get(FRAME_COUNTS_KEY):
                counts = json.loads(stored)
                skipped.update(counts.pop("skipped"))
                totals.update(counts)
    return {**totals, "skipped": dict(skipped)} if totals else None


def migrated(flows: pl.DataFrame) -> pl.DataFrame:
    """Return the flows in today's format, and refuse a newer one.

    They may have been through another tool, have lost columns, or be of several formats.
    """
    if isinstance(flows.schema.get("start_time"), pl.Datetime):
        flows = flows.with_columns(pl.col("start_time").dt.cast_time_unit("us"))
    if "settings" not in flows.columns:
        return flows
    texts = flows["settings"].unique().cast(pl.String).to_list()
    oldest = min(map(format_version_of, texts), default=1)
    if oldest == FORMAT_VERSION:
        return flows
    if texts:
        renewed = {text: Settings.from_json(text).to_json() for text in texts}
        settings = pl.col("settings").cast(pl.Categorical)
        flows = flows.with_columns(settings.replace_strict(renewed, return_dtype=pl.Categorical))
    for version in range(oldest + 1, FORMAT_VERSION + 1):
        flows = _with_nulls(flows, ADDED_IN_FORMAT[version])
    return flows


def _with_nulls(flows: pl.DataFrame, added: tuple[str, ...]) -> pl.DataFrame:
    """Add the columns that are missing, where the schema has them."""
    types = pl.Schema(SCHEMA)
    missing = [name for name in added if name not in flows.columns]
    nulls = [pl.lit(None, types[name]).alias(name) for name in missing]
    names = flows.columns
    preceding = SCHEMA.names[SCHEMA.names.index(added[0]) - 1]
    at = names.index(preceding) + 1 if preceding in names else len(names)
    return flows.with_columns(nulls).select(names[:at] + missing + names[at:])
