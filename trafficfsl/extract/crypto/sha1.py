"""SHA-1 (FIPS 180-4) of many short messages at once, which lets the processor use vectors.

Each array holds a row of `LANES` words for each step, one word for each message.
"""

import numpy as np

from trafficfsl.extract.crypto.words import rotate_left, word
from trafficfsl.kernels import Record, kernel, outlined_kernel, widen

LANES = 64
BLOCK_WORDS = 16
DIGEST_WORDS = 5
ROUNDS = 80
STAGE = 20 * LANES
INITIAL_HASH = np.array([0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0], np.uint32)

SHA1 = np.dtype(
    [
        ("schedule", "u4", ROUNDS * LANES),  # it starts with the messages, each one padded block
        # The variables a to e are the last five values of a, the older three of them rotated.
        ("history", "u4", (DIGEST_WORDS + ROUNDS) * LANES),
        ("digests", "u4", DIGEST_WORDS * LANES),
    ]
)


@outlined_kernel
def hash_blocks(sha1: Record) -> None:
    for at in range(BLOCK_WORDS * LANES, ROUNDS * LANES):
        mixed = sha1.schedule[at - 3 * LANES] ^ sha1.schedule[at - 8 * LANES]
        mixed ^= sha1.schedule[at - 14 * LANES] ^ sha1.schedule[at - 16 * LANES]
        sha1.schedule[at] = rotate_left(mixed, 1)
    for age in range(DIGEST_WORDS):
        value = rotate_left(INITIAL_HASH[age], 2) if age >= 2 else INITIAL_HASH[age]
        for lane in range(LANES):
            sha1.history[(4 - age) * LANES + lane] = value
    for at in range(STAGE):
        b, c, d = _middle_variables(sha1, at)
        _round(sha1, at, d ^ b & (c ^ d), 0x5A827999)
    for at in range(STAGE, 2 * STAGE):
        b, c, d = _middle_variables(sha1, at)
        _round(sha1, at, b ^ c ^ d, 0x6ED9EBA1)
    for at in range(2 * STAGE, 3 * STAGE):
        b, c, d = _middle_variables(sha1, at)
        _round(sha1, at, b & c | d & (b | c), 0x8F1BBCDC)
    for at in range(3 * STAGE, 4 * STAGE):
        b, c, d = _middle_variables(sha1, at)
        _round(sha1, at, b ^ c ^ d, 0xCA62C1D6)
    for age in range(DIGEST_WORDS):
        for lane in range(LANES):
            last = sha1.history[(ROUNDS + 4 - age) * LANES + lane]
            value = rotate_left(last, 30) if age >= 2 else word(last)
            sha1.digests[age * LANES + lane] = value + INITIAL_HASH[age]


@kernel
def _middle_variables(sha1: Record, at: int) -> tuple[int, int, int]:
    b = word(sha1.history[at + 3 * LANES])
    c = rotate_left(sha1.history[at + 2 * LANES], 30)
    d = rotate_left(sha1.history[at + LANES], 30)
    return b, c, d


@kernel
def _round(sha1: Record, at: int, function: int, constant: int) -> None:
    a = widen(rotate_left(sha1.history[at + 4 * LANES], 5))
    e = widen(rotate_left(sha1.history[at], 30))
    sha1.history[at + 5 * LANES] = a + widen(function) + e + constant + widen(sha1.schedule[at])
