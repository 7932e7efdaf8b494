"""Tells pcap from pcapng, and finds the frames in either."""

from trafficfsl.extract.reading.frames import Container, Damage, Format, Frames
from trafficfsl.extract.reading.pcap import (
    PCAP_HEADER_BYTES,
    has_pcap_magic,
    read_pcap_header,
    starts_another_pcap,
    walk_pcap,
)
from trafficfsl.extract.reading.pcapng import SECTION_BLOCK, walk_pcapng
from trafficfsl.extract.reading.processes import intern_processes
from trafficfsl.kernels import Bytes, entry
from trafficfsl.kernels.memory import read_u32


def find_frames(data: Bytes, container: Container, frames: Frames) -> int:
    """Append the whole records after the cursor to `frames`, and return a `Damage`."""
    earlier = container.cursor["frames"][0]
    damage = _walk(data, container, frames)
    intern_processes(container.processes[0], frames[earlier : container.cursor["frames"][0]])
    return damage


@entry
def _walk(data: Bytes, container: Container, frames: Frames) -> int:
    cursor = container.cursor[0]
    if cursor.format == Format.UNKNOWN:
        if cursor.at + 4 > len(data):
            return Damage.NONE
        if read_u32(data, cursor.at) == SECTION_BLOCK:
            cursor.format = Format.PCAPNG
        elif not has_pcap_magic(data, cursor.at):
            return Damage.NOT_A_CAPTURE
    if cursor.format == Format.PCAPNG:
        return walk_pcapng(data, container, frames)
    while True:  # once for each header, of which `cat` leaves several
        if cursor.format == Format.PCAP:
            damage = walk_pcap(data, container, frames)
            if damage != Damage.NONE or not starts_another_pcap(data, cursor.at):
                return damage
        if cursor.at + PCAP_HEADER_BYTES > len(data):
            return Damage.NONE
        read_pcap_header(data, cursor, container.interfaces[0])
