"""Compresses the arrays of the flows that a model keeps. Each has its shape beside it."""

import math

import numpy as np
import pyarrow as pa

from trafficfsl.models.data.flows import Tensors

STORED_TYPES = {
    "offsets": "<i8",
    "sizes": "<i4",
    "gaps": "<f4",
    "windows": "<i4",
    "protocols": "<i4",
    "views": "<f4",
    "names": "<u4",
    "labels": "<i4",
    "weights": "<f4",
    "captures": "<i8",
    "identities": "<u8",
    "enrolments": "<i4",
}


def packed(arrays: Tensors) -> Tensors:
    found = {}
    for name, array in arrays.items():
        values = np.ascontiguousarray(array, STORED_TYPES[name])
        # The first bytes of all values together, then the second: they compress far better.
        planes = values.reshape(-1).view(np.uint8).reshape(-1, values.itemsize).T
        found[name] = np.frombuffer(pa.compress(planes.tobytes(), "zstd", asbytes=True), np.uint8)
        found[f"{name}.shape"] = np.array(array.shape, np.int64)
    return found


def unpacked(tensors: Tensors, most_bytes: int) -> Tensors:
    shapes = {name: tensors[f"{name}.shape"].tolist() for name in tensors.keys() & STORED_TYPES}
    kinds = {name: np.dtype(STORED_TYPES[name]) for name in shapes}
    sizes = {name: math.prod(shape) * kinds[name].itemsize for name, shape in shapes.items()}
    if sum(map(abs, sizes.values())) > most_bytes:
        raise ValueError("it would unpack to far more than a model of its size holds")
    arrays = {}
    for name, shape in shapes.items():
        content = pa.decompress(tensors[name], sizes[name], "zstd") if sizes[name] else b""
        planes = np.frombuffer(content, np.uint8).reshape(kinds[name].itemsize, -1)
        arrays[name] = planes.T.copy().view(kinds[name]).reshape(shape)
    return arrays
