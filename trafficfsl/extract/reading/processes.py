"""The app that a capture names for each frame, as PCAPdroid, Apple and ptcpdump write it.

Each function that finds one returns its place in `processes.names`, or NO_PROCESS.
"""

import mmap

import numpy as np

from trafficfsl.extract import interning
from trafficfsl.extract.layers.numbers import LinkType
from trafficfsl.extract.wire import copy_bytes, hash_bytes, read_u8, top_bits
from trafficfsl.kernels import Array, Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import read_i64, read_u16, read_u32, read_u32_little

NO_PROCESS = 0
MAX_PROCESSES = 4096  # names
NAME_BYTES = 64
PLACE_BITS = 13
DECLARED_KEYS = 1 << 15

PCAPDROID_MAGIC = 0x01072021
PCAPDROID_TRAILER_BYTES = 32  # that number, the UID, 20 bytes of name and a checksum
UNKNOWN_UID = 0xFFFFFFFF
UID_KEY = 1 << 32  # sets PCAPdroid's UIDs apart from the positions of Apple's process blocks
UID_COMMENT = int.from_bytes(b"u-")
PID_COMMENT = int.from_bytes(b"PID:")
PKTAP_LINK_TYPES = (LinkType.PKTAP.value, LinkType.PKTAP_DARWIN.value)
PKTAP_HEADER_BYTES = 108  # of its first release
PKTAP_COMMAND_AT = 56
PKTAP_EFFECTIVE_COMMAND_AT = 88
PKTAP_COMMAND_BYTES = 17
NEWLINE, SLASH, SPACE, ZERO = b"\n/ 0"

PROCESSES = np.dtype(
    [
        ("count", "i8"),
        ("interned", "i8"),  # how many of them have their `numbers`
        ("section", "i8"),  # of pcapng, within which a declaration holds
        ("blocks", "i8"),  # Apple's process blocks in that section
        ("hashes", "i8", 1 << PLACE_BITS),
        ("places", "u2", 1 << PLACE_BITS),  # of the name with that hash
        ("declared_keys", "i8", DECLARED_KEYS),
        ("declared_places", "u2", DECLARED_KEYS),
        ("numbers", "i4", MAX_PROCESSES + 1),
        ("names", "u1", (MAX_PROCESSES + 1) * NAME_BYTES),
    ]
)


def new_processes() -> Array:
    """Few captures name any, and many may be open. Mapped pages take no memory until written."""
    return np.frombuffer(mmap.mmap(-1, PROCESSES.itemsize, access=mmap.ACCESS_COPY), PROCESSES)


def intern_processes(processes: Record, frames: Array) -> None:
    """Replace the places in frames with numbers that outlast the reader."""
    if count := processes["count"]:
        names = processes["names"].reshape(-1, NAME_BYTES)
        for place in range(processes["interned"] + 1, count + 1):
            processes["numbers"][place] = interning.number_of(names[place].tobytes())
        processes["interned"] = count
        frames["process"] = processes["numbers"][frames["process"]]


@outlined_kernel
def place_of(processes: Record, name: Bytes) -> int:
    length = 0
    while length < min(len(name), NAME_BYTES) and read_u8(name, length) != 0:
        length += 1
    if length == 0:
        return NO_PROCESS
    tag = hash_bytes(0, name[:length]) | 1
    at = top_bits(tag, PLACE_BITS)
    while processes.hashes[at] != 0 and processes.hashes[at] != tag:
        at = (at + 1) % (1 << PLACE_BITS)
    if processes.hashes[at] == 0 and processes.count < MAX_PROCESSES:
        processes.count += 1
        processes.hashes[at] = tag
        processes.places[at] = processes.count
        copy_bytes(name[:length], processes.names[:], processes.count * NAME_BYTES)
    return widen(processes.places[at])


@kernel
def named_in_frame(processes: Record, frame: Bytes, link_type: int) -> int:
    # PCAPdroid makes up an Ethernet header without MACs, and adds a trailer.
    if link_type == LinkType.ETHERNET:
        if len(frame) <= PCAPDROID_TRAILER_BYTES or read_i64(frame, 0) != 0:
            return NO_PROCESS
        at = len(frame) - PCAPDROID_TRAILER_BYTES
        if read_u32(frame, at) != PCAPDROID_MAGIC or read_u32(frame, at + 4) == UNKNOWN_UID:
            return NO_PROCESS
        return place_of(processes, frame[at + 8 : len(frame) - 4])
    if link_type not in PKTAP_LINK_TYPES or len(frame) < PKTAP_HEADER_BYTES:
        return NO_PROCESS
    if read_u32_little(frame, 0) < PKTAP_HEADER_BYTES:
        return NO_PROCESS
    # The effective process is the app for which a daemon, such as nsurlsessiond, sends.
    is_delegated = read_u8(frame, PKTAP_EFFECTIVE_COMMAND_AT) != 0
    at = PKTAP_EFFECTIVE_COMMAND_AT if is_delegated else PKTAP_COMMAND_AT
    return place_of(processes, frame[at : at + PKTAP_COMMAND_BYTES])


@kernel
def named_in_comment(processes: Record, comment: Bytes) -> int:
    """PCAPdroid writes `u-10123`, and ptcpdump the lines `PID: 7` and `Cmd: /usr/bin/curl`."""
    if len(comment) > 2 and read_u16(comment, 0) == UID_COMMENT:
        uid = 0
        for at in range(2, len(comment)):
            digit = read_u8(comment, at) - ZERO
            if not 0 <= digit <= 9:
                return NO_PROCESS
            uid = (10 * uid + digit) & UNKNOWN_UID
        return declared(processes, UID_KEY | uid)
    if len(comment) < 4 or read_u32(comment, 0) != PID_COMMENT:
        return NO_PROCESS
    start = _after(comment, _after(comment, 0, NEWLINE), SPACE)
    end = _after(comment, start, NEWLINE) - 1
    for at in range(start, end):
        if read_u8(comment, at) == SLASH:
            start = at + 1
    return place_of(processes, comment[start:end])


@kernel
def _after(text: Bytes, at: int, byte: int) -> int:
    while at < len(text) and read_u8(text, at) != byte:
        at += 1
    return min(at, len(text)) + 1


@kernel
def declare(processes: Record, key: int, name: Bytes) -> None:
    """Note the name that later packets of this section refer to by `key`."""
    processes.declared_keys[key % DECLARED_KEYS] = processes.section << 33 | key
    processes.declared_places[key % DECLARED_KEYS] = place_of(processes, name)


@kernel
def declared(processes: Record, key: int) -> int:
    is_known = processes.declared_keys[key % DECLARED_KEYS] == processes.section << 33 | key
    return widen(processes.declared_places[key % DECLARED_KEYS]) if is_known else NO_PROCESS
