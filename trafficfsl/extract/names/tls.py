"""TLS records, and the names in a ClientHello (RFC 8446, section 4.1.2; RFC 9147, section 5.3)."""

from trafficfsl.extract.names import ja4
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES
from trafficfsl.extract.names.state import SearchStage
from trafficfsl.extract.names.texts import Name, keep_name
from trafficfsl.extract.wire import copy_bytes, read_u8, read_u24
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_i64_little, read_u16

HANDSHAKE_RECORD = 22
MAJOR_VERSION = 3
LAST_MINOR_VERSION = 4
RECORD_HEADER_BYTES = 5
SIGNATURE_BYTES = 11  # a record's header, a hello's, and the version in it
MAX_PREFIX_BYTES = 1024
NOWHERE = -1
EACH_BYTE = 0x0101010101010101
HIGH_BITS = -0x7F7F7F7F7F7F7F80  # 0x80 in each byte

CLIENT_HELLO = 1
HANDSHAKE_HEADER_BYTES = 4
BEFORE_SESSION_ID = 38  # type, length, version and random
SIGNATURE_ALGORITHMS_EXTENSION = 13
SUPPORTED_VERSIONS_EXTENSION = 43

Span = tuple[int, int]  # start and end in the hello


@kernel
def starts_hello(payload: Bytes) -> bool:
    """Match as much as there is: tools that evade filters send the first bytes on their own."""
    return (
        read_u8(payload, 0) == HANDSHAKE_RECORD
        and (len(payload) < 2 or read_u8(payload, 1) == MAJOR_VERSION)
        and (len(payload) < 3 or read_u8(payload, 2) <= LAST_MINOR_VERSION)
        and (len(payload) < 6 or read_u8(payload, RECORD_HEADER_BYTES) == CLIENT_HELLO)
    )


@kernel
def find_hello(payload: Bytes) -> int:
    """Return where a hello starts after a prefix, such as a PROXY header or a SOCKS request."""
    end = min(len(payload) - SIGNATURE_BYTES + 1, MAX_PREFIX_BYTES + 1)
    for start in range(0, end, 8):
        differences = read_i64_little(payload, start) ^ HANDSHAKE_RECORD * EACH_BYTE
        has_zero_byte = (differences - EACH_BYTE) & ~differences & HIGH_BITS
        if has_zero_byte:
            for at in range(start, min(start + 8, end)):
                if starts_hello(payload[at:]) and _is_surely_hello(payload[at:]):
                    return at
    return NOWHERE


@kernel
def _is_surely_hello(record: Bytes) -> bool:
    hello_bytes = HANDSHAKE_HEADER_BYTES + read_u24(record, RECORD_HEADER_BYTES + 1)
    version_at = RECORD_HEADER_BYTES + HANDSHAKE_HEADER_BYTES
    return read_u16(record, 3) <= hello_bytes < 1 << 16 and read_u8(record, version_at) == 3


@kernel
def holds_whole_hello(payload: Bytes) -> bool:
    if len(payload) < SIGNATURE_BYTES:
        return False
    hello_bytes = HANDSHAKE_HEADER_BYTES + read_u24(payload, RECORD_HEADER_BYTES + 1)
    return hello_bytes <= min(read_u16(payload, 3), len(payload) - RECORD_HEADER_BYTES)


@kernel
def join_records(stream: Bytes) -> int:
    """Join handshake records in place, since a hello may span several. Return the end."""
    if len(stream) < RECORD_HEADER_BYTES:
        return 0
    end = min(RECORD_HEADER_BYTES + read_u16(stream, 3), len(stream))
    at = end
    while at + RECORD_HEADER_BYTES <= len(stream) and read_u8(stream, at) == HANDSHAKE_RECORD:
        start = at + RECORD_HEADER_BYTES
        at = start + read_u16(stream, at + 3)
        end = copy_bytes(stream[start:at], stream, end)
    return end


@outlined_kernel
def try_hello(
    shared: Record, search: Record, message: Bytes, is_cut: bool, transport: int
) -> SearchStage:
    """Read `message` if it is a whole ClientHello, or all that the capture has of one."""
    if len(message) < HANDSHAKE_HEADER_BYTES:
        return SearchStage.COLLECTING_HELLO
    length = HANDSHAKE_HEADER_BYTES + read_u24(message, 1)
    if read_u8(message, 0) != CLIENT_HELLO or length > MAX_MESSAGE_BYTES:
        return SearchStage.SEARCHING
    is_whole = len(message) >= length
    if not (is_whole or is_cut):
        return SearchStage.COLLECTING_HELLO
    is_hello = _read_hello(message[:length], is_whole, transport, shared, search.names)
    return SearchStage.FOUND_HELLO if is_hello else SearchStage.SEARCHING


@kernel
def _read_hello(
    hello: Bytes, is_whole: bool, transport: int, shared: Record, names: Record
) -> bool:
    if len(hello) <= BEFORE_SESSION_ID:
        return False
    whole = (0, len(hello))
    at = _vector(hello, whole, BEFORE_SESSION_ID, 1)[1]
    if transport == ja4.OVER_DTLS:
        at = _vector(hello, whole, at, 1)[1]  # the cookie
    ciphers = _vector(hello, whole, at, 2)
    compression = _vector(hello, whole, ciphers[1], 1)
    if compression[0] == compression[1]:
        return False
    extensions = _vector(hello, whole, compression[1], 2)
    # Each of the two is the first entry of a list; a name has a type byte before it.
    name = _vector(hello, _extension(hello, extensions, ja4.SERVER_NAME_EXTENSION), 3, 2)
    alpn = _vector(hello, _extension(hello, extensions, ja4.ALPN_EXTENSION), 2, 1)
    name_bytes = hello[name[0] : _end_if_whole(hello, name)]
    alpn_bytes = hello[alpn[0] : _end_if_whole(hello, alpn)]
    keep_name(shared.texts, names, widen(Name.SERVER_NAME.value), name_bytes)
    keep_name(shared.texts, names, widen(Name.ALPN.value), alpn_bytes)
    if is_whole:
        _list_ja4_inputs(hello, ciphers, extensions, transport, shared.ja4_inputs)
        ja4.write_ja4(shared.ja4_inputs, transport, alpn_bytes)
        keep_name(shared.texts, names, widen(Name.JA4.value), shared.ja4_inputs.ja4[:])
    return True


@kernel
def _end_if_whole(hello: Bytes, value: Span) -> int:
    """Half a name would be a wrong name."""
    return value[1] if value[1] <= len(hello) else value[0]


@kernel
def _list_ja4_inputs(
    hello: Bytes, ciphers: Span, extensions: Span, transport: int, inputs: Record
) -> None:
    versions = _vector(hello, _extension(hello, extensions, SUPPORTED_VERSIONS_EXTENSION), 0, 1)
    _list_codes(hello, versions, inputs.ciphers)  # which is free for the moment
    inputs.version = read_u16(hello, HANDSHAKE_HEADER_BYTES)
    for index in range(inputs.ciphers.count):
        version = inputs.ciphers.values[index]
        counts_down = transport == ja4.OVER_DTLS
        if index == 0 or (version < inputs.version if counts_down else version > inputs.version):
            inputs.version = version
    _list_codes(hello, ciphers, inputs.ciphers)
    algorithms = _extension(hello, extensions, SIGNATURE_ALGORITHMS_EXTENSION)
    _list_codes(hello, _vector(hello, algorithms, 0, 2), inputs.algorithms)
    inputs.extensions.count = 0
    at = extensions[0]
    while at + 4 <= min(extensions[1], len(hello)):
        _add_code(read_u16(hello, at), inputs.extensions)
        at += 4 + read_u16(hello, at + 2)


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
    at = extensions[0]
    end = min(extensions[1], len(hello))
    while at + 4 <= end and read_u16(hello, at) != kind:
        at += 4 + read_u16(hello, at + 2)
    return _vector(hello, (at, end), 2, 2)


@kernel
def _add_code(code: int, codes: Record) -> None:
    is_grease = code & 0x0F0F == 0x0A0A and code >> 8 == code & 0xFF  # RFC 8701
    if not is_grease and codes.count < ja4.MAX_LISTED:
        codes.values[codes.count] = code
        codes.count += 1


@kernel
def _list_codes(hello: Bytes, pairs: Span, codes: Record) -> None:
    codes.count = 0
    for at in range(pairs[0], min(pairs[1], len(hello)) - 1, 2):
        _add_code(read_u16(hello, at), codes)
