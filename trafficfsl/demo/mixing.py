"""Mixed captures, made by replaying the sample's recordings on the machines of a made-up office.

The recordings are little-endian pcap files of Ethernet and IPv4.
"""

import gzip
import socket
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

FILE_HEADER_BYTES = 24
RECORD = struct.Struct("<IIII")  # seconds, microseconds, bytes kept, bytes on the wire
MICROSECONDS = 1_000_000
FIRST_SECOND = 1_709_283_600  # 2024-03-01 09:00 UTC
MACS = slice(0, 12)
IP_HEADER = slice(14, 34)
IP_CHECKSUM = slice(24, 26)
IP_ADDRESSES = slice(26, 34)
PORTS = slice(34, 38)
ROUTER_MAC = bytes.fromhex("020000000001")
SERVER_COUNT = 251


class Replay(NamedTuple):
    machine: int  # the last byte of its address, and of its MAC
    recording: Path
    start: float  # seconds
    pace: float = 5.0  # seconds from one connection to the next


def mixed_capture(replays: Iterable[Replay]) -> bytes:
    header = b""
    packets: list[tuple[int, int, bytes]] = []
    for replay in replays:
        content = gzip.decompress(replay.recording.read_bytes())
        header = content[:FILE_HEADER_BYTES]
        packets += _replayed(content, replay)
    packets.sort(key=lambda packet: packet[0])
    return header + b"".join(
        RECORD.pack(*divmod(time, MICROSECONDS), len(frame), wire_bytes) + frame
        for time, wire_bytes, frame in packets
    )


def _replayed(content: bytes, replay: Replay) -> Iterator[tuple[int, int, bytes]]:
    client_end = (ROUTER_MAC[:-1] + bytes([replay.machine]), f"192.168.1.{replay.machine}")
    server_end = (ROUTER_MAC, f"198.51.100.{1 + int(replay.start) % SERVER_COUNT}")
    shifts: dict[int, int] = {}  # of each connection's times, by its client's port
    for time, wire_bytes, frame in _packets(content):
        source_port, destination_port = struct.unpack("!HH", frame[PORTS])
        client_port = max(source_port, destination_port)
        start = FIRST_SECOND + replay.start + replay.pace * len(shifts)
        shift = shifts.setdefault(client_port, round(start * MICROSECONDS) - time)
        ends = (client_end, server_end) if source_port == client_port else (server_end, client_end)
        yield time + shift, wire_bytes, _addressed(frame, *ends)


def _packets(content: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = FILE_HEADER_BYTES
    while at < len(content):
        seconds, microseconds, kept_bytes, wire_bytes = RECORD.unpack_from(content, at)
        at += RECORD.size + kept_bytes
        yield seconds * MICROSECONDS + microseconds, wire_bytes, content[at - kept_bytes : at]


def _addressed(frame: bytes, source: tuple[bytes, str], destination: tuple[bytes, str]) -> bytes:
    source_mac, source_ip = source
    destination_mac, destination_ip = destination
    changed = bytearray(frame)
    changed[MACS] = destination_mac + source_mac
    changed[IP_ADDRESSES] = socket.inet_aton(source_ip) + socket.inet_aton(destination_ip)
    changed[IP_CHECKSUM] = bytes(2)
    # The ones' complement sum of 16-bit words is the remainder by 0xFFFF (RFC 1071).
    changed[IP_CHECKSUM] = (-int.from_bytes(changed[IP_HEADER]) % 0xFFFF).to_bytes(2)
    return bytes(changed)
