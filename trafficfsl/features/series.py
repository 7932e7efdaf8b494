"""Views with the scope of a packet series, for sources that have nothing else."""

from collections.abc import Collection
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.features.catalogue import known_slots
from trafficfsl.features.summary import NANOSECONDS, SUMMARY, observe_data, observe_packet
from trafficfsl.features.views import Views, empty_views, write_views
from trafficfsl.kernels import Array, Floats, Int32s, Int64s, entry
from trafficfsl.kernels.memory import clear_record

NEVER_IN_A_SERIES = ("payload", "tcp_flags")
MAX_GAP = 1e6  # seconds; keeps a whole series' nanoseconds inside 64 bits


class Series(NamedTuple):
    """The packets of many flows, end to end. Flow i has those from offsets[i] to offsets[i + 1]."""

    offsets: Int64s
    sizes: Int32s  # negative from the server
    gaps: Floats


def series_views(series: Series, protocols: Array, unknown: Collection[str]) -> Array:
    """Return views of shape (4, flows, 32), with 0 in each slot that needs something unknown."""
    views, values = empty_views(len(protocols))
    _replay(series, protocols.astype(np.int32), np.empty(1, SUMMARY), views)
    for view, known in zip(values, known_slots({*unknown, *NEVER_IN_A_SERIES})):
        view[:, ~known] = 0
    return values


@entry
def _replay(
    series: Series, protocols: Int32s, scratch: Annotated[Array, SUMMARY], views: Views
) -> int:
    for row in range(len(protocols)):
        clear_record(scratch[0])
        summary = scratch[0]
        time = 0
        for at in range(series.offsets[row], series.offsets[row + 1]):
            side = 1 if series.sizes[at] < 0 else 0
            size = abs(series.sizes[at])
            if at > series.offsets[row]:
                time += round(min(series.gaps[at], MAX_GAP) * NANOSECONDS)
            observe_packet(summary, side, size, 0, time)
            if size > 0:
                observe_data(summary, side, size, time)
        write_views(summary, 0, protocols[row], views, row)
    return 0
