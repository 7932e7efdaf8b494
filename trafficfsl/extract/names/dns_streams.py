"""Finds DNS messages in a TCP stream, where each follows its length (RFC 7766, section 8)."""

from trafficfsl.extract.names import dns
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES, join_pieces, keep_piece
from trafficfsl.extract.wire import ahead_of, copy_bytes
from trafficfsl.kernels import Bytes, Record, kernel, widen
from trafficfsl.kernels.memory import read_u16

LENGTH_BYTES = 2


@kernel
def join_segment(pieces: Record, search: Record, packet: Record, segment: Bytes) -> int:
    """Fill `pieces.message` from the start of the unfinished message. Return the length."""
    side = widen(packet.side)
    position = widen(packet.sequence)
    offset = ahead_of(position, search.dns_position)
    continues = search.dns_sender == side + 1 and 0 <= offset < MAX_MESSAGE_BYTES
    if not continues or dns.starts_response(segment[LENGTH_BYTES:]):  # as after a loss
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
