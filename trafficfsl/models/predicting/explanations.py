"""The two columns of `--explain`."""

import numpy as np
import polars as pl

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import offsets_of
from trafficfsl.models.data.lists import lists_of
from trafficfsl.models.scoring import JudgedFrame
from trafficfsl.models.state import ModelState

SIZES_SHOWN = 10  # of each enrolled flow


def explanations_of(judged: JudgedFrame) -> pl.DataFrame:
    neighbours, sizes = judged.state.explainer(judged.flows, judged.judgement.nearest)
    is_listed = neighbours >= 0
    rows, places = np.unique(neighbours[is_listed], return_inverse=True)
    described = _described(judged.state, rows)[places]
    return pl.DataFrame(
        {
            "nearest_flows": lists_of(offsets_of(is_listed.sum(axis=1)), described),
            "deciding_sizes": lists_of(offsets_of((sizes != 0).sum(axis=1)), sizes[sizes != 0]),
        }
    )


def _described(state: ModelState, rows: Array) -> pl.Series:
    """Describe enrolled flows by their class, their number in it, and their first sizes."""
    enrolled = state.enrolled
    names = pl.Series(state.classes, dtype=pl.String).gather(enrolled.labels[rows])
    numbers = pl.Series(enrolled.places_in_class[rows] + 1).cast(pl.String)
    flows = enrolled.flows.take(rows, SIZES_SHOWN)
    sizes = lists_of(flows.offsets, flows.sizes)
    return names + " #" + numbers + " [" + sizes.cast(pl.List(pl.String)).list.join(" ") + "]"
