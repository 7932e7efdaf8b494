"""Integers out of bytes, and bytes into buffers. Callers check the bounds.

The reads that are one instruction are in `kernels.memory`.
"""

import numpy as np

from trafficfsl.kernels import Bytes, kernel, unsigned, widen
from trafficfsl.kernels.memory import (
    read_i64_little,
    read_u16,
    read_u16_little,
    read_u32,
    read_u32_little,
)

HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
HALF = np.uint64(32)


@kernel
def read_u8(data: Bytes, at: int) -> int:
    # An unsigned index spares Numba's test for one that counts from the end.
    return widen(data[unsigned(at)])


@kernel
def read_u24(data: Bytes, at: int) -> int:
    return read_u8(data, at) << 16 | read_u16(data, at + 1)


@kernel
def read_u48(data: Bytes, at: int) -> int:
    return read_u16(data, at) << 32 | read_u32(data, at + 2)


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
def ahead_of(sequence: int, other: int) -> int:
    """Subtract 32-bit sequence numbers across their wrap-around (RFC 1982)."""
    return ((widen(sequence) - widen(other) + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)


@kernel
def mix(total: int, value: int) -> int:
    """Add a value to a hash, whose high bits are the best. It is the same in every run.

    Folders of parts store such hashes, so a change here needs a new format version.
    """
    product = (unsigned(total) ^ unsigned(value)) * GOLDEN_RATIO
    return widen(product ^ product >> HALF)


@kernel
def hash_bytes(total: int, data: Bytes) -> int:
    total = mix(total, len(data))
    whole_words = len(data) // 8 * 8
    for at in range(0, whole_words, 8):
        total = mix(total, read_i64_little(data, at))
    for at in range(whole_words, len(data)):
        total = mix(total, read_u8(data, at) + 1)
    return total


@kernel
def top_bits(total: int, bits: int) -> int:
    return widen(unsigned(total) * GOLDEN_RATIO >> unsigned(64 - bits))


@kernel
def copy_bytes(source: Bytes, target: Bytes, at: int) -> int:
    """Copy `source` to `target[at:]`, and return the position after it."""
    for index in range(len(source)):
        target[unsigned(at + index)] = source[unsigned(index)]
    return at + len(source)


@kernel
def write_byte(byte: int, text: Bytes, at: int) -> int:
    text[unsigned(at)] = byte
    return at + 1


@kernel
def write_hex(value: int, digits: int, text: Bytes, at: int) -> int:
    for digit in range(digits - 1, -1, -1):
        at = write_byte(read_u8(HEX_DIGITS, value >> 4 * digit & 0xF), text, at)
    return at


@kernel
def lower_case(byte: int) -> int:
    return byte | 0x20 if 0x41 <= byte <= 0x5A else byte
