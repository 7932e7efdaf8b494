"""Writes record batches as a Parquet flow table."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.errors import TrafficError
from trafficfsl.storage import PARQUET, Location, kind_of, spare_other_kinds, whole_or_nothing
from trafficfsl.table.parquet import SEAL_KEY, open_parquet, seal

# Dictionaries and statistics pay only on columns that repeat, and that readers filter by.
REPETITIVE = ["capture", "label", "end_reason", "alpn", "ja4", "settings", "protocol"]
REPETITIVE += ["client_mac", "server_mac", "vlan", "tunnel_id", "client_name", "process"]
FILTERED_BY = ["capture", "label", "start_time"]

Metadata = Callable[[], Mapping[str, Any]]  # called after the last batch; values go in as JSON


def write_table(
    place: Location, schema: pa.Schema, batches: Iterable[pa.RecordBatch], metadata: Metadata
) -> int:
    """Write `batches` whole or not at all, and return the number of rows."""
    spare_other_kinds(place, PARQUET, ".parquet")
    _spare_other_tables(place, schema)
    with whole_or_nothing(place) as file:
        return write_parquet(file, schema, batches, metadata)


def write_parquet(
    file: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch], metadata: Metadata
) -> int:
    rows = 0
    with pq.ParquetWriter(
        file,
        schema,
        compression="snappy",
        use_dictionary=REPETITIVE,
        write_statistics=FILTERED_BY,
        write_batch_size=16384,
        data_page_size=128 << 10,  # so that a page is compressed while it is in the cache
        write_page_checksum=True,
    ) as writer:
        for batch in batches:
            writer.write_batch(batch)
            rows += batch.num_rows
        stored = {key: json.dumps(value) for key, value in metadata().items()}
        writer.add_key_value_metadata(stored | {SEAL_KEY: seal(schema, rows, stored)})
    return rows


def column_names_in(place: Location) -> list[str] | None:
    """Return the columns of the Parquet file that is there, if one is and can be read."""
    if kind_of(place) != PARQUET:
        return None
    try:
        with open_parquet(place) as file:
            return list(file.schema_arrow.names)
    except TrafficError:
        return None


def _spare_other_tables(place: Location, schema: pa.Schema) -> None:
    """Flows replace only flows, and nothing else replaces them."""
    names = column_names_in(place)
    if names is not None and _are_flows(names) != _are_flows(schema.names):
        found = "flows" if _are_flows(names) else "a table that is no flow table"
        raise TrafficError(f"{place} holds {found}. Choose another name.")


def _are_flows(names: list[str]) -> bool:
    return "settings" in names and "sizes" in names
