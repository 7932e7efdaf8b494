"""The 128 features, one named column each, for other tools."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from trafficfsl.api.outputs import check_output, write_rows
from trafficfsl.arguments import as_list, checked
from trafficfsl.errors import TrafficError, UsageError, suggest
from trafficfsl.features.catalogue import FEATURE_NAMES
from trafficfsl.kernels import Array
from trafficfsl.sources import Source, extraction_like_tables
from trafficfsl.storage import PathLike
from trafficfsl.table.filtering import Condition
from trafficfsl.table.schema import SCHEMA, VIEW_COLUMNS, VIEW_WIDTH

FEATURE_COLUMNS = [name for view in VIEW_COLUMNS for name in FEATURE_NAMES[view]]
# No address, port or time unless it is asked for: a classifier would learn those instead.
USUAL_COLUMNS = ("capture", "label")


@checked
def feature_frame(flows: Any, *, where: Condition | None = None) -> pl.DataFrame:
    """Return 128 named float32 columns, with one row for each flow, in order.

    Args:
        flows: A frame, flow tables or captures.
        where: Keep the flows that meet this SQL condition or Polars expression.

    >>> trafficfsl.feature_frame("office.pcap").shape
    (80, 128)
    """
    return pl.concat(_feature_frames(flows, (), (), where))


@checked
def export_features(
    flows: Any, output: PathLike, *, columns: Sequence[str] = (), where: Condition | None = None
) -> int:
    """Write `capture`, `label` and the 128 features of each flow. Return the number of flows.

    Args:
        flows, where: As for `feature_frame`.
        output: A .csv or .parquet file.
        columns: Further columns of the flow table to write.

    >>> trafficfsl.export_features("office.pcap", "features.csv", columns=["server_port"])
    80
    """
    target = check_output(output, FEATURE_COLUMNS[:1], [".csv", ".parquet"])
    flow_count = 0

    def counted() -> Iterator[pl.DataFrame]:
        nonlocal flow_count
        for frame in _feature_frames(flows, USUAL_COLUMNS, as_list(columns), where):
            flow_count += len(frame)
            yield frame

    write_rows(counted(), target)
    return flow_count


def _feature_frames(
    flows: Any, usual: Sequence[str], asked: Sequence[str], where: Condition | None
) -> Iterator[pl.DataFrame]:
    if clashing := [name for name in asked if name in FEATURE_COLUMNS or name in VIEW_COLUMNS]:
        raise UsageError(f"{clashing[0]!r} is among the features already. Leave it out.")
    leading = list(dict.fromkeys([*usual, *asked]))
    source = Source(flows, **extraction_like_tables(flows))
    for frame in source.read({*leading, *VIEW_COLUMNS}, where).telling():
        for name in asked:
            if name not in frame.columns:
                raise UsageError(f"There is no column {name!r}. {suggest(name, SCHEMA.names)}")
        if absent := [name for name in VIEW_COLUMNS if name not in frame.columns]:
            raise TrafficError(f"These flows lack the column {absent[0]!r}, and so its features.")
        own = [frame[name] for name in leading if name in frame.columns]
        features = [
            pl.from_numpy(_matrix(frame[view]), FEATURE_NAMES[view], orient="row")
            for view in VIEW_COLUMNS
        ]
        yield pl.DataFrame([*own, *(column for part in features for column in part)])


def _matrix(view: pl.Series) -> Array:
    try:
        return view.cast(pl.Array(pl.Float32, VIEW_WIDTH)).to_numpy()
    except pl.exceptions.PolarsError:
        raise TrafficError(f"{view.name} must hold {VIEW_WIDTH} numbers a flow.") from None
