"""Operations on memory that Numba lacks, or compiles a byte at a time.

The bodies here run only as plain Python. `intrinsics` gives the same names their machine code.
"""

import struct

import numpy as np

from trafficfsl.kernels.language import Bytes, Record, widen


def copy_record(source: Record, target: Record) -> None:
    """Overwrite `target` with another record of its type."""
    target.as_bytes()[:] = source.as_bytes()


def clear_record(record: Record) -> None:
    """Set every byte to zero."""
    record.as_bytes()[:] = 0


def prefetch(record: Record) -> None:
    """Start to bring the record into the processor's cache."""


def prefetch_start(record: Record) -> None:
    """Likewise for its first cache line."""


def prefetch_byte(data: Bytes, at: int) -> None:
    """Likewise for the cache line of a byte that will only be read. It may be past the end."""


def add_scaled(source: Record, factor: float, target: Record) -> None:
    """Add `factor` times a record of nothing but float32 to another, as one vector operation."""
    lanes = target.as_bytes().view(np.float32)
    lanes += source.as_bytes().view(np.float32) * np.float32(factor)


def add_scaled_shorts(source: Record, factor: float, target: Record) -> None:
    """Do the same with a source of int16, which has as many lanes as the target."""
    lanes = target.as_bytes().view(np.float32)
    lanes += source.as_bytes().view(np.int16) * np.float32(factor)


def read_u16(data: Bytes, at: int) -> int:
    """Read an integer in network order. As with the others, the caller checks the bounds."""
    return _unpack(">H", data, at)


def read_u32(data: Bytes, at: int) -> int:
    return _unpack(">I", data, at)


def read_i64(data: Bytes, at: int) -> int:
    return _unpack(">q", data, at)


def read_u16_little(data: Bytes, at: int) -> int:
    return _unpack("<H", data, at)


def read_u32_little(data: Bytes, at: int) -> int:
    return _unpack("<I", data, at)


def read_i64_little(data: Bytes, at: int) -> int:
    return _unpack("<q", data, at)


def write_u32(value: int, data: Bytes, at: int) -> None:
    struct.pack_into(">I", np.asarray(data).data, at, int(value) & 0xFFFFFFFF)


def _unpack(form: str, data: Bytes, at: int) -> int:
    return widen(struct.unpack_from(form, np.asarray(data).data, at)[0])
