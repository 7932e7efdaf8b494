"""Reads AppClassNet's NumPy arrays: pairs of files such as train_x.npy and train_y.npy."""

import os
from collections.abc import Iterator

import numpy as np
import polars as pl

from trafficfsl.errors import TrafficError
from trafficfsl.extract.importers.conversion import BATCH_ROWS, Imported
from trafficfsl.kernels import Array
from trafficfsl.storage import Location

PACKETS = 20
BYTES_PER_UNIT = 3000  # values are scaled to about ±0.5; CESNET's loader undoes that so


def read(location: Location) -> Imported:
    if not (location.is_local and location.is_folder()):
        raise TrafficError(f"{location} must be a local folder with the release's .npy files.")
    return Imported(_frames(location), PACKETS, ("protocol", "tcp_windows", "times"))


def _frames(folder: Location) -> Iterator[pl.DataFrame]:
    for file in folder.listing(recursive=True):
        if not file.base_name.endswith("_x.npy") or file.base_name.startswith("."):
            continue
        stem = file.path.removesuffix("_x.npy")
        values, labels = _load(file.path), _load(f"{stem}_y.npy").reshape(-1)
        if values.shape != (len(labels), PACKETS):
            raise TrafficError(
                f"{file.path} has the shape {values.shape}; expected ({len(labels)}, {PACKETS})."
            )
        for start in range(0, len(labels), BATCH_ROWS):
            rows = np.asarray(values[start : start + BATCH_ROWS], np.float64)
            if len(wrong := np.flatnonzero(~(np.abs(rows) <= 2).all(axis=1))):
                raise TrafficError(f"{file.path}, row {start + wrong[0] + 1}: not in about ±0.5.")
            sizes = np.rint(np.abs(rows) * BYTES_PER_UNIT).astype(np.int32)
            lists = {"sizes": sizes, "directions": np.where(rows < 0, -1, 1).astype(np.int8)}
            yield pl.DataFrame(lists).with_columns(
                pl.all().arr.to_list(),
                label=pl.Series(labels[start : start + BATCH_ROWS].astype(np.int64)).cast(
                    pl.String
                ),
                split=pl.lit(os.path.relpath(stem, folder.path)),
            )


def _load(path: str) -> Array:
    try:
        array: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise TrafficError(f"{path} is no array of numbers: {error}") from None
    return array
