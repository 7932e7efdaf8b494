"""Compresses the arrays of the flows that a model keeps. Each has its shape beside it."""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Tensors
from trafficfsl.threads import in_threads

LEAST_BYTES_FOR_THREADS = 1 << 20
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
    "clients": "<i8",
    "servers": "<i8",
    "starts": "<i8",
    "ends": "<i8",
    "is_superseded": "?",
}


def packed(arrays: Tensors) -> Tensors:
    def pack(name: str) -> Array:
        values = np.ascontiguousarray(arrays[name], STORED_TYPES[name])
        # The first bytes of all values together, then the second: they compress far better.
        planes = values.reshape(-1).view(np.uint8).reshape(-1, values.itemsize).T
        return np.frombuffer(pa.compress(planes.tobytes(), "zstd"), np.uint8)

    shapes = {f"{name}.shape": np.array(array.shape, np.int64) for name, array in arrays.items()}
    return _for_each(pack, {name: array.nbytes for name, array in arrays.items()}) | shapes


def unpacked(tensors: Tensors, most_bytes: int) -> Tensors:
    shapes = {name: tensors[f"{name}.shape"].tolist() for name in tensors.keys() & STORED_TYPES}
    kinds = {name: np.dtype(STORED_TYPES[name]) for name in shapes}
    sizes = {name: math.prod(shape) * kinds[name].itemsize for name, shape in shapes.items()}
    if sum(map(abs, sizes.values())) > most_bytes:
        raise ValueError("it would unpack to far more than a model of its size holds")

    def unpack(name: str) -> Array:
        content = pa.decompress(tensors[name], sizes[name], "zstd") if sizes[name] else b""
        planes = np.frombuffer(content, np.uint8).reshape(kinds[name].itemsize, -1)
        return np.stack(list(planes), axis=1).view(kinds[name]).reshape(shapes[name])

    return _for_each(unpack, sizes)


def _for_each(work: Callable[[str], Array], sizes: dict[str, int]) -> Tensors:
    is_large = sum(sizes.values()) > LEAST_BYTES_FOR_THREADS
    return dict(zip(sizes, in_threads(work, [*sizes]) if is_large else map(work, sizes)))
