"""Joins a message from pieces in any order: TCP segments, or IP, QUIC or DTLS fragments.

Pieces wait in a ring of bytes, each linked to the flow's piece before. The ring bounds the
memory: a message is lost only if `RING_BYTES` of other pieces arrive between its own.
"""

import numpy as np

from trafficfsl.extract.wire import ahead_of, copy_bytes
from trafficfsl.kernels import Bytes, Record, outlined_kernel, widen

MAX_MESSAGE_BYTES = 1 << 15
MAX_PIECES = 250
RING_BYTES = 32 << 20
RING_PIECES = 1 << 18

PIECES = np.dtype(
    [
        ("count", "i8"),  # ever
        ("ring_at", "i8"),  # likewise
        ("message", "u1", MAX_MESSAGE_BYTES),  # one flow's pieces, in order
        ("earlier", "i8", RING_PIECES),
        ("at", "i8", RING_PIECES),
        ("stream", "u4", RING_PIECES),  # tells apart a flow's directions, or its handshakes
        ("position", "u4", RING_PIECES),
        ("length", "u4", RING_PIECES),
        ("ring", "u1", RING_BYTES + MAX_MESSAGE_BYTES),  # so that no piece wraps
    ]
)


@outlined_kernel
def keep_piece(pieces: Record, search: Record, stream: int, position: int, content: Bytes) -> None:
    if search.piece_count == MAX_PIECES:
        return
    kept = content[:MAX_MESSAGE_BYTES]
    pieces.count += 1
    index = pieces.count % RING_PIECES
    pieces.earlier[index] = search.last_piece
    pieces.at[index] = pieces.ring_at
    pieces.stream[index] = stream
    pieces.position[index] = position
    pieces.length[index] = len(kept)
    copy_bytes(kept, pieces.ring[:], pieces.ring_at % RING_BYTES)
    pieces.ring_at += len(kept)
    search.last_piece = pieces.count
    search.piece_count += 1


@outlined_kernel
def join_pieces(pieces: Record, search: Record, stream: int, first_position: int) -> int:
    """Fill `pieces.message` from `first_position` to the first missing byte. Return the length."""
    have = 0
    had = -1
    while have > had:
        had = have
        number = search.last_piece
        while number > max(pieces.count - RING_PIECES, 0):
            index = number % RING_PIECES
            if pieces.ring_at - pieces.at[index] > RING_BYTES - MAX_MESSAGE_BYTES:
                break
            start = ahead_of(pieces.position[index], first_position)
            end = min(start + widen(pieces.length[index]), MAX_MESSAGE_BYTES)
            if pieces.stream[index] == stream and start <= have < end:
                at = pieces.at[index] % RING_BYTES - start
                have = copy_bytes(pieces.ring[at + have : at + end], pieces.message[:], have)
            number = pieces.earlier[index]
    return have
