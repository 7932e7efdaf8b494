"""AES-128 encryption (FIPS 197) by tables, and counter mode."""

import numpy as np

from trafficfsl.extract.crypto.words import rotate_left, word
from trafficfsl.extract.wire import read_u8, write_byte
from trafficfsl.kernels import Array, Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_u32, write_u32

AES_BLOCK_BYTES = 16
KEY_BYTES = 16
NONCE_BYTES = 12
ROUNDS = 10

AES = np.dtype([("round_keys", "u4", 4 * (ROUNDS + 1)), ("output", "u1", AES_BLOCK_BYTES)])


def _doubled(value: int) -> int:
    return (value << 1) ^ (0x11B if value & 0x80 else 0)


def _substitution_box() -> Array:
    powers_of_3 = [1]
    for _ in range(254):
        powers_of_3.append(powers_of_3[-1] ^ _doubled(powers_of_3[-1]))
    inverses = np.zeros(256, np.int64)
    inverses[powers_of_3] = np.roll(powers_of_3[::-1], 1)
    spread = np.bitwise_xor.reduce([inverses << shift for shift in range(5)])
    return np.asarray((spread ^ spread >> 8 ^ 0x63) & 0xFF, np.uint32)


def _round_table(box: Array) -> Array:
    """Return what substituting and mixing make of each byte, for each of a column's four rows."""
    twice = np.array([_doubled(value) for value in box.tolist()], np.uint32)
    first_row = twice << 24 | box << 16 | box << 8 | twice ^ box
    other_rows = [first_row >> bits | first_row << 32 - bits for bits in (8, 16, 24)]
    return np.concatenate([first_row, *other_rows])


BOX = _substitution_box()
ROUND_TABLE = _round_table(BOX)


@outlined_kernel
def expand_key(key: Bytes, aes: Record) -> None:
    words = aes.round_keys
    for index in range(4):
        words[index] = read_u32(key, 4 * index)
    constant = 1
    for index in range(4, 4 * (ROUNDS + 1)):
        last = widen(words[index - 1])
        if index % 4 == 0:
            last = widen(rotate_left(last, 8))
            last = _substitute(last, last, last, last) ^ constant << 24
            constant = constant << 1 ^ (0x11B if constant & 0x80 else 0)
        words[index] = widen(words[index - 4]) ^ last


@outlined_kernel
def encrypt_block(aes: Record, start: Bytes, last_word: int) -> None:
    """Fill `aes.output` from a block given as its first 12 bytes and its last word."""
    keys = aes.round_keys
    a = read_u32(start, 0) ^ widen(keys[0])
    b = read_u32(start, 4) ^ widen(keys[1])
    c = read_u32(start, 8) ^ widen(keys[2])
    d = last_word ^ widen(keys[3])
    for at in range(4, 4 * ROUNDS, 4):
        a, b, c, d = (
            _mix_column(a, b, c, d) ^ widen(keys[at]),
            _mix_column(b, c, d, a) ^ widen(keys[at + 1]),
            _mix_column(c, d, a, b) ^ widen(keys[at + 2]),
            _mix_column(d, a, b, c) ^ widen(keys[at + 3]),
        )
    write_u32(_substitute(a, b, c, d) ^ widen(keys[4 * ROUNDS]), aes.output[:], 0)
    write_u32(_substitute(b, c, d, a) ^ widen(keys[4 * ROUNDS + 1]), aes.output[:], 4)
    write_u32(_substitute(c, d, a, b) ^ widen(keys[4 * ROUNDS + 2]), aes.output[:], 8)
    write_u32(_substitute(d, a, b, c) ^ widen(keys[4 * ROUNDS + 3]), aes.output[:], 12)


@kernel
def apply_counter_mode(
    aes: Record, nonce: Bytes, counter: int, source: Bytes, target: Bytes
) -> None:
    for at in range(0, len(source), AES_BLOCK_BYTES):
        encrypt_block(aes, nonce, counter + at // AES_BLOCK_BYTES)
        if at + AES_BLOCK_BYTES <= len(source):
            for index in range(0, AES_BLOCK_BYTES, 4):
                mask = read_u32(aes.output[:], index)
                write_u32(read_u32(source, at + index) ^ mask, target, at + index)
        else:
            for index in range(len(source) - at):
                mask = read_u8(aes.output[:], index)
                write_byte(read_u8(source, at + index) ^ mask, target, at + index)


@kernel
def _mix_column(a: int, b: int, c: int, d: int) -> int:
    upper = word(ROUND_TABLE[a >> 24 & 0xFF]) ^ word(ROUND_TABLE[256 + (b >> 16 & 0xFF)])
    lower = word(ROUND_TABLE[512 + (c >> 8 & 0xFF)]) ^ word(ROUND_TABLE[768 + (d & 0xFF)])
    return widen(upper ^ lower)


@kernel
def _substitute(a: int, b: int, c: int, d: int) -> int:
    upper = widen(BOX[a >> 24 & 0xFF]) << 24 | widen(BOX[b >> 16 & 0xFF]) << 16
    return upper | widen(BOX[c >> 8 & 0xFF]) << 8 | widen(BOX[d & 0xFF])
