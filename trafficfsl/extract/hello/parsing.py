"""Reads a ClientHello (RFC 8446, section 4.1.2) into two lines of ASCII text.

The first line is the server name. The second is the first ALPN value, a tab, and the
fingerprint's makings: transport letter, version, ciphers, extensions and signature algorithms,
apart by spaces, in hexadecimal and without GREASE. A hello that is cut short has no makings.
"""

from trafficfsl.extract.wire import read_u8, read_u16, write_byte, write_hex
from trafficfsl.kernels import Bytes, Int32s, kernel

SERVER_NAME, SIGNATURE_ALGORITHMS, ALPN, SUPPORTED_VERSIONS = 0, 13, 16, 43
BEFORE_SESSION_ID = 38  # type, length, version and random
MAX_NAME_BYTES = 255
MAX_LISTED = 512  # ciphers, extensions or algorithms; no real client comes near
MAX_TEXT_BYTES = 2 * 4 * MAX_NAME_BYTES + 3 * 5 * MAX_LISTED + 32
NEWLINE, TAB, SPACE, COMMA, BACKSLASH, LETTER_X = b"\n\t ,\\x"

Span = tuple[int, int]  # start and end in the hello


@kernel
def describe_hello(
    hello: Bytes, is_whole: bool, transport: int, codes: Int32s, text: Bytes, at: int
) -> int:
    """Write the two lines at `text[at]`, and return their end, or `at` if it is no hello."""
    if len(hello) <= BEFORE_SESSION_ID:
        return at
    whole = (0, len(hello))
    session_id = _vector(hello, whole, BEFORE_SESSION_ID, 1)
    ciphers = _vector(hello, whole, session_id[1], 2)
    compression = _vector(hello, whole, ciphers[1], 1)
    if compression[0] == compression[1]:
        return at
    extensions = _vector(hello, whole, compression[1], 2)
    # Each of the two is the first entry of a list; a name has a type byte before it.
    at = _write_text(
        hello, _vector(hello, _extension(hello, extensions, SERVER_NAME), 3, 2), text, at
    )
    at = write_byte(NEWLINE, text, at)
    at = _write_text(hello, _vector(hello, _extension(hello, extensions, ALPN), 2, 1), text, at)
    at = write_byte(TAB, text, at)
    if is_whole:
        at = write_byte(SPACE, text, write_byte(transport, text, at))
        versions = _vector(hello, _extension(hello, extensions, SUPPORTED_VERSIONS), 0, 1)
        count = _list_codes(hello, versions, codes)
        version = 0 if count else read_u16(hello, 4)
        for index in range(count):
            version = max(version, codes[index])
        at = write_hex(version, 4, text, at)
        at = _write_codes(codes[: _list_codes(hello, ciphers, codes)], False, text, at)
        # Browsers shuffle their extensions. Sorted, their makings repeat and are hashed once.
        at = _write_codes(codes[: _list_extensions(hello, extensions, codes)], True, text, at)
        algorithms = _vector(hello, _extension(hello, extensions, SIGNATURE_ALGORITHMS), 0, 2)
        at = _write_codes(codes[: _list_codes(hello, algorithms, codes)], False, text, at)
    return write_byte(NEWLINE, text, at)


@kernel
def _vector(hello: Bytes, within: Span, offset: int, length_bytes: int) -> Span:
    """Return the bytes that the length at `offset` announces, which may reach past the hello."""
    start = within[0] + offset + length_bytes
    if start > min(within[1], len(hello)):
        return len(hello), len(hello)
    length = read_u16(hello, start - 2) if length_bytes == 2 else read_u8(hello, start - 1)
    return start, start + length


@kernel
def _extension(hello: Bytes, extensions: Span, kind: int) -> Span:
    at, end = extensions[0], min(extensions[1], len(hello))
    while at + 4 <= end and read_u16(hello, at) != kind:
        at += 4 + read_u16(hello, at + 2)
    return _vector(hello, (at, end), 2, 2)


@kernel
def _keep(code: int, codes: Int32s, count: int) -> int:
    is_grease = code & 0x0F0F == 0x0A0A and code >> 8 == code & 0xFF  # RFC 8701
    if is_grease or count == MAX_LISTED:
        return count
    codes[count] = code
    return count + 1


@kernel
def _list_codes(hello: Bytes, pairs: Span, codes: Int32s) -> int:
    count = 0
    for at in range(pairs[0], min(pairs[1], len(hello)) - 1, 2):
        count = _keep(read_u16(hello, at), codes, count)
    return count


@kernel
def _list_extensions(hello: Bytes, extensions: Span, codes: Int32s) -> int:
    at, count = extensions[0], 0
    while at + 4 <= min(extensions[1], len(hello)):
        count = _keep(read_u16(hello, at), codes, count)
        at += 4 + read_u16(hello, at + 2)
    return count


@kernel
def _write_codes(codes: Int32s, in_order: bool, text: Bytes, at: int) -> int:
    for end in range(1, len(codes) if in_order else 0):
        while end > 0 and codes[end - 1] > codes[end]:
            codes[end - 1], codes[end] = codes[end], codes[end - 1]
            end -= 1
    at = write_byte(SPACE, text, at)
    for index, code in enumerate(codes):
        at = write_hex(code + 0, 4, text, write_byte(COMMA, text, at) if index else at)
    return at


@kernel
def _write_text(hello: Bytes, value: Span, text: Bytes, at: int) -> int:
    """Copy bytes that anyone may have chosen, with all but printable ASCII as \\xNN."""
    if value[1] > len(hello):
        return at  # half a name would be a wrong name
    for index in range(value[0], min(value[1], value[0] + MAX_NAME_BYTES)):
        byte = read_u8(hello, index)
        if SPACE <= byte < 0x7F and byte != BACKSLASH:
            at = write_byte(byte, text, at)
        else:
            at = write_hex(
                byte, 2, text, write_byte(LETTER_X, text, write_byte(BACKSLASH, text, at))
            )
    return at
