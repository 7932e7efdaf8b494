"""Finds ClientHellos in TCP: at the start of a connection, or later, as after STARTTLS."""

from trafficfsl.extract.flows.state import NONE, Tracker
from trafficfsl.extract.flows.tcp import ahead_of
from trafficfsl.extract.hello.assembly import (
    CLIENT_HELLO,
    COLLECTING,
    FOUND,
    MAX_HELLO_BYTES,
    SEARCHING,
    Workbench,
    is_full,
    join_pieces,
    keep_piece,
    try_hello,
)
from trafficfsl.extract.layers.packet import Packets
from trafficfsl.extract.wire import copy_bytes, read_u8, read_u16
from trafficfsl.features.summary import SYN, TCP, TLS_HANDSHAKE, TLS_MAJOR_VERSION
from trafficfsl.kernels import Bytes, entry, kernel

RECORD_HEADER_BYTES = 5
MAX_EARLY_PIECES = 12  # segments kept in case they overtook the start of a hello
OVER_TCP = ord("t")


@entry
def gather_tls(tracker: Tracker, chunk: Bytes, packets: Packets, bench: Workbench) -> int:
    """Look through tracked packets until the bench is full, and return how many were seen."""
    for index, packet in enumerate(packets):
        if packet.protocol != TCP or packet.captured == 0 or packet.slot == NONE:
            continue
        flow = tracker.flows[packet.slot]
        if flow.hello_state == FOUND:
            continue
        if is_full(bench):
            return index
        payload = chunk[packet.at : packet.at + packet.captured]
        sequence = packet.sequence + (1 if packet.tcp_flags & SYN else 0)
        offset = ahead_of(sequence, flow.hello_sequence)
        continues = flow.hello_state == COLLECTING and packet.side == flow.hello_side
        if not (continues and 0 <= offset < MAX_HELLO_BYTES):
            if not _starts_hello(payload):
                early = flow.hello_state == SEARCHING and flow.hello_pieces < MAX_EARLY_PIECES
                if early and packet.out_of_order:
                    keep_piece(bench, flow, sequence, payload)
                continue
            flow.hello_state, flow.hello_side = COLLECTING, packet.side
            flow.hello_sequence = sequence
        keep_piece(bench, flow, sequence, payload)
        stream = bench.stream[: join_pieces(bench, flow)]
        reach = ahead_of(sequence + packet.captured, flow.hello_sequence)
        is_cut = len(stream) == reach and (packet.captured < packet.size or packet.fragment != 0)
        message = stream[RECORD_HEADER_BYTES : _join_records(stream)]
        try_hello(bench, flow, packet.slot + 0, message, is_cut, OVER_TCP)
    return len(packets)


@kernel
def _starts_hello(payload: Bytes) -> bool:
    """Match as much as there is: tools that evade filters send the first bytes on their own."""
    return (
        read_u8(payload, 0) == TLS_HANDSHAKE
        and (len(payload) < 2 or read_u8(payload, 1) == TLS_MAJOR_VERSION)
        and (len(payload) < 3 or read_u8(payload, 2) <= 4)
        and (len(payload) < 6 or read_u8(payload, RECORD_HEADER_BYTES) == CLIENT_HELLO)
    )


@kernel
def _join_records(stream: Bytes) -> int:
    """Join handshake records in place, since a hello may span several. Return the end."""
    if len(stream) < RECORD_HEADER_BYTES:
        return 0
    at = end = min(RECORD_HEADER_BYTES + read_u16(stream, 3), len(stream))
    while at + RECORD_HEADER_BYTES <= len(stream) and read_u8(stream, at) == TLS_HANDSHAKE:
        start = at + RECORD_HEADER_BYTES
        at = start + read_u16(stream, at + 3)
        end = copy_bytes(stream[start:at], stream, end)
    return end
