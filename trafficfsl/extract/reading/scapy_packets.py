"""Scapy packets as a source, for notebooks."""

import struct
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from trafficfsl.errors import UsageError
from trafficfsl.extract.reading import pcapng
from trafficfsl.extract.reading.sources import CaptureFile

NANOSECOND_OPTION = struct.pack("<HHB3x", pcapng.OPTION_TIME_RESOLUTION, 1, 9)


def scapy_source(packets: Iterable[Any]) -> CaptureFile:
    """Pack the packets as pcapng, which allows each its own link type."""
    from scapy.config import conf

    section = struct.pack("<IHHq", pcapng.BYTE_ORDER_MAGIC, 1, 0, -1)
    blocks = [_block(pcapng.SECTION_BLOCK, section)]
    interfaces: dict[int, int] = {}
    for packet in packets:
        if (link_type := conf.l2types.layer2num.get(type(packet))) is None:
            raise UsageError(
                f"A packet starts with {type(packet).__name__}. Start it with a link layer or IP."
            )
        if link_type not in interfaces:
            interfaces[link_type] = len(interfaces)
            interface = struct.pack("<HHI", link_type, 0, 0) + NANOSECOND_OPTION
            blocks.append(_block(pcapng.INTERFACE_BLOCK, interface))
        data = bytes(packet)
        time = divmod(round(Decimal(str(packet.time)) * 10**9), 1 << 32)
        header = struct.pack("<5I", interfaces[link_type], *time, len(data), packet.wirelen or 0)
        blocks.append(_block(pcapng.ENHANCED_PACKET_BLOCK, header + data))
    return CaptureFile("packets", "packets", content=b"".join(blocks))


def _block(kind: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 4)
    return struct.pack(f"<II{len(body)}sI", kind, len(body) + 12, body, len(body) + 12)
