"""Reads DNS questions, and remembers which name each client looked up (RFC 1035, 4).

Names lie in a ring, and a table of fixed size leads to them. The oldest give way.
"""

import numpy as np

from trafficfsl.extract.layers.packet import version_of
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES, join_pieces, keep_piece
from trafficfsl.extract.names.texts import MAX_NAME_BYTES, Name, keep_name
from trafficfsl.extract.wire import ahead_of, copy_bytes, lower_case, mix, read_u8, top_bits
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_i64, read_u16, read_u32

DNS_PORTS = (53, 5355)  # and LLMNR, which has the same form
HEADER_BYTES = 12
KIND_MASK = 0xF80F  # whether it is a response, the operation and the error
PLAIN_RESPONSE = 0x8000
OPERATION_MASK = 0x7800
INTERNET_CLASS = 1
POINTER = 0xC0
LONGEST_LABEL = 63
TYPE_A = 1
TYPE_AAAA = 28
RECORD_FIELDS_BYTES = 10
DOT = ord(".")
BUCKET_BITS = 16
WAYS = 4
RING_BYTES = 8 << 20

ANSWERS = np.dtype(
    [
        ("ring_at", "i8"),  # ever
        ("has_names_by_mac", "u1", 8),  # for addresses of each IP version
        # For each way of each bucket, a hash of the client and the address, and the name's place.
        ("entries", "i8", 2 * WAYS << BUCKET_BITS),
        ("ring", "u1", RING_BYTES + MAX_NAME_BYTES + 1),  # each name after its length
    ]
)

LENGTH_BYTES = 2


@kernel
def asker_by_address(flow: Record, side: int, network: int) -> int:
    total = mix(widen(flow.capture) << 32 | network, flow.key[2 * side])
    return mix(total, flow.key[2 * side + 1])


@kernel
def asker_by_mac(flow: Record, mac: int) -> int:
    return mix(mix(-1, flow.capture), mac)


@kernel
def _starts_response(message: Bytes) -> bool:
    """Tell whether the bytes start as a successful response to one question does."""
    if len(message) < HEADER_BYTES:
        return False
    return read_u16(message, 2) & KIND_MASK == PLAIN_RESPONSE and read_u16(message, 4) == 1


@outlined_kernel
def keep_question(shared: Record, names: Record, message: Bytes) -> None:
    """Keep the name that a query asks for, or that its response repeats."""
    if len(message) < HEADER_BYTES:
        return
    if read_u16(message, 2) & OPERATION_MASK == 0 and read_u16(message, 4) == 1:
        end = _copy_name(message, HEADER_BYTES, shared.name[:]) + 4
        if end <= len(message) and read_u16(message, end - 2) == INTERNET_CLASS:
            name = shared.name[1 : 1 + widen(shared.name[0])]
            keep_name(shared.texts, names, widen(Name.DNS_QUERY.value), name)


@outlined_kernel
def read_response(answers: Record, message: Bytes, flow: Record, asker: int, mac: int) -> None:
    """Note the addresses in a response to `asker`, under the name that it asked for.

    A host that asks over one version of IP for the other's addresses is known again by its MAC.
    """
    if not _starts_response(message):
        return
    name_at = answers.ring_at
    name = answers.ring[name_at % RING_BYTES :]
    at = _copy_name(message, HEADER_BYTES, name) + 4
    if name[0] == 0:
        return
    for _ in range(read_u16(message, 6)):
        at = _skip_name(message, at) + RECORD_FIELDS_BYTES
        if at > len(message) or at + read_u16(message, at - 2) > len(message):
            return
        kind = read_u16(message, at - RECORD_FIELDS_BYTES)
        length = read_u16(message, at - 2)
        is_ipv4 = kind == TYPE_A and length == 4
        if is_ipv4 or (kind == TYPE_AAAA and length == 16):
            high = 0 if is_ipv4 else read_i64(message, at)
            low = read_u32(message, at) if is_ipv4 else read_i64(message, at + 8)
            is_own_version = is_ipv4 == (version_of(flow.key) == 4)
            if is_own_version or mac != 0:
                client = asker if is_own_version else asker_by_mac(flow, mac)
                answers.has_names_by_mac[4 if is_ipv4 else 6] |= not is_own_version
                _remember(answers, _tag_of(client, high, low), name_at)
                answers.ring_at = name_at + 1 + widen(name[0])
        at += length


@kernel
def _copy_name(message: Bytes, at: int, name: Bytes) -> int:
    """Write a question's name with dots, in lower case, after its length. Return its end."""
    name[0] = 0
    length = 0
    while at < len(message) and read_u8(message, at) != 0:
        end = at + 1 + read_u8(message, at)
        if end - at > 1 + LONGEST_LABEL or end > len(message) or length + end - at > MAX_NAME_BYTES:
            return len(message)
        for index in range(at + 1, end):
            length += 1
            name[length] = lower_case(read_u8(message, index))
        length += 1
        name[length] = DOT
        at = end
    name[0] = max(length - 1, 0)
    return at + 1


@kernel
def _skip_name(message: Bytes, at: int) -> int:
    while at < len(message) and 0 < read_u8(message, at) < POINTER:
        at += 1 + read_u8(message, at)
    return at + (2 if at < len(message) and read_u8(message, at) >= POINTER else 1)


@kernel
def _tag_of(asker: int, high: int, low: int) -> int:
    return mix(mix(asker, high), low) | 1


@kernel
def _remember(answers: Record, tag: int, name_at: int) -> None:
    first = 2 * WAYS * top_bits(tag, BUCKET_BITS)
    at = first
    while at < first + 2 * (WAYS - 1) and answers.entries[at] != tag:
        at += 2
    for moved in range(at + 1, first + 1, -1):  # the newest comes first
        answers.entries[moved] = answers.entries[moved - 2]
    answers.entries[first] = tag
    answers.entries[first + 1] = name_at


@kernel
def find_name(answers: Record, asker: int, high: int, low: int) -> tuple[int, int]:
    """Return where in the ring the name lies that `asker` last looked up for an address."""
    tag = _tag_of(asker, high, low)
    first = 2 * WAYS * top_bits(tag, BUCKET_BITS)
    start = 0
    length = 0
    for at in range(first, first + 2 * WAYS, 2):
        age = answers.ring_at - answers.entries[at + 1]
        if answers.entries[at] == tag and age < RING_BYTES - MAX_NAME_BYTES - 1:
            start = answers.entries[at + 1] % RING_BYTES + 1
            length = widen(answers.ring[start - 1])
    return start, start + length


@kernel
def join_segment(pieces: Record, search: Record, packet: Record, segment: Bytes) -> int:
    """Fill `pieces.message` from the start of the unfinished message. Return the length.

    In a TCP stream, each message follows its length (RFC 7766, section 8).
    """
    side = widen(packet.side)
    position = widen(packet.sequence)
    offset = ahead_of(position, search.dns_position)
    continues = search.dns_sender == side + 1 and 0 <= offset < MAX_MESSAGE_BYTES
    if not continues or _starts_response(segment[LENGTH_BYTES:]):  # as after a loss
        search.dns_position = position
        if end_of_message(segment, 0) <= len(segment):
            return copy_bytes(segment[:MAX_MESSAGE_BYTES], pieces.message[:], 0)
    keep_piece(pieces, search, side, position, segment)
    return join_pieces(pieces, search, side, widen(search.dns_position))


@kernel
def end_of_message(stream: Bytes, at: int) -> int:
    """It lies past the stream if the message is unfinished."""
    return at + LENGTH_BYTES + (read_u16(stream, at) if at + LENGTH_BYTES <= len(stream) else 0)


@kernel
def keep_rest(pieces: Record, search: Record, side: int, stream: Bytes, read_bytes: int) -> None:
    """Keep the start of the unfinished message, if the stream ends in one."""
    search.dns_sender = side + 1 if read_bytes < len(stream) else 0
    if read_bytes > 0:
        search.dns_position += read_bytes
        search.piece_count = 0
        search.last_piece = 0
        if read_bytes < len(stream):
            keep_piece(pieces, search, side, widen(search.dns_position), stream[read_bytes:])
