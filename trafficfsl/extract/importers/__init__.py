"""Turns published data sets into flow tables."""

import itertools
from collections.abc import Callable, Iterator

import polars as pl

from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.extract.importers import appclassnet, mirage, sequences
from trafficfsl.extract.importers.conversion import Imported, to_batch
from trafficfsl.features.catalogue import FEATURE_NAMES
from trafficfsl.storage import Location, PathLike, locate, shown
from trafficfsl.table.schema import FEATURE_NAMES_KEY
from trafficfsl.table.settings import Settings
from trafficfsl.table.writing import write_table

READERS: dict[str, Callable[[Location], Imported]] = {
    "sequences": sequences.read,
    "mirage": mirage.read,
    "appclassnet": appclassnet.read,
}


def import_data_set(
    kind: str,
    source: PathLike,
    output: PathLike,
    packets: int | None = None,
    series: str = "payload",
) -> int:
    """Write the data set at `source` as a flow table, and return the number of flows."""
    if kind not in READERS:
        raise UsageError(f"There is no importer {kind!r}. {suggest(kind, READERS)}")
    if not shown(output).lower().endswith(".parquet"):
        raise UsageError(f"The output, {shown(output)}, must end in .parquet.")
    origin, target = locate(source), locate(output)
    if not origin.exists():
        raise TrafficError(f"{origin} does not exist.")
    if origin.path == target.path:
        raise UsageError("The output would replace the input. Choose another name.")
    imported, flows = READERS[kind](origin), 0
    settings = Settings(
        packets=packets or imported.packets,
        series=series,
        idle_timeout=None,
        view_scope="series",
        unknown=("addresses", "payload", "tcp_flags", *imported.unknown),
    )

    def counted(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        nonlocal flows
        for frame in frames:
            flows += len(frame)
            yield frame

    batches = (to_batch(frame, settings) for frame in counted(imported.frames))
    if (first := next(batches, None)) is None:
        raise TrafficError(f"{origin} holds no flows that the {kind} importer knows.")
    everything = itertools.chain([first], batches)
    write_table(target, first.schema, everything, lambda: {FEATURE_NAMES_KEY: FEATURE_NAMES})
    return flows
