"""Integers out of bytes, and bytes into buffers. Callers check the bounds."""

import numpy as np

from trafficfsl.kernels import Bytes, kernel

HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


@kernel
def read_u8(data: Bytes, at: int) -> int:
    # An unsigned index spares Numba's test for one that counts from the end.
    return int(np.int64(data[np.uint64(at)]))


@kernel
def read_u16(data: Bytes, at: int) -> int:
    return read_u8(data, at) << 8 | read_u8(data, at + 1)


@kernel
def read_u32(data: Bytes, at: int) -> int:
    return read_u16(data, at) << 16 | read_u16(data, at + 2)


@kernel
def read_i64(data: Bytes, at: int) -> int:
    return read_u32(data, at) << 32 | read_u32(data, at + 4)


@kernel
def read_u16_little(data: Bytes, at: int) -> int:
    return read_u8(data, at) | read_u8(data, at + 1) << 8


@kernel
def read_u32_little(data: Bytes, at: int) -> int:
    return read_u16_little(data, at) | read_u16_little(data, at + 2) << 16


@kernel
def read_u16_in(big_endian: bool, data: Bytes, at: int) -> int:
    return read_u16(data, at) if big_endian else read_u16_little(data, at)


@kernel
def read_u32_in(big_endian: bool, data: Bytes, at: int) -> int:
    return read_u32(data, at) if big_endian else read_u32_little(data, at)


@kernel
def align4(at: int) -> int:
    return (at + 3) & ~3


@kernel
def copy_bytes(source: Bytes, target: Bytes, at: int) -> int:
    """Copy `source` to `target[at:]`, and return the position after it."""
    for index in range(len(source)):
        target[np.uint64(at + index)] = source[index]
    return at + len(source)


@kernel
def write_byte(byte: int, text: Bytes, at: int) -> int:
    text[np.uint64(at)] = byte
    return at + 1


@kernel
def write_hex(value: int, digits: int, text: Bytes, at: int) -> int:
    for digit in range(digits - 1, -1, -1):
        at = write_byte(read_u8(HEX_DIGITS, value >> 4 * digit & 0xF), text, at)
    return at
