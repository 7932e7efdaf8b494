"""Finds QUIC Initial packets, and the ClientHello in them (RFC 9000, section 17.2)."""

from trafficfsl.extract.layers.packet import leading
from trafficfsl.extract.names import initial_keys
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES, join_pieces, keep_piece
from trafficfsl.extract.names.client_hello import try_hello
from trafficfsl.extract.names.initial_keys import MAX_ID_BYTES, Salt
from trafficfsl.extract.names.ja4 import OVER_QUIC
from trafficfsl.extract.names.quic_frames import (
    ACK_TYPES,
    FRAME_TYPES,
    FrameType,
    are_frames,
    end_of_frame,
    read_varint,
)
from trafficfsl.extract.names.state import MAX_DATAGRAM_BYTES, Stage
from trafficfsl.extract.wire import copy_bytes, hash_bytes, read_u8, top_bits
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_u32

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
def salt_of(version: int) -> int:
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
    return leading(lead, 1) & LONG_HEADER != 0 and salt_of(leading(lead, 5) & 0xFFFFFFFF) != NO_SALT


@outlined_kernel
def read_datagram(bench: Record, search: Record, side: int, datagram: Bytes) -> None:
    """Packets may share a datagram, and offload may merge datagrams with their padding."""
    version = read_u32(datagram, 1) if len(datagram) > ID_AT else 0
    initial_type = 1 if version == VERSION_2 else 0  # RFC 9369
    at = 0
    while at + ID_AT < len(datagram) and search.initials_tried < MAX_INITIALS_TRIED:
        if search.stage == Stage.FOUND_HELLO:
            return
        if read_u32(datagram, at + 1) == version:
            first_byte = read_u8(datagram, at)
            if first_byte & LONG_HEADER and first_byte >> 4 & 3 == initial_type:
                at += _read_initial(bench, search, side, salt_of(version), datagram[at:]) - 1
        at += 1


@kernel
def _read_initial(bench: Record, search: Record, side: int, salt: int, packet: Bytes) -> int:
    """Return the length of the packet, or 1 if it is none."""
    id_end = ID_AT + read_u8(packet, ID_AT - 1)
    if id_end > ID_AT + MAX_ID_BYTES or id_end >= len(packet):
        return 1
    token_bytes, token_at = read_varint(packet, id_end + 1 + read_u8(packet, id_end))
    length, number_at = read_varint(packet, token_at + token_bytes)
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
        frame_bytes = _open(bench, search, salt, known_id, first_byte, protected)
    earlier_handshake = _handshake_of(known_id)
    if frame_bytes == 0:
        frame_bytes = _open(bench, search, salt, own_id, first_byte, protected)
        if frame_bytes == 0:
            return end
        search.id_length = copy_bytes(own_id, search.connection_id[:], 0)
    handshake = _handshake_of(search.connection_id[: search.id_length])
    frames = bench.plaintext[:frame_bytes]
    if search.first_handshake == 0:
        search.first_handshake = handshake
    elif read_u8(frames, 0) in ACK_TYPES:  # a new handshake would have nothing to acknowledge
        handshake = earlier_handshake
    _read_frames(bench, search, side, handshake, frames)
    return end


@kernel
def _handshake_of(connection_id: Bytes) -> int:
    return top_bits(hash_bytes(1, connection_id), 32) | 1


@outlined_kernel
def _open(
    bench: Record, search: Record, salt: int, keyed_by: Bytes, first_byte: int, protected: Bytes
) -> int:
    """Fill `bench.plaintext` and return its length, or 0 if these are not the packet's keys."""
    keys = bench.keys
    origin = hash_bytes(salt + 1 << 8, keyed_by) | 1
    if keys.origin != origin:
        keys.origin = origin
        initial_keys.derive(keys, salt, keyed_by)
    sent_number, width = initial_keys.unmask_number(keys, first_byte, protected)
    ciphertext = protected[width : len(protected) - TAG_BYTES]
    plaintext = bench.plaintext[: len(ciphertext)]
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
    return are_frames(plaintext)


@kernel
def _read_frames(bench: Record, search: Record, side: int, handshake: int, frames: Bytes) -> None:
    at = 0
    stage = Stage.COLLECTING_HELLO
    while at < len(frames) and stage != Stage.FOUND_HELLO:
        end = end_of_frame(frames, at)
        if read_u8(frames, at) == FrameType.CRYPTO:
            offset, length_at = read_varint(frames, at + 1)
            content = frames[read_varint(frames, length_at)[1] : end]
            if offset == 0:
                stage = try_hello(bench, search, content, False, widen(OVER_QUIC))
            if stage != Stage.FOUND_HELLO and offset < MAX_MESSAGE_BYTES:
                keep_piece(bench.pieces, search, handshake, offset, content)
        at = end
    if stage != Stage.FOUND_HELLO:
        message = bench.pieces.message[: join_pieces(bench.pieces, search, handshake, widen(0))]
        stage = try_hello(bench, search, message, False, widen(OVER_QUIC))
    search.sender = side
    # A later handshake's names stand only until the first one's are whole.
    if stage == Stage.FOUND_HELLO and handshake == search.first_handshake:
        search.stage = Stage.FOUND_HELLO
