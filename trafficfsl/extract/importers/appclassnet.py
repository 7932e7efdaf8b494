"""Reads AppClassNet's NumPy arrays: pairs of files such as train_x.npy and train_y.npy."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.importers.source import DataSet, Piece
from trafficfsl.extract.importers.tables import files_below
from trafficfsl.kernels import Array
from trafficfsl.table.series_rules import Rows

LEAST_PACKETS = 20
BATCH_ROWS = 32_768
BYTES_PER_UNIT = 3000  # values are scaled to about ±0.5; CESNET's loader undoes that so
LARGEST_VALUE = 2


def read(data_set: DataSet) -> Iterator[Piece]:
    folder = data_set.location
    if not (folder.is_local and folder.is_folder()):
        raise TrafficError(f"{folder} must be a local folder with the release's .npy files.")
    for name, file in files_below(folder, re.compile(r"_x\.npy$")):
        values = _load(file.path)
        labels = _load(file.path.removesuffix("_x.npy") + "_y.npy").reshape(-1)
        expected = (len(labels), LEAST_PACKETS)
        if values.shape != expected:
            raise TrafficError(f"{file} has the shape {values.shape}; expected {expected}.")
        for start in range(0, len(labels), BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            rows = Rows(str(file), start)
            frame = _series(np.asarray(values[batch], np.float64), rows).with_columns(
                label=pl.Series(labels[batch].astype(np.int64)),
                split=pl.lit(name.removesuffix("_x.npy")),
            )
            yield Piece(frame, rows)


def _series(values: Array, rows: Rows) -> pl.DataFrame:
    rows.require((np.abs(values) <= LARGEST_VALUE).all(axis=1), "not in about ±0.5")
    signed_sizes = np.rint(values * BYTES_PER_UNIT).astype(np.int32)
    # A zero gets the direction 0, which makes it padding.
    return pl.DataFrame({"sizes": np.abs(signed_sizes), "directions": np.sign(signed_sizes)})


def _load(path: str) -> Array:
    try:
        array: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise TrafficError(f"{path} is no array of numbers: {error}") from None
    return array
