"""Makes flow tables from other tools' tables, and from published data sets."""

import itertools
import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import polars as pl
import pyarrow as pa

from trafficfsl.arguments import checked
from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.extract.importers.conversion import imported_batches
from trafficfsl.extract.importers.source import DataSet
from trafficfsl.features.catalogue import FEATURE_NAMES
from trafficfsl.storage import Location, PathLike, locate, shown
from trafficfsl.table.parquet import write_table
from trafficfsl.table.reading import to_frame
from trafficfsl.table.schema import FEATURE_NAMES_KEY

TABLE_FORMATS = ("sequences", "nfstream", "ppi")
# The options that only some formats have a use for.
FORMATS_FOR_OPTION = {
    "label_column": TABLE_FORMATS,
    "gap_unit": ("sequences",),
    "payload_sizes": ("nfstream",),
}


@checked
def import_flows(source: Any, format: str = "sequences", **options: Any) -> pl.DataFrame:
    """Return another tool's table, or a public data set, as a flow table.

    Args:
        source: A file, a folder, or a Polars, pandas or Arrow table.
        format: "sequences", "nfstream", "ppi", "traces", "mirage" or "appclassnet".
        options: packets, series, label, label_column, gap_unit and payload_sizes, as for
            `trafficfsl import`.

    >>> series = pl.DataFrame({"sizes": [[517, 1400]], "directions": [[1, -1]]})
    >>> trafficfsl.import_flows(series, label="web")["payload_bytes_down"].to_list()
    [1400]
    """
    return to_frame(pa.Table.from_batches(list(_batches(source, format, **options))))


@checked
def import_table(source: Any, output: PathLike, format: str = "sequences", **options: Any) -> int:
    """Write what `import_flows` would return, in bounded memory. Return the number of flows.

    Args:
        source, format, options: As for `import_flows`.
        output: A .parquet file.

    >>> series = pl.DataFrame({"sizes": [[517, 1400]], "directions": [[1, -1]]})
    >>> trafficfsl.import_table(series, "imported.parquet")
    1
    """
    if not shown(output).lower().endswith(".parquet"):
        raise UsageError(f"The output, {shown(output)}, must end in .parquet.")
    target = locate(output)
    if _is_path(source):
        _check_apart(locate(source), target, format)
    batches = _batches(source, format, **options)
    first = next(batches)
    batches = itertools.chain([first], batches)
    return write_table(target, first.schema, batches, lambda: {FEATURE_NAMES_KEY: FEATURE_NAMES})


def _check_apart(source: Location, target: Location, format: str) -> None:
    if source.path == target.path:
        raise UsageError("The output would replace the input. Choose another name.")
    if format in TABLE_FORMATS and PurePath(target.path).is_relative_to(source.path):
        raise UsageError(f"The output would become part of the input. Put it outside {source}.")


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


@checked
def _batches(
    source: Any,
    format: str,
    *,
    packets: int | None = None,
    series: str = "payload",
    label: str | None = None,
    **stated: Any,
) -> Iterator[pa.RecordBatch]:
    for name, value in stated.items():
        if name not in FORMATS_FOR_OPTION:
            known = ("packets", "series", "label", *FORMATS_FOR_OPTION)
            raise UsageError(f"There is no option {name!r}. {suggest(name, known)}")
        if value and format not in FORMATS_FOR_OPTION[name]:
            raise UsageError(f"{name} applies only to {', '.join(FORMATS_FOR_OPTION[name])}.")
    if label is not None and (stated.get("label_column") or not label.strip()):
        raise UsageError("Give either a label that is not empty, or a column of labels.")
    if _is_path(source) and not (source := locate(source)).exists():
        raise TrafficError(f"{source} does not exist.")
    data_set = DataSet(source, **stated)
    try:
        yield from imported_batches(format, data_set, packets, series, label)
    except (pl.exceptions.PolarsError, pa.ArrowInvalid, UnicodeEncodeError) as error:
        cause = str(error).splitlines()[0]
        raise TrafficError(f"{data_set} has a column that cannot be kept: {cause}") from None
