"""Follows a TCP connection to its first ClientHello and its first HTTP request."""

from trafficfsl.extract.layers.packet import Fragment
from trafficfsl.extract.names import http, tls
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES, join_pieces, keep_piece
from trafficfsl.extract.names.ja4 import OVER_TCP
from trafficfsl.extract.names.state import SearchStage
from trafficfsl.extract.names.texts import Name
from trafficfsl.extract.names.tls import try_hello
from trafficfsl.extract.wire import ahead_of
from trafficfsl.features.summary import SYN
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen

MAX_EARLY_PIECES = 12  # segments kept in case they overtook the start of a message


@outlined_kernel
def read_segment(
    shared: Record, search: Record, packet: Record, payload: Bytes, may_have_prefix: bool
) -> None:
    position = widen(packet.sequence) + (1 if packet.tcp_flags & SYN else 0)
    offset = ahead_of(position, search.first_position)
    continues = packet.side == search.sender and 0 <= offset < MAX_MESSAGE_BYTES
    if search.stage == SearchStage.COLLECTING_HELLO and continues:
        _collect(shared, search, packet, position, payload)
        return
    if search.stage == SearchStage.COLLECTING_REQUEST and continues:
        _collect(shared, search, packet, position, payload)
    elif search.names.length[Name.HTTP_HOST.value] == 0 and http.may_start_request(packet.lead):
        _start(shared, search, packet, position, payload, SearchStage.COLLECTING_REQUEST)
    hello_at = 0 if tls.starts_hello(payload) else tls.NOWHERE
    if hello_at == tls.NOWHERE and may_have_prefix:
        hello_at = tls.find_hello(payload)
    if hello_at != tls.NOWHERE:
        hello = payload[hello_at:]
        _start(shared, search, packet, position + hello_at, hello, SearchStage.COLLECTING_HELLO)
    elif packet.is_out_of_order and search.piece_count < MAX_EARLY_PIECES:
        keep_piece(shared.pieces, search, widen(packet.side), position, payload)


@kernel
def _start(
    shared: Record,
    search: Record,
    packet: Record,
    position: int,
    message: Bytes,
    stage: SearchStage,
) -> None:
    search.stage = stage
    search.sender = packet.side
    search.first_position = position
    if stage == SearchStage.COLLECTING_REQUEST:
        search.stage = http.try_request(shared, search, message, _is_cut(packet))
    elif tls.holds_whole_hello(message):
        content = message[tls.RECORD_HEADER_BYTES :]
        search.stage = try_hello(shared, search, content, _is_cut(packet), widen(OVER_TCP))
    if search.stage == stage:
        _collect(shared, search, packet, position, message)


@kernel
def _is_cut(packet: Record) -> bool:
    return bool(packet.captured < packet.size or packet.fragment != Fragment.WHOLE)


@outlined_kernel
def _collect(shared: Record, search: Record, packet: Record, position: int, piece: Bytes) -> None:
    side = widen(packet.side)
    keep_piece(shared.pieces, search, side, position, piece)
    length = join_pieces(shared.pieces, search, side, widen(search.first_position))
    stream = shared.pieces.message[:length]
    ends_here = length == ahead_of(position + len(piece), search.first_position)
    is_cut = length == MAX_MESSAGE_BYTES or (ends_here and _is_cut(packet))
    if search.stage == SearchStage.COLLECTING_REQUEST:
        search.stage = http.try_request(shared, search, stream, is_cut)
    else:
        message = stream[tls.RECORD_HEADER_BYTES : tls.join_records(stream)]
        search.stage = try_hello(shared, search, message, is_cut, widen(OVER_TCP))
