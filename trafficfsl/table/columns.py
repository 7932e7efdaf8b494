"""Arrow columns over NumPy memory.

`pyarrow.array` would do, but it imports pandas where that is installed, which takes as long as
the rest of a small extraction.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trafficfsl.table.schema import SCHEMA
from trafficfsl.table.settings import Settings


def numbers(values: NDArray[Any], kind: pa.DataType | None = None) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(
        kind or pa.from_numpy_dtype(values.dtype), len(values), [None, data]
    )


def packed_strings(offsets: NDArray[np.int32], text: Any, valid: Any = None) -> pa.Array:
    """Return strings whose UTF-8 bytes lie end to end in `text`."""
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def strings(values: Sequence[str | None]) -> pa.Array:
    """Return a column of strings, with empty ones as nulls."""
    # File names need not be valid text.
    encoded = [value.encode(errors="backslashreplace") if value else b"" for value in values]
    offsets = np.zeros(len(encoded) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, encoded), np.int32, len(encoded)), out=offsets[1:])
    valid = np.packbits(np.diff(offsets) > 0, bitorder="little")
    return packed_strings(offsets, b"".join(encoded), pa.py_buffer(valid))


def choices(options: pa.Array, chosen: NDArray[Any]) -> pa.Array:
    return options.take(numbers(chosen))


def lists(name: str, offsets: NDArray[np.int32], values: NDArray[Any]) -> pa.Array:
    """Return the series column `name`."""
    kind = SCHEMA.field(name).type
    buffers = [None, pa.py_buffer(offsets)]
    return pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[numbers(values)])


def view(name: str, rows: NDArray[Any]) -> pa.Array:
    """Return the view column `name`, from rows of 32 floats."""
    values = numbers(rows.view(np.float32).reshape(-1))
    return pa.Array.from_buffers(SCHEMA.field(name).type, len(rows), [None], children=[values])


def repeated_settings(settings: Settings, rows: int) -> pa.Array:
    indices = numbers(np.zeros(rows, np.int32))
    return pa.DictionaryArray.from_arrays(indices, strings([settings.to_json()]), safe=False)


def no_rows(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
