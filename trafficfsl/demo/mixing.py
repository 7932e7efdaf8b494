"""Mixed captures, made by replaying the sample's recordings on the machines of a made-up office.

The recordings are little-endian pcap files of Ethernet and IPv4.
"""

import gzip
import socket
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from dpkt import dhcp, dns, ethernet, ip, udp

from trafficfsl.table.expressions import MICROSECONDS

FILE_HEADER_BYTES = 24
RECORD = struct.Struct("<IIII")  # seconds, microseconds, bytes kept, bytes on the wire
FIRST_SECOND = 1_709_283_600  # 2024-03-01 09:00 UTC
MACS = slice(0, 12)
IP_HEADER = slice(14, 34)
IP_CHECKSUM = slice(24, 26)
IP_ADDRESSES = slice(26, 34)
PORTS = slice(34, 38)
ROUTER_MAC = bytes.fromhex("020000000001")
SERVER_COUNT = 251


class Device(NamedTuple):
    """What a machine tells of itself before it starts."""

    vendor: str  # the first three bytes of its MAC
    name: str
    server_name: str


class Replay(NamedTuple):
    machine: int  # the last byte of its address, and of its MAC
    recording: Path
    start: float  # seconds
    pace: float = 5.0  # seconds from one connection to the next
    device: Device | None = None

    @property
    def client_end(self) -> tuple[bytes, str]:
        vendor = bytes.fromhex(self.device.vendor) if self.device else ROUTER_MAC[:3]
        return vendor + self.machine.to_bytes(3), f"192.168.1.{self.machine}"


def mixed_capture(replays: Iterable[Replay]) -> bytes:
    header = b""
    packets: list[tuple[int, int, bytes]] = []
    for replay in replays:
        content = gzip.decompress(replay.recording.read_bytes())
        header = content[:FILE_HEADER_BYTES]
        packets += _replayed(content, replay)
        time = round((FIRST_SECOND + replay.start - 1) * MICROSECONDS)
        packets += [(time, len(frame), frame) for frame in _introduction(replay)]
    packets.sort(key=lambda packet: packet[0])
    return header + b"".join(
        RECORD.pack(*divmod(time, MICROSECONDS), len(frame), wire_bytes) + frame
        for time, wire_bytes, frame in packets
    )


def _replayed(content: bytes, replay: Replay) -> Iterator[tuple[int, int, bytes]]:
    client_end = replay.client_end
    server_end = (ROUTER_MAC, f"198.51.100.{1 + int(replay.start) % SERVER_COUNT}")
    shifts: dict[int, int] = {}  # of each connection's times, by its client's port
    for time, wire_bytes, frame in _packets(content):
        source_port, destination_port = struct.unpack("!HH", frame[PORTS])
        client_port = max(source_port, destination_port)
        start = FIRST_SECOND + replay.start + replay.pace * len(shifts)
        shift = shifts.setdefault(client_port, round(start * MICROSECONDS) - time)
        ends = (client_end, server_end) if source_port == client_port else (server_end, client_end)
        yield time + shift, wire_bytes, _addressed(frame, *ends)


def _introduction(replay: Replay) -> Iterator[bytes]:
    """Yield a device's DHCP request, and its DNS question."""
    if replay.device is None:
        return
    mac, address = replay.client_end
    options = [(dhcp.DHCP_OPT_MSGTYPE, bytes([dhcp.DHCPREQUEST]))]
    options.append((dhcp.DHCP_OPT_HOSTNAME, replay.device.name.encode()))
    request = _datagram(68, 67, bytes(dhcp.DHCP(chaddr=mac, opts=options)))
    yield _addressed(request, (mac, "0.0.0.0"), (b"\xff" * 6, "255.255.255.255"))
    question = _datagram(40000, 53, bytes(dns.DNS(qd=[dns.DNS.Q(name=replay.device.server_name)])))
    yield _addressed(question, (mac, address), (ROUTER_MAC, "198.51.100.53"))


def _datagram(source_port: int, destination_port: int, payload: bytes) -> bytes:
    datagram = udp.UDP(sport=source_port, dport=destination_port, data=payload)
    datagram.ulen = len(datagram)
    return bytes(ethernet.Ethernet(data=ip.IP(p=ip.IP_PROTO_UDP, data=bytes(datagram))))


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
