"""Makes a column of lists from their items, end to end."""

import polars as pl
import pyarrow as pa

from trafficfsl.kernels import Array


def lists_of(offsets: Array, items: Array | pl.Series) -> pl.Series:
    # Through Polars: given NumPy arrays, Arrow would spend 0.2 s importing pandas.
    parts = (pl.Series(values).to_arrow() for values in (offsets, items))
    return pl.Series(pa.LargeListArray.from_arrays(*parts))
