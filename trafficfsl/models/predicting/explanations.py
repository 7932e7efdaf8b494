"""The two columns of `--explain`."""

import numpy as np
import polars as pl
import pyarrow as pa

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import offsets_of
from trafficfsl.models.scoring import JudgedFrame
from trafficfsl.models.state import ModelState
from trafficfsl.models.verdicts.flows import class_names

SIZES_SHOWN = 10  # of each enrolled flow


def explanations_of(judged: JudgedFrame) -> pl.DataFrame:
    neighbours, sizes = judged.state.explainer(judged.flows, judged.judgement.nearest)
    is_listed = neighbours >= 0
    rows, places = np.unique(neighbours[is_listed], return_inverse=True)
    return pl.DataFrame(
        {
            "nearest_flows": _lists(_described(judged.state, rows)[places], is_listed),
            "deciding_sizes": _lists(pl.Series(sizes[sizes != 0], dtype=pl.Int32), sizes != 0),
        }
    )


def _described(state: ModelState, rows: Array) -> pl.Series:
    """Describe enrolled flows by their class, their number in it, and their first sizes."""
    enrolled = state.enrolled
    names = class_names(state.classes, enrolled.labels[rows])
    numbers = pl.Series(enrolled.places_in_class[rows] + 1).cast(pl.String)
    flows = enrolled.flows.take(rows, SIZES_SHOWN)
    sizes = pl.Series(pa.LargeListArray.from_arrays(flows.offsets, flows.sizes))
    return names + " #" + numbers + " [" + sizes.cast(pl.List(pl.String)).list.join(" ") + "]"


def _lists(values: pl.Series, is_listed: Array) -> pl.Series:
    offsets = offsets_of(is_listed.sum(axis=1))
    return pl.Series(pa.LargeListArray.from_arrays(offsets, values.to_arrow()))
