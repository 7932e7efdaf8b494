"""The JA4 fingerprint of a TLS client, as FoxIO's JA4 specification defines it."""

import numpy as np

from trafficfsl.extract.crypto.sha256 import SHA256, hash_message
from trafficfsl.extract.wire import (
    copy_bytes,
    lower_case,
    mix,
    read_u8,
    top_bits,
    write_byte,
    write_hex,
)
from trafficfsl.kernels import Array, Bytes, Record, kernel, outlined_kernel, widen

OVER_TCP = ord("t")
OVER_QUIC = ord("q")
OVER_DTLS = ord("d")
TO_DOMAIN = ord("d")
TO_ADDRESS = ord("i")
ZERO = ord("0")
COMMA = ord(",")
UNDERSCORE = ord("_")
SERVER_NAME_EXTENSION = 0
ALPN_EXTENSION = 16
MAX_LISTED = 512  # ciphers, extensions or algorithms; no real client comes near
DIGEST_DIGITS = 12
DIGESTS_BYTES = 2 * (1 + DIGEST_DIGITS)
JA4_BYTES = 10 + DIGESTS_BYTES
CACHE_BITS = 10
VERSIONS = {
    0x0304: b"13",
    0x0303: b"12",
    0x0302: b"11",
    0x0301: b"10",
    0x0300: b"s3",
    0x0002: b"s2",
    0xFEFF: b"d1",
    0xFEFD: b"d2",
    0xFEFC: b"d3",
}
VERSION_NUMBERS = np.array(list(VERSIONS))
VERSION_LETTERS = np.frombuffer(b"".join(VERSIONS.values()) + b"00", np.uint8)

CODES = np.dtype([("count", "i8"), ("values", "u2", MAX_LISTED)])
JA4_INPUTS = np.dtype(
    [
        ("version", "i8"),
        ("ciphers", CODES),
        ("extensions", CODES),
        ("algorithms", CODES),
        ("sha", SHA256),
        ("hashed_text", "u1", 2 * 5 * MAX_LISTED),
        ("ja4", "u1", JA4_BYTES),
        # There are few kinds of client, however many connections.
        ("cached_lists", "i8", 1 << CACHE_BITS),
        ("cached_digests", "u1", DIGESTS_BYTES << CACHE_BITS),
    ],
    align=True,
)


@outlined_kernel
def write_ja4(inputs: Record, transport: int, alpn: Bytes) -> None:
    """Fill `inputs.ja4` from the version and the three lists, which hold no GREASE."""
    ciphers = inputs.ciphers.values[: inputs.ciphers.count]
    extensions = inputs.extensions.values[: inputs.extensions.count]
    algorithms = inputs.algorithms.values[: inputs.algorithms.count]
    ja4 = inputs.ja4[:]
    at = write_byte(transport, ja4, 0)
    at = _write_version(inputs.version, ja4, at)
    has_name = False
    for code in extensions:
        has_name |= code == SERVER_NAME_EXTENSION
    at = write_byte(TO_DOMAIN if has_name else TO_ADDRESS, ja4, at)
    at = _write_count(len(ciphers), ja4, at)
    at = _write_count(len(extensions), ja4, at)
    at = _write_alpn_ends(alpn, ja4, at)
    lists = _hash_lists(ciphers, extensions, algorithms)
    index = top_bits(lists, CACHE_BITS)
    digests = inputs.cached_digests[index * DIGESTS_BYTES : (index + 1) * DIGESTS_BYTES]
    if inputs.cached_lists[index] != lists:
        inputs.cached_lists[index] = lists
        _write_digests(ciphers, extensions, algorithms, inputs, digests)
    copy_bytes(digests, ja4, at)


@kernel
def _write_version(version: int, text: Bytes, at: int) -> int:
    index = 0
    while index < len(VERSION_NUMBERS) and VERSION_NUMBERS[index] != version:
        index += 1
    return copy_bytes(VERSION_LETTERS[2 * index : 2 * index + 2], text, at)


@kernel
def _write_count(count: int, text: Bytes, at: int) -> int:
    at = write_byte(ZERO + min(count, 99) // 10, text, at)
    return write_byte(ZERO + min(count, 99) % 10, text, at)


@kernel
def _is_alphanumeric(byte: int) -> bool:
    return 0x30 <= byte <= 0x39 or 0x61 <= lower_case(byte) <= 0x7A


@kernel
def _write_alpn_ends(alpn: Bytes, text: Bytes, at: int) -> int:
    if len(alpn) == 0:
        return write_hex(0, 2, text, at)
    first = read_u8(alpn, 0)
    last = read_u8(alpn, len(alpn) - 1)
    if _is_alphanumeric(first) and _is_alphanumeric(last):
        return write_byte(last, text, write_byte(first, text, at))
    return write_hex(first & 0xF0 | last & 0x0F, 2, text, at)


@kernel
def _hash_lists(ciphers: Array, extensions: Array, algorithms: Array) -> int:
    """Browsers shuffle their extensions, so only the algorithms' order counts here."""
    total = 1
    for code in ciphers:
        total += mix(mix(1 << 16, code), 1)
    for code in extensions:
        total += mix(mix(2 << 16, code), 1)
    for code in algorithms:
        total = mix(total, code)
    return total | 1


@kernel
def _write_digests(
    ciphers: Array, extensions: Array, algorithms: Array, inputs: Record, digests: Bytes
) -> None:
    text = inputs.hashed_text[:]
    _sort(ciphers)
    end = _write_codes(ciphers, False, text, 0)
    at = _write_digest(text[:end], inputs.sha, digests, 0)
    _sort(extensions)
    end = _write_codes(extensions, True, text, 0)
    if end > 0 and len(algorithms) > 0:
        end = write_byte(UNDERSCORE, text, end)
        end = _write_codes(algorithms, False, text, end)
    _write_digest(text[:end], inputs.sha, digests, at)


@outlined_kernel
def _sort(codes: Array) -> None:
    for end in range(1, len(codes)):
        code = codes[end]
        at = end
        while at > 0 and codes[at - 1] > code:
            codes[at] = codes[at - 1]
            at -= 1
        codes[at] = code


@outlined_kernel
def _write_codes(codes: Array, are_extensions: bool, text: Bytes, start: int) -> int:
    at = start
    for code in codes:
        if not (are_extensions and widen(code) in (SERVER_NAME_EXTENSION, ALPN_EXTENSION)):
            if at > start:
                at = write_byte(COMMA, text, at)
            at = write_hex(widen(code), 4, text, at)
    return at


@outlined_kernel
def _write_digest(message: Bytes, sha: Record, text: Bytes, at: int) -> int:
    hash_message(message, sha)
    at = write_byte(UNDERSCORE, text, at)
    for index in range(DIGEST_DIGITS // 2):
        at = write_hex(widen(sha.digest[index]) if len(message) else 0, 2, text, at)
    return at
