"""Finds QUIC Initial packets, and the ClientHello in their decrypted frames (RFC 9000)."""

from typing import Annotated, TypeAlias

import numpy as np

from trafficfsl.extract.flows.state import NONE, Tracker
from trafficfsl.extract.hello.assembly import (
    FOUND,
    MAX_HELLO_BYTES,
    Workbench,
    is_full,
    join_pieces,
    keep_piece,
    try_hello,
)
from trafficfsl.extract.layers.packet import Packets
from trafficfsl.extract.wire import read_u8, read_u32
from trafficfsl.features.summary import UDP
from trafficfsl.kernels import Array, Bytes, Int32s, Record, entry, kernel

VERSION_1, VERSION_2, DRAFT = 0x00000001, 0x6B3343CF, 0xFF000000
MVFST_VERSIONS = (0xFACEB002, 0xFACEB00E)  # Meta's names for draft 27
LONG_HEADER = 0x80
MAX_ID_BYTES = 20
SMALLEST_PROTECTED_BYTES = 20  # what header protection samples, and the bytes before that
MAX_TRIES = 32  # Initials decrypted for one flow
PADDING, PING, ACK, ACK_WITH_ECN, CRYPTO = 0, 1, 2, 3, 6
OVER_QUIC = ord("q")

# Positions in the chunk: of the packet, its packet number, and its end.
INITIAL = np.dtype([(name, "i8") for name in ("slot", "version", "start", "number_at", "end")])
Initials: TypeAlias = Annotated[Array, INITIAL]


@kernel
def _read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """Return a variable-length integer and its end, which is past the data if it is cut."""
    if at >= len(data) or at + (1 << (read_u8(data, at) >> 6)) > len(data):
        return 0, len(data) + 1
    value, end = read_u8(data, at) & 0x3F, at + (1 << (read_u8(data, at) >> 6))
    for index in range(at + 1, end):
        value = value << 8 | read_u8(data, index)
    return min(value, 1 << 40), end


@kernel
def _is_initial(first_byte: int, version: int) -> bool:
    kind = first_byte >> 4 & 3
    if version == VERSION_2:
        return kind == 1  # RFC 9369
    is_draft = DRAFT + 23 <= version <= DRAFT + 34 or version in MVFST_VERSIONS
    return kind == 0 and (version == VERSION_1 or is_draft)


@entry
def find_initials(tracker: Tracker, chunk: Bytes, packets: Packets, initials: Initials) -> int:
    """List the Initial packets of flows that have no hello yet, and return their number."""
    count = 0
    for packet in packets:
        if packet.protocol != UDP or packet.slot == NONE:
            continue
        datagram, at = chunk[: packet.at + packet.captured], packet.at + 0
        flow = tracker.flows[packet.slot]
        while at + 7 <= len(datagram) and read_u8(datagram, at) & LONG_HEADER:
            version, id_bytes = read_u32(datagram, at + 1), read_u8(datagram, at + 5)
            source_id_at = at + 6 + id_bytes
            if not _is_initial(read_u8(datagram, at), version) or id_bytes > MAX_ID_BYTES:
                break
            if source_id_at >= len(datagram) or flow.hello_tries == MAX_TRIES:
                break
            token_length_at = source_id_at + 1 + read_u8(datagram, source_id_at)
            token_bytes, token_at = _read_varint(datagram, token_length_at)
            length, number_at = _read_varint(datagram, token_at + token_bytes)
            if length < SMALLEST_PROTECTED_BYTES or number_at + length > len(datagram):
                break
            if flow.hello_state != FOUND:
                flow.hello_tries += 1
                initial = initials[count]
                initial.slot, initial.version, initial.start = packet.slot, version, at
                initial.number_at, initial.end = number_at, number_at + length
                count += 1
            at = number_at + length  # another packet may share the datagram
    return count


@entry
def gather_quic(
    tracker: Tracker, plaintext: Bytes, offsets: Int32s, slots: Int32s, bench: Workbench
) -> int:
    """Read decrypted Initials until the bench is full, and return how many were read."""
    for index, slot in enumerate(slots):
        if is_full(bench):
            return index
        flow = tracker.flows[slot]
        _keep_crypto_frames(plaintext[offsets[index] : offsets[index + 1]], flow, bench)
        message = bench.stream[: join_pieces(bench, flow)]
        try_hello(bench, flow, slot + 0, message, False, OVER_QUIC)
    return len(slots)


@kernel
def _keep_crypto_frames(frames: Bytes, flow: Record, bench: Workbench) -> None:
    at = 0
    while at < len(frames):
        kind = read_u8(frames, at)
        at += 1
        if kind == CRYPTO:
            offset, at = _read_varint(frames, at)
            length, at = _read_varint(frames, at)
            if offset < MAX_HELLO_BYTES:
                keep_piece(bench, flow, offset, frames[at : at + length])
            at += length
        elif kind in (ACK, ACK_WITH_ECN):
            at = _read_varint(frames, _read_varint(frames, at)[1])[1]  # largest, and delay
            ranges, at = _read_varint(frames, at)
            for _ in range(min(1 + 2 * ranges + 3 * (kind == ACK_WITH_ECN), len(frames))):
                at = _read_varint(frames, at)[1]
        elif kind not in (PADDING, PING):
            return
