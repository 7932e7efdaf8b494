"""Writes the flows that `discover` has grouped, and the files in which to label groups or hosts."""

import zlib
from collections.abc import Iterator

import polars as pl
import pyarrow as pa

from trafficfsl.api.prediction_files import as_csv
from trafficfsl.errors import TrafficError, UsageError
from trafficfsl.features.catalogue import FEATURE_NAMES
from trafficfsl.storage import (
    PARQUET,
    Location,
    PathLike,
    locate,
    spare_other_kinds,
    whole_or_nothing,
)
from trafficfsl.table.columns import no_rows
from trafficfsl.table.parquet import BATCH_ROWS
from trafficfsl.table.schema import FEATURE_NAMES_KEY, SCHEMA
from trafficfsl.table.writing import column_names_in, write_table

UNTOUCHED_HEADERS = (b'"group","label",', b'"host","label",')
TIME_FORMAT = "%Y-%m-%d %H:%M:%S"


def check_flows_output(path: PathLike) -> Location:
    """Refuse all but a new file or an earlier output: the input may be what is there."""
    target = locate(path)
    if not target.path.lower().endswith(".parquet"):
        raise UsageError(f"The output, {target}, must end in .parquet.")
    spare_other_kinds(target, PARQUET, ".parquet")
    names = column_names_in(target)
    if names is not None and not {"group", "sizes"} <= {*names}:
        raise TrafficError(
            f"{target} is a table that `discover` did not write. Choose another name."
        )
    return target


def check_rules_output(path: PathLike) -> Location:
    """Refuse to replace labels that somebody has typed."""
    target = locate(path)
    if not target.path.lower().endswith(".csv"):
        raise UsageError(f"The rules file, {target}, must end in .csv.")
    if target.info().size and not _is_untouched(target):
        raise TrafficError(
            f"{target} has been edited, or is another file. Choose another name, or remove it."
        )
    return target


def _is_untouched(target: Location) -> bool:
    header, *rows = target.read().splitlines()
    have_no_labels = all(row.partition(b",")[2].startswith(b",") for row in rows)
    return header.startswith(UNTOUCHED_HEADERS) and have_no_labels


def with_grouping(grouped: pl.DataFrame) -> pl.DataFrame:
    """Name this numbering of groups, so that its rules file can refuse the table of another."""
    numbering = grouped["group"].fill_null(0).to_numpy().tobytes()
    first_sizes = grouped["sizes"].list.first().fill_null(0).to_numpy().tobytes()
    grouping = pl.lit(f"g{zlib.crc32(numbering + first_sizes):08x}").alias("grouping")
    grouped = grouped.drop("grouping", strict=False)
    return grouped.insert_column(grouped.columns.index("group"), grouping)


def write_rules(rows: pl.DataFrame, target: Location) -> None:
    readable = rows.with_columns(pl.selectors.datetime().dt.to_string(TIME_FORMAT))
    with whole_or_nothing(target) as file:
        file.write(as_csv(readable, with_header=True).encode())


def write_flows(grouped: pl.DataFrame, target: Location) -> None:
    schema = pa.schema(map(_as_extracted, _as_arrow(grouped.clear()).schema))

    def batches() -> Iterator[pa.RecordBatch]:
        for rows in grouped.iter_slices(BATCH_ROWS):
            yield from _as_arrow(rows).cast(schema).to_batches()

    write_table(target, schema, batches(), lambda: {FEATURE_NAMES_KEY: FEATURE_NAMES})


def _as_arrow(frame: pl.DataFrame) -> pa.Table:
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


def _as_extracted(field: pa.Field) -> pa.Field:
    """Give a column the type that `extract` writes, unless another tool has changed it."""
    if field.name not in SCHEMA.names:
        return field
    usual = SCHEMA.field(field.name).with_nullable(True)
    is_unchanged = _as_arrow(pl.DataFrame(no_rows(pa.schema([usual])))).schema[0] == field
    return usual if is_unchanged else field
