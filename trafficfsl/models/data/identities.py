"""Numbers by which a model knows a flow or a capture again, without holding what identifies it."""

from typing import NamedTuple

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.digests import digests_of, mixed
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.names import hashed_texts

ADDRESS_COLUMNS = ("client_ip", "server_ip")
PORT_COLUMNS = ("client_port", "server_port")
IDENTITY_COLUMNS = ("start_time", "capture", *ADDRESS_COLUMNS, *PORT_COLUMNS)
DISTINCTIVE_GAPS = 4  # changes of gap; timers repeat fewer in flows that are not the same one


class Identities(NamedTuple):
    numbers: Array
    of_series: Array  # what `numbers` would be if the flows had only their series
    is_distinctive: Array  # no other flow has that number by chance, whatever its label


def identities_of(flows: Flows, frame: pl.DataFrame) -> Identities:
    """`frame` has a row for each flow, and those of `IDENTITY_COLUMNS` that are known."""
    of_series = digests_of(flows)
    times = _whole_numbers(frame, "start_time")
    ports = [_whole_numbers(frame, name) for name in PORT_COLUMNS]
    addresses = [text_hashes(frame, name) for name in ADDRESS_COLUMNS]
    numbers = of_series
    for values in (times, *ports, *addresses):
        numbers = np.where(values == 0, numbers, mixed(numbers, values))
    has_own_gaps = flows.changes(flows.gaps) >= DISTINCTIVE_GAPS
    is_distinctive = has_own_gaps | ((times != 0) & (ports[0] != 0))
    # A capture may well hold the same short exchange twice, so those are told apart by count.
    in_capture = pl.DataFrame({"flow": mixed(numbers, text_hashes(frame, "capture"))})
    occurrence = in_capture.select(pl.int_range(pl.len()).over("flow")).to_series().to_numpy()
    counted = mixed(in_capture["flow"].to_numpy(), occurrence.astype(np.uint64))
    return Identities(np.where(is_distinctive, numbers, counted), of_series, is_distinctive)


def text_hashes(frame: pl.DataFrame, column: str) -> Array:
    if column not in frame.columns:
        return np.zeros(len(frame), np.uint32)
    return hashed_texts(frame[column])


def _whole_numbers(frame: pl.DataFrame, column: str) -> Array:
    if column not in frame.columns:
        return np.zeros(len(frame), np.uint64)
    return frame[column].cast(pl.Int64, strict=False).fill_null(0).to_numpy().view(np.uint64)
