"""Writes record batches as a Parquet flow table."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.storage import PARQUET, Location, spare_other_kinds, whole_or_nothing

# Dictionaries and statistics pay only on columns that repeat, and that readers filter by.
REPETITIVE = ["capture", "label", "end_reason", "alpn", "ja4", "settings", "protocol"]
FILTERED_BY = ["capture", "label", "start_time"]


def write_table(
    place: Location,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    metadata: Callable[[], Mapping[str, Any]],
) -> None:
    """Write `batches` whole or not at all.

    `metadata` is called after the last batch, and each of its values is stored as JSON.
    """
    spare_other_kinds(place, PARQUET, ".parquet")
    with (
        whole_or_nothing(place) as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="snappy",
            use_dictionary=REPETITIVE,
            write_statistics=FILTERED_BY,
            write_batch_size=16384,
        ) as writer,
    ):
        for batch in batches:
            writer.write_batch(batch)
        writer.add_key_value_metadata({key: json.dumps(v) for key, v in metadata().items()})
