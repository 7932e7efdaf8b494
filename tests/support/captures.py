"""Builds captures with Scapy. Every address is given, so Scapy never asks a network for one."""

import struct

from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.packet import Raw

CLIENT = "192.0.2.1"
SERVER = "198.51.100.2"
CLIENT6 = "2001:db8::1"
SERVER6 = "2001:db8:0:1::2"
START = 1_700_000_000 * 10**9
MILLISECOND = 10**6


def ether(**fields):
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02", **fields)


def ip(source=CLIENT, destination=SERVER, **fields):
    return (IPv6 if ":" in source else IP)(src=source, dst=destination, **fields)


def udp(payload=b"x" * 100, up=True, ports=(40000, 50000), ends=(CLIENT, SERVER)):
    way = 1 if up else -1
    return ip(*ends[::way]) / UDP(sport=ports[::way][0], dport=ports[::way][1]) / Raw(payload)


class Connection:
    """Makes the IP packets of one TCP connection, with right sequence numbers."""

    def __init__(self, ends=(CLIENT, SERVER), ports=(40000, 50000), sequences=(1000, 9000)):
        self.ends = ends
        self.ports = ports
        self.next = list(sequences)

    def send(self, side, flags="PA", payload=b""):
        payload = b"x" * payload if isinstance(payload, int) else payload
        sequence = self.next[side] % 2**32
        acknowledged = self.next[1 - side] % 2**32
        self.next[side] += len(payload) + ("S" in flags) + ("F" in flags)
        ports = {"sport": self.ports[side], "dport": self.ports[1 - side]}
        tcp = TCP(**ports, seq=sequence, ack=acknowledged * ("A" in flags), flags=flags, window=500)
        return ip(self.ends[side], self.ends[1 - side]) / tcp / Raw(payload)

    def open(self):
        return [self.send(0, "S"), self.send(1, "SA"), self.send(0, "A")]

    def close(self):
        return [self.send(0, "FA"), self.send(1, "FA"), self.send(0, "A")]

    def whole(self, up=100, down=1000):
        return [*self.open(), self.send(0, payload=up), self.send(1, payload=down), *self.close()]


def numbered(packets, first=100):
    """Give IPv4 packets the rising IDs that real senders do."""
    for number, packet in enumerate(packets, first):
        packet.id = number
    return packets


def spaced(count, start=START, step=10 * MILLISECOND):
    return [start + number * step for number in range(count)]


def pcap(packets, times=None, link_type=101, order="<", magic=0xA1B23C4D, snap=None, extra=None):
    """Return a pcap file's bytes. Times are nanoseconds; the default link type is raw IP.

    `extra` is the number of bytes by which a vendor lengthens each record's header.
    """
    if extra is None:
        extra = 8 if magic == 0xA1B2CD34 else 0
    parts = [struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, snap or 262144, link_type)]
    for packet, time in zip(packets, times or spaced(len(packets)), strict=True):
        data = bytes(packet)
        (seconds, fraction) = divmod(time, 10**9)
        fraction //= 1 if magic == 0xA1B23C4D else 1000
        parts.append(struct.pack(f"{order}4I", seconds, fraction, len(data[:snap]), len(data)))
        parts += [bytes(extra), data[:snap]]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(f"{order}II{len(body)}sI", kind, len(body) + 12, body, len(body) + 12)


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(f"{order}IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(link_type=101, resolution=9, offset=0, order="<"):
    options = struct.pack(f"{order}HHB3xHHqI", 9, 1, resolution, 14, 8, offset, 0)
    return block(1, struct.pack(f"{order}HHI", link_type, 0, 0) + options, order)


def packet_block(packet, ticks, number=0, order="<"):
    data = bytes(packet)
    header = struct.pack(f"{order}5I", number, *divmod(ticks, 2**32), len(data), len(data))
    return block(6, header + data, order)


def pcapng(packets, link_type=101, order="<"):
    blocks = (packet_block(p, time, 0, order) for p, time in zip(packets, spaced(len(packets))))
    return section(order) + interface(link_type, order=order) + b"".join(blocks)


def many_flows(count, start=START, first=0):
    """Return a capture of `count` one-packet flows, without Scapy's cost for each."""
    packet = bytes(udp())
    packets = [
        packet[:12] + (0x0A000000 + first + n).to_bytes(4) + packet[16:] for n in range(count)
    ]
    return pcap(packets, spaced(count, start, 1000))


def without_link(flows):
    """Leave out of flows, given as dicts, what only a link layer tells."""
    link_columns = ("client_mac", "server_mac", "vlan", "tunnel_id")
    return [{name: flow[name] for name in flow if name not in link_columns} for flow in flows]
