"""Finds QUIC Initial packets, their frames and the ClientHello in them (RFC 9000, 17.2 and 19)."""

from enum import IntEnum

from trafficfsl.extract.layers.packet import leading
from trafficfsl.extract.names import initial_keys
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES, join_pieces, keep_piece
from trafficfsl.extract.names.initial_keys import MAX_ID_BYTES, Salt
from trafficfsl.extract.names.ja4 import OVER_QUIC
from trafficfsl.extract.names.state import MAX_DATAGRAM_BYTES, SearchStage
from trafficfsl.extract.names.tls import try_hello
from trafficfsl.extract.wire import copy_bytes, hash_bytes, read_u8, top_bits
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_i64_little, read_u32

VERSION_1 = 0x00000001
VERSION_2 = 0x6B3343CF
DRAFT = 0xFF000000
MVFST = 0xFACEB000  # Meta's versions are this plus a small number
MVFST_PRIMING = 0xFACEFEED
NO_SALT = -1
LONG_HEADER = 0x80
ID_AT = 6
TAG_BYTES = 16
SMALLEST_PROTECTED_BYTES = 20  # what header protection samples, and the bytes before that
MAX_INITIALS_TRIED = 32  # for one flow


@kernel
def _salt_of(version: int) -> int:
    if version == VERSION_2:
        return Salt.VERSION_2.value
    if version in (VERSION_1, DRAFT + 33, DRAFT + 34, MVFST + 3, MVFST + 4, MVFST_PRIMING):
        return Salt.VERSION_1.value
    if DRAFT + 29 <= version <= DRAFT + 32:
        return Salt.DRAFT_29.value
    if DRAFT + 23 <= version <= DRAFT + 28 or MVFST + 2 <= version <= MVFST + 0xFF:
        return Salt.DRAFT_23.value
    return Salt.DRAFT_22.value if version in (DRAFT + 22, MVFST + 1) else NO_SALT


@kernel
def has_long_header(lead: int) -> bool:
    return (
        leading(lead, 1) & LONG_HEADER != 0 and _salt_of(leading(lead, 5) & 0xFFFFFFFF) != NO_SALT
    )


@outlined_kernel
def read_datagram(shared: Record, search: Record, side: int, datagram: Bytes) -> None:
    """Packets may share a datagram, and offload may merge datagrams with their padding."""
    version = read_u32(datagram, 1) if len(datagram) > ID_AT else 0
    initial_type = 1 if version == VERSION_2 else 0  # RFC 9369
    at = 0
    while at + ID_AT < len(datagram) and search.initials_tried < MAX_INITIALS_TRIED:
        if search.stage == SearchStage.FOUND_HELLO:
            return
        if read_u32(datagram, at + 1) == version:
            first_byte = read_u8(datagram, at)
            if first_byte & LONG_HEADER and first_byte >> 4 & 3 == initial_type:
                at += _read_initial(shared, search, side, _salt_of(version), datagram[at:]) - 1
        at += 1


@kernel
def _read_initial(shared: Record, search: Record, side: int, salt: int, packet: Bytes) -> int:
    """Return the length of the packet, or 1 if it is none."""
    id_end = ID_AT + read_u8(packet, ID_AT - 1)
    if id_end > ID_AT + MAX_ID_BYTES or id_end >= len(packet):
        return 1
    token_bytes, token_at = _read_varint(packet, id_end + 1 + read_u8(packet, id_end))
    length, number_at = _read_varint(packet, token_at + token_bytes)
    end = number_at + length
    if not SMALLEST_PROTECTED_BYTES <= length <= MAX_DATAGRAM_BYTES or end > len(packet):
        return 1
    search.initials_tried += 1
    first_byte = read_u8(packet, 0)
    protected = packet[number_at:end]
    # The keys outlast the ID that gave them, unless the server asks for a retry.
    known_id = search.connection_id[: search.id_length]
    own_id = packet[ID_AT:id_end]
    frame_bytes = 0
    if search.first_handshake != 0:
        frame_bytes = _open(shared, search, salt, known_id, first_byte, protected)
    earlier_handshake = _handshake_of(known_id)
    if frame_bytes == 0:
        frame_bytes = _open(shared, search, salt, own_id, first_byte, protected)
        if frame_bytes == 0:
            return end
        search.id_length = copy_bytes(own_id, search.connection_id[:], 0)
    handshake = _handshake_of(search.connection_id[: search.id_length])
    frames = shared.plaintext[:frame_bytes]
    if search.first_handshake == 0:
        search.first_handshake = handshake
    elif read_u8(frames, 0) in ACK_TYPES:  # a new handshake would have nothing to acknowledge
        handshake = earlier_handshake
    _read_frames(shared, search, side, handshake, frames)
    return end


@kernel
def _handshake_of(connection_id: Bytes) -> int:
    return top_bits(hash_bytes(1, connection_id), 32) | 1


@outlined_kernel
def _open(
    shared: Record, search: Record, salt: int, keyed_by: Bytes, first_byte: int, protected: Bytes
) -> int:
    """Fill `shared.plaintext` and return its length, or 0 if these are not the packet's keys."""
    keys = shared.keys
    origin = hash_bytes(salt + 1 << 8, keyed_by) | 1
    if keys.origin != origin:
        keys.origin = origin
        initial_keys.derive(keys, salt, keyed_by)
    sent_number, width = initial_keys.unmask_number(keys, first_byte, protected)
    ciphertext = protected[width : len(protected) - TAG_BYTES]
    plaintext = shared.plaintext[: len(ciphertext)]
    number = _whole_number(sent_number, width, widen(search.next_packet_number))
    if not _decrypts(keys, number, ciphertext, plaintext):
        if number == sent_number or not _decrypts(keys, sent_number, ciphertext, plaintext):
            return 0
        number = sent_number
    search.next_packet_number = number + 1
    return len(plaintext)


@kernel
def _whole_number(sent_number: int, width: int, expected: int) -> int:
    """Return the number closest to the expected one that ends so (RFC 9000, appendix A.3)."""
    window = 1 << 8 * width
    number = expected + (sent_number - expected + window // 2) % window - window // 2
    return number if number >= 0 else sent_number


@kernel
def _decrypts(keys: Record, number: int, ciphertext: Bytes, plaintext: Bytes) -> bool:
    initial_keys.decrypt(keys, number, ciphertext[:1], plaintext)
    if len(plaintext) == 0 or read_u8(plaintext, 0) not in FRAME_TYPES:
        return False
    initial_keys.decrypt(keys, number, ciphertext, plaintext)
    return _are_frames(plaintext)


@kernel
def _read_frames(shared: Record, search: Record, side: int, handshake: int, frames: Bytes) -> None:
    at = 0
    stage = SearchStage.COLLECTING_HELLO
    while at < len(frames) and stage != SearchStage.FOUND_HELLO:
        end = _end_of_frame(frames, at)
        if read_u8(frames, at) == FrameType.CRYPTO:
            offset, length_at = _read_varint(frames, at + 1)
            content = frames[_read_varint(frames, length_at)[1] : end]
            if offset == 0:
                stage = try_hello(shared, search, content, False, widen(OVER_QUIC))
            if stage != SearchStage.FOUND_HELLO and offset < MAX_MESSAGE_BYTES:
                keep_piece(shared.pieces, search, handshake, offset, content)
        at = end
    if stage != SearchStage.FOUND_HELLO:
        message = shared.pieces.message[: join_pieces(shared.pieces, search, handshake, widen(0))]
        stage = try_hello(shared, search, message, False, widen(OVER_QUIC))
    search.sender = side
    # A later handshake's names stand only until the first one's are whole.
    if stage == SearchStage.FOUND_HELLO and handshake == search.first_handshake:
        search.stage = SearchStage.FOUND_HELLO


class FrameType(IntEnum):
    PADDING = 0
    PING = 1
    ACK = 2
    ACK_WITH_ECN = 3
    CRYPTO = 6
    CONNECTION_CLOSE = 0x1C


ACK_TYPES = (FrameType.ACK.value, FrameType.ACK_WITH_ECN.value)
FRAME_TYPES = tuple(kind.value for kind in FrameType)


@outlined_kernel
def _read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """Return a variable-length integer and its end, which is past the data if it is cut."""
    if at >= len(data):
        return 0, len(data) + 1
    end = at + (1 << (read_u8(data, at) >> 6))
    if end > len(data):
        return 0, len(data) + 1
    value = read_u8(data, at) & 0x3F
    for index in range(at + 1, end):
        value = value << 8 | read_u8(data, index)
    return min(value, 1 << 40), end


@kernel
def _skip_varints(data: Bytes, at: int, count: int) -> int:
    for _ in range(min(count, len(data) + 1)):
        at = _read_varint(data, at)[1]
    return at


@outlined_kernel
def _end_of_frame(frames: Bytes, at: int) -> int:
    """Return where the frame at `at` ends, which is past the frames if it is none."""
    kind = read_u8(frames, at)
    at += 1
    if kind == FrameType.PADDING:
        while at + 8 <= len(frames) and read_i64_little(frames, at) == 0:
            at += 8
        return at
    if kind == FrameType.PING:
        return at
    if kind in ACK_TYPES:
        at = _skip_varints(frames, at, 2)  # the largest number, and the delay
        ranges, at = _read_varint(frames, at)
        ecn_counts = 3 if kind == FrameType.ACK_WITH_ECN else 0
        return _skip_varints(frames, at, 1 + 2 * ranges + ecn_counts)
    if kind == FrameType.CRYPTO or kind == FrameType.CONNECTION_CLOSE:
        at = _skip_varints(frames, at, 1 if kind == FrameType.CRYPTO else 2)
        length, at = _read_varint(frames, at)
        return at + length
    return len(frames) + 1


@kernel
def _are_frames(plaintext: Bytes) -> bool:
    at = 0
    while at < len(plaintext):
        at = _end_of_frame(plaintext, at)
    return at == len(plaintext) > 0
