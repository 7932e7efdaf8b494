"""Finds a ClientHello in DTLS records (RFC 6347, section 4; RFC 9147)."""

from trafficfsl.extract.layers.packet import leading
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES, join_pieces, keep_piece
from trafficfsl.extract.names.ja4 import OVER_DTLS
from trafficfsl.extract.names.state import SearchStage
from trafficfsl.extract.names.tls import CLIENT_HELLO, HANDSHAKE_HEADER_BYTES, try_hello
from trafficfsl.extract.wire import read_u8, read_u24
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_u16

HANDSHAKE_START = 0x16FE  # the record's type, and the major version
RELAY_HEADER_BYTES = 4  # of a TURN channel, or of CAPWAP
RECORD_HEADER_BYTES = 13
FRAGMENT_HEADER_BYTES = 12


@kernel
def may_be_handshake(lead: int) -> bool:
    relayed = leading(lead, RELAY_HEADER_BYTES + 2) & 0xFFFF
    return HANDSHAKE_START in (leading(lead, 2), relayed)


@outlined_kernel
def read_records(shared: Record, search: Record, packet: Record, datagram: Bytes) -> None:
    at = 0 if leading(packet.lead, 2) == HANDSHAKE_START else RELAY_HEADER_BYTES
    while at + RECORD_HEADER_BYTES <= len(datagram) and read_u16(datagram, at) == HANDSHAKE_START:
        epoch = read_u16(datagram, at + 3)
        start = at + RECORD_HEADER_BYTES
        at = start + read_u16(datagram, at + 11)
        if epoch == 0:  # later ones are encrypted
            _read_fragments(shared, search, widen(packet.side), datagram[start:at])


@kernel
def _read_fragments(shared: Record, search: Record, side: int, record: Bytes) -> None:
    at = 0
    while at + FRAGMENT_HEADER_BYTES <= len(record) and read_u8(record, at) == CLIENT_HELLO:
        stream = read_u16(record, at + 4) << 1 | side
        offset = read_u24(record, at + 6)
        start = at + FRAGMENT_HEADER_BYTES
        end = start + read_u24(record, at + 9)
        if search.stage == SearchStage.FOUND_HELLO or offset >= MAX_MESSAGE_BYTES:
            return
        # The type and the whole length, which is all the header that TLS has.
        keep_piece(
            shared.pieces, search, stream, widen(0), record[at : at + HANDSHAKE_HEADER_BYTES]
        )
        keep_piece(
            shared.pieces, search, stream, HANDSHAKE_HEADER_BYTES + offset, record[start:end]
        )
        message = shared.pieces.message[: join_pieces(shared.pieces, search, stream, widen(0))]
        is_cut = offset == 0 and end > len(record)
        if try_hello(shared, search, message, is_cut, widen(OVER_DTLS)) == SearchStage.FOUND_HELLO:
            search.stage = SearchStage.FOUND_HELLO
            search.sender = side
        at = end
