"""Server names, DNS names and JA4 as hashes: the only form in which a model may hold them."""

import zlib

import numpy as np
import polars as pl

from trafficfsl.kernels import Array

NAME_COLUMNS = ("server_name", "dns_name", "ja4")


def hashed_texts(texts: pl.Series) -> Array:
    """Return a 32-bit number for each text, the same in every release, and 0 for a null."""
    texts = texts.cast(pl.String)
    hashes = {text: zlib.crc32(text.encode()) for text in texts.drop_nulls().unique()}
    return texts.replace_strict(hashes, default=0, return_dtype=pl.UInt32).to_numpy()


def hashed_names(frame: pl.DataFrame) -> Array:
    """Return (flows, 3). A table need not have the columns."""
    hashes = np.zeros((len(frame), len(NAME_COLUMNS)), np.uint32)
    for index, column in enumerate(NAME_COLUMNS):
        if column in frame.columns:
            hashes[:, index] = hashed_texts(frame[column].cast(pl.String).str.to_lowercase())
    return hashes
