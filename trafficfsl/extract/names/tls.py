"""The TLS records round a ClientHello."""

from trafficfsl.extract.names.client_hello import CLIENT_HELLO, HANDSHAKE_HEADER_BYTES
from trafficfsl.extract.wire import copy_bytes, read_u8, read_u24
from trafficfsl.kernels import Bytes, kernel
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
