"""Brings flows of an older format up to today's, where they are read."""

import polars as pl

from trafficfsl.table.schema import ADDED_IN_FORMAT_2, SCHEMA
from trafficfsl.table.settings import FORMAT_VERSION, Settings, format_version_of

PRECEDING_COLUMN = SCHEMA.names[SCHEMA.names.index(ADDED_IN_FORMAT_2[0]) - 1]


def migrated(flows: pl.DataFrame) -> pl.DataFrame:
    """Return the flows in today's format, and refuse a newer one.

    They may have been through another tool, have lost columns, or be of several formats.
    """
    if isinstance(flows.schema.get("start_time"), pl.Datetime):
        flows = flows.with_columns(pl.col("start_time").dt.cast_time_unit("us"))
    if "settings" not in flows.columns:
        return flows
    texts = flows["settings"].unique().cast(pl.String).to_list()
    is_old = any(format_version_of(text) < FORMAT_VERSION for text in texts)
    if is_old:
        renewed = {text: Settings.from_json(text).to_json() for text in texts}
        settings = pl.col("settings").cast(pl.Categorical)
        flows = flows.with_columns(settings.replace_strict(renewed, return_dtype=pl.Categorical))
    return _with_added_columns(flows) if is_old or flows.is_empty() else flows


def _with_added_columns(flows: pl.DataFrame) -> pl.DataFrame:
    types = pl.Schema(SCHEMA)
    missing = [name for name in ADDED_IN_FORMAT_2 if name not in flows.columns]
    added = [pl.lit(None, types[name]).alias(name) for name in missing]
    names = flows.columns
    at = names.index(PRECEDING_COLUMN) + 1 if PRECEDING_COLUMN in names else len(names)
    return flows.with_columns(added).select(names[:at] + missing + names[at:])
