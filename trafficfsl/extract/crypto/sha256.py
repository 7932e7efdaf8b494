"""SHA-256 (FIPS 180-4), and HMAC (RFC 2104) of short messages with it."""

import math

import numpy as np

from trafficfsl.extract.crypto.words import rotate_right, word
from trafficfsl.extract.wire import copy_bytes
from trafficfsl.kernels import Array, Bytes, Record, kernel, outlined_kernel
from trafficfsl.kernels.memory import read_u32, write_u32

BLOCK_BYTES = 64
DIGEST_BYTES = 32
LENGTH_BYTES = 8
INNER_PAD = 0x36
OUTER_PAD = 0x5C
PRIMES = [n for n in range(2, 312) if all(n % factor for factor in range(2, math.isqrt(n) + 1))]
# The first 32 bits of the fractions of their square and cube roots.
INITIAL_HASH = (np.sqrt(PRIMES[:8]) % 1 * 2**32).astype(np.uint32)
ROUND_CONSTANTS = (np.cbrt(PRIMES) % 1 * 2**32).astype(np.uint32)

SHA256 = np.dtype(
    [
        ("state", "u4", 8),
        ("schedule", "u4", 64),
        ("block", "u1", BLOCK_BYTES),
        ("digest", "u1", DIGEST_BYTES),
    ]
)
# The states after the key's two padded blocks, which all messages under that key share.
HMAC_KEY = np.dtype([("inner", "u4", 8), ("outer", "u4", 8)])


@kernel
def hash_message(message: Bytes, sha: Record) -> None:
    """Fill `sha.digest`."""
    _copy_state(INITIAL_HASH, sha.state[:])
    _finish(message, 0, sha)


@outlined_kernel
def prepare_key(secret: Bytes, key: Record, sha: Record) -> None:
    """`secret` is at most a block long, and may be `sha.digest`."""
    _absorb_key(secret, INNER_PAD, sha)
    _copy_state(sha.state[:], key.inner[:])
    _absorb_key(secret, OUTER_PAD, sha)
    _copy_state(sha.state[:], key.outer[:])


@outlined_kernel
def authenticate(key: Record, message: Bytes, sha: Record) -> None:
    """Fill `sha.digest` with the message's HMAC."""
    _copy_state(key.inner[:], sha.state[:])
    _finish(message, BLOCK_BYTES, sha)
    _copy_state(key.outer[:], sha.state[:])
    _finish(sha.digest[:], BLOCK_BYTES, sha)


@kernel
def _copy_state(source: Array, target: Array) -> None:
    for index in range(8):
        target[index] = source[index]


@kernel
def _absorb_key(secret: Bytes, pad: int, sha: Record) -> None:
    _copy_state(INITIAL_HASH, sha.state[:])
    for index in range(BLOCK_BYTES):
        sha.block[index] = pad
    for index in range(len(secret)):
        sha.block[index] = secret[index] ^ pad
    _compress(sha.block[:], sha)


@outlined_kernel
def _finish(message: Bytes, bytes_before: int, sha: Record) -> None:
    whole_bytes = len(message) // BLOCK_BYTES * BLOCK_BYTES
    for at in range(0, whole_bytes, BLOCK_BYTES):
        _compress(message[at:], sha)
    block = sha.block[:]
    _clear(block)
    end = copy_bytes(message[whole_bytes:], block, 0)
    block[end] = 0x80
    if end >= BLOCK_BYTES - LENGTH_BYTES:
        _compress(block, sha)
        _clear(block)
    write_u32(8 * (bytes_before + len(message)), block, BLOCK_BYTES - 4)
    _compress(block, sha)
    for index in range(8):
        write_u32(sha.state[index], sha.digest[:], 4 * index)


@kernel
def _clear(block: Bytes) -> None:
    for index in range(BLOCK_BYTES):
        block[index] = 0


@outlined_kernel
def _compress(block: Bytes, sha: Record) -> None:
    """The names are the standard's."""
    w = sha.schedule
    state = sha.state
    for t in range(16):
        w[t] = read_u32(block, 4 * t)
    a, b, c, d = word(state[0]), word(state[1]), word(state[2]), word(state[3])
    e, f, g, h = word(state[4]), word(state[5]), word(state[6]), word(state[7])
    for t in range(64):
        if t >= 16:  # here and not beforehand, so that it overlaps with the rounds
            older = word(w[t - 15])
            newer = word(w[t - 2])
            sigma_0 = rotate_right(older, 7) ^ rotate_right(older, 18) ^ older >> word(3)
            sigma_1 = rotate_right(newer, 17) ^ rotate_right(newer, 19) ^ newer >> word(10)
            w[t] = word(w[t - 16]) + sigma_0 + word(w[t - 7]) + sigma_1
        sum_0 = rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)
        sum_1 = rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)
        choice = g ^ e & (f ^ g)
        majority = a & b | c & (a | b)
        t1 = word(h + word(ROUND_CONSTANTS[t]) + word(w[t]) + choice + sum_1)
        h, g, f, e = g, f, e, word(d + t1)
        d, c, b, a = c, b, a, word(t1 + majority + sum_0)
    for index, value in enumerate((a, b, c, d, e, f, g, h)):
        state[index] += value
