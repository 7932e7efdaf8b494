"""Builds the benchmark's captures from any folder of real ones.

Each copy of the traffic gets its own addresses and start time, so that copies interleave like
the users of one link. Its opaque payload is scrambled, so that copies do not compress together.
"""

import os
import shutil
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

import dpkt
import numpy as np

from trafficfsl.extract.layers.numbers import LinkType
from trafficfsl.extract.reading.chunks import ChunkReader
from trafficfsl.extract.reading.sources import find_sources

PCAP_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 262144, 1)
PCAPNG_HEADER = struct.pack("<IIIHHqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28) + struct.pack(
    "<IIHHII", 1, 20, 1, 0, 262144, 20
)
START = 1_700_000_000 * 10**6  # microseconds, as are all times here
LONGEST_PAUSE = 5 * 10**6
COPY_SPACING = 10**6
SNAP_LENGTH = 96
SHORTEST_FRAME_BYTES = 42
RECORD_HEADER_BYTES = 16
IPV4 = b"\x08\x00"
IPV6 = b"\x86\xdd"
AFTER_INITIALS = ((False, 1199), (False, 1199), (True, 80), (True, 300), (False, 900))

Frame = tuple[int, bytes]


def load_frames(folder: Path) -> list[Frame]:
    """Return the folder's Ethernet frames of IP, with every capture moved to start at 0."""
    frames: list[Frame] = []
    for source in find_sources([folder])[0]:
        clock = 0
        previous = None
        for data, found in ChunkReader([source]):
            fields = found[["time", "at", "captured_bytes", "link_type"]].tolist()
            for time, at, length, link_type in fields:
                clock += min(max(time - (previous or time), 0) // 1000, LONGEST_PAUSE)
                frame = data[at : at + length].tobytes()
                previous = time
                is_ip = frame[12:14] in (IPV4, IPV6)
                if link_type == LinkType.ETHERNET and is_ip and length >= SHORTEST_FRAME_BYTES:
                    frames.append((clock, frame))
    if not frames:
        raise SystemExit(f"{folder} holds no Ethernet capture.")
    return sorted(frames, key=lambda frame: frame[0])


def _opaque_from(frame: bytes) -> int:
    """Return where a frame's encrypted or compressed bytes start, or its length."""
    payload = getattr(dpkt.ethernet.Ethernet(frame).data, "data", b"")
    payload = getattr(payload, "data", b"")
    if not isinstance(payload, bytes) or len(payload) < 64:
        return len(frame)
    is_handshake = payload[0] == 22 or (payload[0] >= 0xC0 and payload[1] in (0, 0xFF, 0x6B))
    is_text = sum(32 <= byte < 127 or byte == 0 for byte in payload[:64]) > 48
    return len(frame) if is_handshake or is_text else len(frame) - len(payload) + 8


def replay(frames: list[Frame], total_bytes: int, ordered: bool = True) -> Iterator[Frame]:
    """Yield about `total_bytes` of copies: interleaved by time, or one after the other."""
    copies = max(round(total_bytes / sum(len(frame) + 16 for _, frame in frames)), 1)
    opaque = [_opaque_from(frame) for _, frame in frames]
    times = np.add.outer(np.arange(copies) * COPY_SPACING, [time for time, _ in frames]).ravel()
    random = np.random.default_rng(0)
    scramblers = [random.permutation(256).astype(np.uint8).tobytes() for _ in range(copies)]
    for position in np.argsort(times, kind="stable") if ordered else range(len(times)):
        copy, index = divmod(int(position), len(frames))
        frame = frames[index][1]
        cut = opaque[index]
        changed = bytearray(frame[:cut]) + frame[cut:].translate(scramblers[copy])
        for at in (27, 31) if frame[12:14] == IPV4 else (26, 42):
            changed[at] ^= copy & 0xFF
            changed[at + 1] ^= copy >> 8 & 0xFF
        yield START + int(times[position]), changed


def _ipv4(source: int, destination: int, protocol: int, body: bytes) -> bytes:
    header = struct.pack(
        ">BBHIBBHII", 0x45, 0, 20 + len(body), 0, 64, protocol, 0, source, destination
    )
    return b"\x02" * 6 + b"\x04" * 6 + IPV4 + header + body


def scan(flows: int) -> Iterator[Frame]:
    random = np.random.default_rng(0)
    ports = random.integers(1024, 65536, flows)
    sequences = random.integers(0, 2**32, flows)
    for flow, (port, sequence) in enumerate(zip(ports.tolist(), sequences.tolist())):
        syn = struct.pack(">HHIIBBHI", port, 443, sequence, 0, 0x50, 0x02, 1024, 0)
        yield START + flow * 10, _ipv4(0xC0000201, 0x0A000000 + flow * 2654435761 % 2**24, 6, syn)


def dhcp_flood(machines: int) -> Iterator[Frame]:
    """Yield requests that each have a MAC and a host name of their own."""
    for number in range(machines):
        mac = b"\x02\x00" + number.to_bytes(4)
        options = [(dpkt.dhcp.DHCP_OPT_HOSTNAME, b"host%d" % number)]
        request = bytes(dpkt.dhcp.DHCP(xid=number, chaddr=mac, opts=options))
        datagram = struct.pack(">HHHH", 68, 67, 8 + len(request), 0) + request
        yield START + number * 100, b"\xff" * 6 + mac + _ipv4(0, 0xFFFFFFFF, 17, datagram)[12:]


def quic_handshakes(flows: int) -> Iterator[Frame]:
    """Yield connections of six packets, each with its own keys and a whole ClientHello."""
    from aioquic.quic.configuration import QuicConfiguration
    from aioquic.quic.connection import QuicConnection

    for flow in range(flows):
        names = {"alpn_protocols": ["h3"], "server_name": f"host{flow}.example.com"}
        connection = QuicConnection(configuration=QuicConfiguration(is_client=True, **names))
        connection.connect(("192.0.2.2", 443), now=0)
        # A post-quantum key share spreads the ClientHello over two.
        initials = [(True, datagram) for datagram, _ in connection.datagrams_to_send(now=0)]
        rest = [(up, b"\x40" + os.urandom(size)) for up, size in AFTER_INITIALS]
        for step, (up, payload) in enumerate([*initials, *rest][:6]):
            ends = [(0x0A000000 + flow, 50000), (0xC0000202, 443)][:: 1 if up else -1]
            datagram = struct.pack(">HHHH", ends[0][1], ends[1][1], 8 + len(payload), 0) + payload
            yield START + flow * 1000 + step * 100, _ipv4(ends[0][0], ends[1][0], 17, datagram)


def write_pcap(path: Path, frames: Iterator[Frame] | list[Frame]) -> None:
    with path.open("wb", buffering=1 << 20) as file:
        file.write(PCAP_HEADER)
        for time, frame in frames:
            file.write(struct.pack("<4I", *divmod(time, 10**6), len(frame), len(frame)) + frame)


def write_pcapng(path: Path, frames: Iterator[Frame]) -> None:
    with path.open("wb", buffering=1 << 20) as file:
        file.write(PCAPNG_HEADER)
        for time, frame in frames:
            size = len(frame)
            padding = -len(frame) % 4
            length = 32 + size + padding
            head = struct.pack("<7I", 6, length, 0, *divmod(time, 1 << 32), size, size)
            file.write(head + frame + bytes(padding) + struct.pack("<I", length))


def write_snapped(path: Path, whole: Path) -> None:
    """Copy a file of `write_pcap`'s as `tcpdump -s 96` would have written it."""
    offsets = np.arange(RECORD_HEADER_BYTES + SNAP_LENGTH)
    with path.open("wb") as file:
        file.write(PCAP_HEADER)
        for data, frames in ChunkReader(find_sources([whole])[0]):
            records = data.take(frames["at"][:, None] - RECORD_HEADER_BYTES + offsets, mode="clip")
            lengths = frames["captured_bytes"].clip(max=SNAP_LENGTH)
            records.view("<u4")[:, 2] = lengths
            file.write(records[offsets < RECORD_HEADER_BYTES + lengths[:, None]])


def write_small_files(folder: Path, frames: list[Frame], files: int) -> None:
    folder.mkdir()
    edges = np.linspace(0, len(frames), files + 1, dtype=int)
    for number in range(files):
        write_pcap(folder / f"{number:05}.pcap", frames[edges[number] : edges[number + 1]])


class Workloads:
    """Makes each workload when it is first asked for, and keeps it in `folder`."""

    def __init__(self, captures: Path, folder: Path, scale: float) -> None:
        self._captures = captures
        self._folder = folder
        self._scale = scale
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, name: str) -> Path:
        path = self._folder / name
        unfinished = self._folder / "unfinished"
        if not path.exists():
            is_derived = name.startswith(("large.pcap.", "snap96"))
            source = self.path("large.pcap") if is_derived else self._captures
            shutil.rmtree(unfinished, ignore_errors=True)
            self._make(name, source, unfinished)
            unfinished.rename(path)
        return path

    def _make(self, name: str, source: Path, path: Path) -> None:
        def scaled(amount: float) -> int:
            return max(round(amount * self._scale), 1)

        if name in ("large.pcap", "large.pcapng"):
            write = write_pcap if name.endswith("pcap") else write_pcapng
            write(path, replay(load_frames(source), scaled(4e9)))
        elif name in ("large.pcap.gz", "large.pcap.zst"):
            with path.open("wb") as file:
                tool = ["gzip", "-1"] if name.endswith("gz") else ["zstd", "-q"]
                subprocess.run([*tool, "-c", source], stdout=file, check=True)
        elif name == "snap96.pcap":
            write_snapped(path, source)
        elif name == "small.pcap":
            write_pcap(path, replay(load_frames(source), 10**7))
        elif name in ("scan-500k.pcap", "scan-5m.pcap"):
            write_pcap(path, scan(scaled(5e5 if "500k" in name else 5e6)))
        elif name == "dhcp.pcap":
            write_pcap(path, dhcp_flood(scaled(5e5)))
        elif name == "quic.pcap":
            write_pcap(path, quic_handshakes(scaled(50_000)))
        elif name == "many.pcap":
            write_pcap(path, replay(load_frames(source), scaled(5e8)))
        else:
            frames = list(replay(load_frames(source), scaled(5e8), ordered=False))
            write_small_files(path, frames, scaled(5000))
