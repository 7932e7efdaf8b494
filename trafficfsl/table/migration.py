"""Brings flows of an older format up to today's, where they are read."""

import polars as pl

from trafficfsl.table.schema import ADDED_IN_FORMAT, SCHEMA
from trafficfsl.table.settings import FORMAT_VERSION, Settings, format_version_of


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
