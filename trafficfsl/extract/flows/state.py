"""The memory of a flow tracker. It is all set aside at the start, and touched as needed."""

import os
from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.extract.buffers import aligned_zeros
from trafficfsl.extract.layers.packet import KEY_WORDS, PACKET
from trafficfsl.extract.names.state import SEARCH, SHARED
from trafficfsl.features.catalogue import SAMPLED_PAYLOAD_BYTES
from trafficfsl.features.summary import NANOSECONDS, SUMMARY
from trafficfsl.kernels import Array, Int32s, Int64s
from trafficfsl.table.settings import DEFAULT_PACKETS, MAX_TIMEOUT, Settings

MAX_OPEN_FLOWS = 250_000  # at the default series length; fewer, in proportion, for longer ones
BATCH_FLOWS = 8192
BLOCK_PACKETS = 8
MAX_HOLES = 8
BUCKET_BITS = 19
REMEMBERED_BITS = 18
FRAGMENT_BITS = 12
NONE = 0  # as a slot or block; so zeroed memory is an empty table
UNSEEN = -1  # as the network of a side that has sent nothing

# The slots that head the circular lists of flows by last activity.
CLOSED = 1
TENTATIVE = 2  # half-open connections and lone packets, of which floods and scans are made
ESTABLISHED = 3
FIRST_SLOT = 4


class EndReason(IntEnum):
    CAPTURE_END = 0
    FIN = 1
    RESET = 2
    IDLE_TIMEOUT = 3
    ACTIVE_TIMEOUT = 4
    NEW_CONNECTION = 5
    EVICTED = 6


class ClientSign(IntEnum):
    """How a flow's client is known. A stronger sign replaces a weaker."""

    GUESS = 0
    HELLO = 1
    SYN_ACK = 2
    SYN = 3
    CONTINUED = 4


BUCKET = np.dtype([("slot", "u4")])
# What every packet needs. A field of two values has one for each side.
FLOW = np.dtype(
    [
        ("key", "i8", KEY_WORDS),
        ("network", "i4", 2),
        ("next_in_bucket", "u4"),
        ("bucket", "u4"),
        ("older", "u4"),
        ("newer", "u4"),
        ("latest_time", "i8"),  # of any packet
        ("previous_time", "i8"),  # of the last packet
        ("seen_time", "i8"),  # what expiry goes by
        ("elapsed", "i8"),  # since the first packet, on a clock that never steps back
        ("head_start", "i8"),  # how far the earliest packet, if reordered, came before the first
        ("start_time", "i8"),
        ("serial", "i8"),
        ("series_time", "i8"),
        ("capture", "i4"),
        ("first_block", "u4"),
        ("last_block", "u4"),
        ("series_length", "i4"),
        ("waiting_fragment", "i4"),  # its place in `fragments`, plus 1
        ("process", "i4"),  # see `interning`
        ("tunnel_id", "u4"),
        ("first_sequence", "u4", 2),
        ("next_sequence", "u4", 2),
        ("sent", "u1", 2),  # a segment that has its place in the stream
        ("sent_syn", "u1", 2),
        ("sent_fin", "u1", 2),
        ("is_anchored", "u1", 2),  # `first_sequence` is known
        ("hole_count", "u1", 2),
        ("client", "u1"),
        ("client_sign", "u1"),
        ("end_reason", "u1"),
        ("listed_in", "u1"),  # the head of its list
        ("search_stage", "u1"),  # a copy, so that few packets need the flow's search
        ("dns_client", "u1"),  # the side whose DNS name the flow has, plus 1
        ("is_reported", "?"),  # written out ahead of its end
        ("padding", "u1", 3),  # to three cache lines
    ],
    align=True,
)
# What each side's first packet showed, and the search for the flow's names.
IDENTITY = np.dtype(
    [
        ("source_mac", "i8", 2),
        ("destination_mac", "i8", 2),
        ("vlan", "u2", 2),
        ("icmp_kind", "u2"),
        ("first_sender", "u1"),
        ("search", SEARCH),  # which fills two cache lines
    ],
    align=True,
)
# Sequence ranges not yet seen: start and end for each hole of each side.
HOLES = np.dtype([("start", "u4", 2 * MAX_HOLES), ("end", "u4", 2 * MAX_HOLES)])
BLOCK = np.dtype(
    [
        ("sizes", "i4", BLOCK_PACKETS),
        ("gaps", "f4", BLOCK_PACKETS),
        ("windows", "u2", BLOCK_PACKETS),
        ("tcp_flags", "u1", BLOCK_PACKETS),
        ("sides", "u1", BLOCK_PACKETS),
        ("next", "u4"),
    ]
)
DATAGRAM = np.dtype(
    [
        ("tag", "i8"),
        ("used", "i8"),  # when it last was, by the count of fragments
        ("time", "i8"),
        ("length", "i8"),  # 0 until the last fragment has told it
        ("slot", "i8"),  # of the flow that waits to count the first fragment
        ("reader", "i8"),  # the slot of the flow that wants the bytes
        ("reader_serial", "i8"),
        ("last_piece", "i8"),
        ("piece_count", "i8"),
        ("first_fragment", PACKET),
        ("payload", "u1", SAMPLED_PAYLOAD_BYTES),
    ],
    align=True,
)
COUNTERS = np.dtype(
    [
        # Settings.
        ("series_packets", "i8"),
        ("keeps_all", "i8"),
        ("idle_timeout", "i8"),
        ("active_timeout", "i8"),
        ("max_open", "i8"),
        ("hash_seed", "u8", 2 * KEY_WORDS + 1),
        # Counts of flows.
        ("open", "i8"),
        ("listed", "i8", FIRST_SLOT),
        ("finished", "i8"),
        ("serial", "i8"),
        # The first slot and block that were never used, and the first that are free again.
        ("fresh_slot", "i8"),
        ("free_slot", "i8"),
        ("fresh_block", "i8"),
        ("free_block", "i8"),
        # The packets since the last look for idle flows.
        ("since_sweep", "i8"),
        ("sweep_earliest", "i8"),
        ("sweep_latest", "i8"),
        ("capture", "i8"),
        ("has_own_buckets", "i8"),  # some key has been in too many networks for one bucket
        ("fragments", "i8"),
        ("has_announcement", "i8"),  # that waits to be parsed
        ("byte_counts", "u1", 256),
    ]
)


class Tracker(NamedTuple):
    counters: Annotated[Array, COUNTERS]
    buckets: Annotated[Array, BUCKET]
    flows: Annotated[Array, FLOW]
    summaries: Annotated[Array, SUMMARY]
    identities: Annotated[Array, IDENTITY]
    holes: Annotated[Array, HOLES]
    blocks: Annotated[Array, BLOCK]
    fragments: Annotated[Array, DATAGRAM]
    shared: Annotated[Array, SHARED]
    remembered: Int64s  # the clients of TCP connections that went quiet
    finished: Int32s  # slots that wait to be written out and freed


def new_tracker(settings: Settings) -> Tracker:
    max_open = MAX_OPEN_FLOWS * DEFAULT_PACKETS // max(settings.packets, DEFAULT_PACKETS)
    slots = FIRST_SLOT + max_open + BATCH_FLOWS + 1
    blocks_a_flow = -(-settings.packets // BLOCK_PACKETS)
    tracker = Tracker(
        counters=np.zeros(1, COUNTERS),
        buckets=aligned_zeros(1 << BUCKET_BITS, BUCKET),
        flows=aligned_zeros(slots, FLOW),
        summaries=aligned_zeros(slots, SUMMARY),
        identities=aligned_zeros(slots, IDENTITY),
        holes=np.empty(slots, HOLES),
        blocks=np.empty(slots * blocks_a_flow, BLOCK),
        fragments=np.zeros(1 << FRAGMENT_BITS, DATAGRAM),
        shared=np.zeros(1, SHARED),
        remembered=aligned_zeros(1 << REMEMBERED_BITS, np.int64),
        finished=np.empty(slots, np.int32),
    )
    counters = tracker.counters
    counters["series_packets"] = settings.packets
    counters["keeps_all"] = settings.series == "all"
    counters["idle_timeout"] = _nanoseconds(settings.idle_timeout)
    counters["active_timeout"] = _nanoseconds(settings.active_timeout)
    counters["max_open"] = max_open
    counters["fresh_slot"] = FIRST_SLOT
    counters["fresh_block"] = NONE + 1
    counters["hash_seed"] = np.frombuffer(os.urandom(COUNTERS["hash_seed"].itemsize), np.uint64)
    for head in (CLOSED, TENTATIVE, ESTABLISHED):
        tracker.flows["older"][head] = head
        tracker.flows["newer"][head] = head
    return tracker


def _nanoseconds(timeout: float | None) -> int:
    never = 4 * MAX_TIMEOUT
    return round((timeout or never) * NANOSECONDS)
