"""Reads flow tables: single files and folders of parts, here or in an object store."""

import collections
import contextlib
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, cast

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.storage import PARQUET, Location, kind_of, locate
from trafficfsl.table.schema import FRAME_COUNTS_KEY
from trafficfsl.table.settings import Settings

BATCH_ROWS = 65_536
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


@contextlib.contextmanager
def open_parquet(location: Location) -> Iterator[pq.ParquetFile]:
    with location.open() as file:
        try:
            yield pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        except BrokenPipeError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise TrafficError(f"{location} is damaged, or no Parquet file: {error}") from None


def frames_of(
    files: Iterable[Location], columns: Collection[str] | None = None, where: str | None = None
) -> Iterator[pl.DataFrame]:
    """Yield the rows a batch at a time, with those of `columns` that there are."""
    words = {word.lower() for word in re.findall(r"\w+", where or "")}
    for location in files:
        with open_parquet(location) as file:
            names = file.schema_arrow.names
            check_is_flow_table(names, str(location))
            kept = [name for name in names if columns is None or name in columns]
            read = [n for n in names if n in kept or {*re.findall(r"\w+", n.lower())} <= words]
            read += ["settings"] * ("settings" not in read)
            empty = [file.schema_arrow.empty_table().select(read)]
            batches = file.iter_batches(BATCH_ROWS, columns=read)
            for batch in batches if file.metadata.num_rows else empty:
                frame = to_frame(batch)
                settings_in(frame)  # refuses a newer format
                yield matching(frame, where, names).select(kept)


def to_frame(rows: pa.RecordBatch | pa.Table) -> pl.DataFrame:
    return cast(pl.DataFrame, pl.from_arrow(rows, rechunk=False))


def check_is_flow_table(names: Collection[str], what: str) -> None:
    if missing := [name for name in ESSENTIAL_COLUMNS if name not in names]:
        remedy = "trafficfsl import sequences" if missing == ["settings"] else "trafficfsl extract"
        raise TrafficError(
            f"{what} is no flow table: it has no column {missing[0]!r}. Make one with `{remedy}`."
        )


def matching(frame: pl.DataFrame, where: str | None, names: Sequence[str] = ()) -> pl.DataFrame:
    """Keep the rows that meet an SQL condition."""
    if not where:
        return frame
    try:
        return frame.filter(pl.sql_expr(where))
    except pl.exceptions.ColumnNotFoundError:
        known = names or frame.columns
        wrong = next(n for n in pl.sql_expr(where).meta.root_names() if n not in frame.columns)
        raise UsageError(
            f"The condition names a column {wrong!r} that is not there. {suggest(wrong, known)} "
            "Text goes in single quotes."
        ) from None
    except pl.exceptions.PolarsError as error:
        raise UsageError(f"The condition {where!r} fails: {str(error).splitlines()[0]}") from None


def settings_in(flows: pl.DataFrame) -> list[Settings]:
    """Return each of the settings that the flows were made with."""
    texts = flows["settings"].unique().cast(pl.String).sort()
    return [Settings.from_json(text) for text in texts]


def frame_counts(files: Iterable[Location]) -> dict[str, Any] | None:
    """Add up the frames read, used and skipped, where the files record them."""
    totals, skipped = collections.Counter[str](), collections.Counter[str]()
    for location in files:
        with open_parquet(location) as file:
            if stored := (file.metadata.metadata or {}).get(FRAME_COUNTS_KEY.encode()):
                counts = json.loads(stored)
                skipped.update(counts.pop("skipped"))
                totals.update(counts)
    return {**totals, "skipped": dict(skipped)} if totals else None
