"""Puts a ClientHello together from pieces in any order: TCP segments, or QUIC CRYPTO frames.

Pieces wait in a ring of bytes, each linked to the flow's piece before. The ring bounds the
memory: a hello is lost only if `RING_BYTES` of other pieces arrive between its own.
"""

from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.extract.flows.tcp import ahead_of
from trafficfsl.extract.hello.parsing import MAX_LISTED, MAX_TEXT_BYTES, describe_hello
from trafficfsl.extract.wire import copy_bytes, read_u32
from trafficfsl.kernels import Array, Bytes, Int32s, Record, kernel

MAX_HELLO_BYTES = 1 << 15
MAX_PIECES = 250
RING_BYTES, RING_PIECES = 32 << 20, 1 << 18
TEXT_BYTES = 1 << 20
HANDSHAKE_HEADER_BYTES, CLIENT_HELLO = 4, 1
SEARCHING, COLLECTING, FOUND = range(3)  # a flow's `hello_state`

PIECE = np.dtype([(name, "i8") for name in ("earlier", "at", "sequence", "length")])
PROGRESS = np.dtype([(name, "i8") for name in ("pieces", "ring_at", "found", "text_at")])


class Workbench(NamedTuple):
    progress: Annotated[Array, PROGRESS]
    pieces: Annotated[Array, PIECE]
    ring: Bytes
    stream: Bytes  # one flow's pieces, in order
    codes: Int32s
    found_slots: Int32s
    text: Bytes  # two lines for each of `found_slots`


def new_workbench() -> Workbench:
    return Workbench(
        np.zeros(1, PROGRESS),
        np.empty(RING_PIECES, PIECE),
        np.empty(RING_BYTES + MAX_HELLO_BYTES, np.uint8),  # so that no piece wraps
        np.empty(MAX_HELLO_BYTES, np.uint8),
        np.empty(MAX_LISTED, np.int32),
        np.empty(TEXT_BYTES // 3, np.int32),
        np.empty(TEXT_BYTES + MAX_TEXT_BYTES, np.uint8),
    )


@kernel
def is_full(bench: Workbench) -> bool:
    return bool(bench.progress[0].text_at >= TEXT_BYTES - 3)


@kernel
def keep_piece(bench: Workbench, flow: Record, sequence: int, content: Bytes) -> None:
    if flow.hello_pieces == MAX_PIECES:
        return
    progress, content = bench.progress[0], content[:MAX_HELLO_BYTES]
    progress.pieces += 1
    piece = bench.pieces[progress.pieces % RING_PIECES]
    piece.earlier, piece.at = flow.hello_piece, progress.ring_at
    piece.sequence, piece.length = sequence, len(content)
    copy_bytes(content, bench.ring, progress.ring_at % RING_BYTES)
    progress.ring_at += len(content)
    flow.hello_piece = progress.pieces
    flow.hello_pieces += 1


@kernel
def join_pieces(bench: Workbench, flow: Record) -> int:
    """Fill `bench.stream` from `hello_sequence` to the first missing byte. Return the length."""
    progress, have, before = bench.progress[0], 0, -1
    while have > before:
        before, number = have, flow.hello_piece
        while number > max(progress.pieces - RING_PIECES, 0):
            piece = bench.pieces[number % RING_PIECES]
            if progress.ring_at - piece.at > RING_BYTES - MAX_HELLO_BYTES:
                break
            start = ahead_of(piece.sequence, flow.hello_sequence)
            end = min(start + piece.length, MAX_HELLO_BYTES)
            if start <= have < end:
                at = piece.at % RING_BYTES - start
                have = copy_bytes(bench.ring[at + have : at + end], bench.stream, have)
            number = piece.earlier
    return have


@kernel
def try_hello(
    bench: Workbench, flow: Record, slot: int, message: Bytes, is_cut: bool, transport: int
) -> None:
    """Describe `message` if it is a whole ClientHello, or all that the capture has of one."""
    if len(message) < HANDSHAKE_HEADER_BYTES:
        return
    header, progress = read_u32(message, 0), bench.progress[0]
    length = HANDSHAKE_HEADER_BYTES + (header & 0xFFFFFF)
    if header >> 24 != CLIENT_HELLO or length > MAX_HELLO_BYTES:
        flow.hello_state = SEARCHING
    elif len(message) >= length or is_cut:
        is_whole, start = len(message) >= length, progress.text_at
        end = describe_hello(message[:length], is_whole, transport, bench.codes, bench.text, start)
        flow.hello_state = FOUND if end > start else SEARCHING
        if end > start:
            progress.text_at, bench.found_slots[progress.found] = end, slot
            progress.found += 1
