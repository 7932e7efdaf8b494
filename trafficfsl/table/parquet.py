"""Writes Parquet files whole, and opens them so that damage is an error, and never other data.

Parquet's own checksums cover the pages. What they leave out of the footer is covered by a seal.
"""

import base64
import binascii
import contextlib
import json
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.errors import TrafficError
from trafficfsl.storage import PARQUET, Location, kind_of, spare_other_kinds, whole_or_nothing

OWN_KEYS = "trafficfsl."
SEAL_KEY = f"{OWN_KEYS}seal"
ARROW_SCHEMA_KEY = "ARROW:schema"
BATCH_ROWS = 65_536

# Dictionaries and statistics pay only on columns that repeat, and that readers filter by.
REPETITIVE = ["capture", "label", "end_reason", "alpn", "ja4", "settings", "protocol"]
REPETITIVE += ["client_mac", "server_mac", "vlan", "tunnel_id", "client_name", "process"]
FILTERED_BY = ["capture", "label", "start_time"]

Metadata = Callable[[], Mapping[str, Any]]  # called after the last batch; values go in as JSON


def _seal(schema: pa.Schema, rows: int, stored: Mapping[str, str]) -> str:
    """Return a checksum of the columns, the number of rows and trafficfsl's metadata."""
    columns = [(field.name, _shape(field.type)) for field in schema]
    own = {key: stored[key] for key in stored.keys() - {SEAL_KEY} if key.startswith(OWN_KEYS)}
    return f"{zlib.crc32(json.dumps([columns, rows, own], sort_keys=True).encode()):08x}"


def _shape(kind: pa.DataType) -> str:
    """Say as much of a type as every version of PyArrow reads back as it was written."""
    if pa.types.is_dictionary(kind):
        return _shape(kind.value_type)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    if pa.types.is_fixed_size_list(kind):
        return "array"
    return "struct" if pa.types.is_struct(kind) else "other"


def _check_seal(file: pq.ParquetFile) -> None:
    stored = stored_metadata(file)
    found = _seal(file.schema_arrow, file.metadata.num_rows, stored)
    # PyArrow hands a seal on to whatever a user makes of the table, as part of the schema.
    is_inherited = SEAL_KEY.encode() in base64.b64decode(stored.get(ARROW_SCHEMA_KEY, ""))
    if stored.get(SEAL_KEY, found) != found and not is_inherited:
        raise pa.ArrowInvalid("its footer does not match its checksum")


@contextlib.contextmanager
def open_parquet(location: Location) -> Iterator[pq.ParquetFile]:
    with location.open() as file, _damage_named(location):
        opened = pq.ParquetFile(
            file, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        )
        _check_seal(opened)
        yield opened


def stored_metadata(file: pq.ParquetFile) -> dict[str, str]:
    pairs = (file.metadata.metadata or {}).items()
    return {key.decode(errors="replace"): text.decode(errors="replace") for key, text in pairs}


def batches_in(
    file: pq.ParquetFile, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield all the rows of a file that `open_parquet` has open."""
    rows = 0
    for batch in file.iter_batches(BATCH_ROWS, columns=columns):
        rows += batch.num_rows
        yield batch
    if rows != file.metadata.num_rows:
        raise pa.ArrowInvalid(f"it gives {rows:,} of its {file.metadata.num_rows:,} rows")


@contextlib.contextmanager
def _damage_named(location: Location) -> Iterator[None]:
    try:
        yield
    except (BrokenPipeError, TrafficError):
        raise
    except (pa.ArrowException, OSError, UnicodeError, binascii.Error) as error:
        raise TrafficError(f"{location} is damaged, or no Parquet file: {error}") from None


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
        writer.add_key_value_metadata(stored | {SEAL_KEY: _seal(schema, rows, stored)})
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
    if names is not None and are_flows(names) != are_flows(schema.names):
        found = "flows" if are_flows(names) else "a table that is no flow table"
        raise TrafficError(f"{place} holds {found}. Choose another name.")


def are_flows(names: Container[str]) -> bool:
    return "settings" in names and "sizes" in names
