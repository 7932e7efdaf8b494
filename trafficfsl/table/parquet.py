"""Opens Parquet files so that damage is an error, and never other data.

Parquet's own checksums cover the pages. What they leave out of the footer is covered by a seal.
"""

import contextlib
import json
import zlib
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.errors import TrafficError
from trafficfsl.storage import Location

OWN_KEYS = "trafficfsl."
SEAL_KEY = f"{OWN_KEYS}seal"
BATCH_ROWS = 65_536


def seal(schema: pa.Schema, rows: int, stored: Mapping[str, str]) -> str:
    """Return a checksum of the columns' names, the number of rows and trafficfsl's metadata."""
    own = {
        key: text for key, text in stored.items() if key.startswith(OWN_KEYS) and key != SEAL_KEY
    }
    return f"{zlib.crc32(json.dumps([schema.names, rows, own], sort_keys=True).encode()):08x}"


@contextlib.contextmanager
def open_parquet(location: Location) -> Iterator[pq.ParquetFile]:
    with location.open() as file, _damage_named(location):
        opened = pq.ParquetFile(
            file, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True
        )
        stored = stored_metadata(opened)
        found = seal(opened.schema_arrow, opened.metadata.num_rows, stored)
        if stored.get(SEAL_KEY, found) != found:
            raise pa.ArrowInvalid("its footer does not match its checksum")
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
    except BrokenPipeError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise TrafficError(f"{location} is damaged, or no Parquet file: {error}") from None
