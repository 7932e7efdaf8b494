"""The memory of a flow tracker. It is all set aside at the start, and touched as needed."""

import os
from enum import IntEnum
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.extract.layers.packet import KEY_WORDS, PACKET
from trafficfsl.features.catalogue import SAMPLED_PAYLOAD_BYTES
from trafficfsl.features.summary import NANOSECONDS, SUMMARY
from trafficfsl.kernels import Array, Int32s, Int64s
from trafficfsl.table.settings import DEFAULT_PACKETS, MAX_TIMEOUT, Settings

MAX_OPEN_FLOWS = 250_000  # at the default series length; fewer, in proportion, for longer ones
BATCH_FLOWS = 8192
BLOCK_PACKETS = 8
MAX_HOLES = 8
BUCKET_BITS, REMEMBERED_BITS, FRAGMENT_BITS = 19, 18, 12
NONE = 0  # as a slot or block; so zeroed memory is an empty table
LIVE, CLOSED = 1, 2  # the slots that head the two circular lists of flows by last activity
FIRST_SLOT = 3


class EndReason(IntEnum):
    CAPTURE_END = 0
    FIN = 1
    RESET = 2
    IDLE_TIMEOUT = 3
    ACTIVE_TIMEOUT = 4
    NEW_CONNECTION = 5
    EVICTED = 6


class Evidence(IntEnum):
    """How a flow's client is known. Stronger evidence replaces weaker."""

    GUESS = 0
    SYN_ACK = 1
    SYN = 2
    CONTINUED = 3


BUCKET = np.dtype([("slot", "i4")])
FLOW = np.dtype(
    [
        ("key", "i8", KEY_WORDS),
        *[(name, "i4") for name in ("next_in_bucket", "bucket", "older", "newer")],
        # The latest time seen, the last packet's time, and the time that expiry goes by.
        *[(name, "i8") for name in ("latest_time", "previous_time", "seen_time")],
        ("elapsed", "i8"),  # since the first packet, on a clock that never steps back
        ("lead", "i8"),  # how far the earliest packet, if reordered, came before the first
        *[(name, "i8") for name in ("start_time", "serial", "series_time", "hello_piece")],
        *[(name, "i4") for name in ("capture", "first_block", "last_block", "series_length")],
        ("waiting_fragment", "i4"),  # its entry in `fragments`, plus 1
        ("hello_sequence", "u4"),
        ("first_sequence", "u4", 2),
        ("next_sequence", "u4", 2),
        *[(name, "u1", 2) for name in ("sent", "sent_syn", "sent_fin", "anchored")],
        ("hole_count", "u1", 2),
        *[(name, "u1") for name in ("client", "evidence", "end_reason", "hello_state")],
        *[(name, "u1") for name in ("hello_side", "hello_pieces", "hello_tries")],
        ("hello_id", "u1", 21),  # the QUIC connection ID that keys the Initials, after its length
        ("announced", "?"),  # listed in `ready`
        ("reported", "?"),  # written out ahead of its end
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
        ("next", "i4"),
    ]
)
DATAGRAM = np.dtype(
    [(name, "i8") for name in ("tag", "time", "length", "slot")]
    + [("first_fragment", PACKET), ("payload", "u1", SAMPLED_PAYLOAD_BYTES)],
    align=True,
)
COUNTERS = np.dtype(
    [
        (name, "i8")
        for name in (
            *("series_packets", "keeps_all", "idle_timeout", "active_timeout", "max_open"),
            *("announces", "ready_when_full"),
            *("open", "serial", "capture", "finished", "ready"),
            *("fresh_slot", "free_slot", "fresh_block", "free_block"),
            *("since_sweep", "sweep_earliest", "sweep_latest"),
        )
    ]
    + [("hash_seed", "u8", 2 * KEY_WORDS + 1), ("byte_counts", "u1", 256)]
)


class Tracker(NamedTuple):
    counters: Annotated[Array, COUNTERS]
    buckets: Annotated[Array, BUCKET]
    flows: Annotated[Array, FLOW]
    summaries: Annotated[Array, SUMMARY]
    holes: Annotated[Array, HOLES]
    blocks: Annotated[Array, BLOCK]
    fragments: Annotated[Array, DATAGRAM]
    remembered: Int64s  # the clients of TCP connections that went quiet
    finished: Int32s  # slots that wait to be written out and freed
    ready: Int32s  # slots that a live reader may report before they finish


def new_tracker(settings: Settings) -> Tracker:
    max_open = MAX_OPEN_FLOWS * DEFAULT_PACKETS // max(settings.packets, DEFAULT_PACKETS)
    slots = FIRST_SLOT + max_open + BATCH_FLOWS + 1
    tracker = Tracker(
        counters=np.zeros(1, COUNTERS),
        buckets=np.zeros(1 << BUCKET_BITS, BUCKET),
        flows=np.zeros(slots, FLOW),
        summaries=np.zeros(slots, SUMMARY),
        holes=np.empty(slots, HOLES),
        blocks=np.empty(slots * -(-settings.packets // BLOCK_PACKETS), BLOCK),
        fragments=np.zeros(1 << FRAGMENT_BITS, DATAGRAM),
        remembered=np.zeros(1 << REMEMBERED_BITS, np.int64),
        finished=np.empty(slots, np.int32),
        ready=np.empty(slots, np.int32),
    )
    counters = tracker.counters
    counters["series_packets"], counters["keeps_all"] = settings.packets, settings.series == "all"
    for name in ("idle_timeout", "active_timeout"):
        counters[name] = round((getattr(settings, name) or 4 * MAX_TIMEOUT) * NANOSECONDS)
    counters["max_open"] = max_open
    counters["fresh_slot"], counters["fresh_block"] = FIRST_SLOT, NONE + 1
    counters["hash_seed"] = np.frombuffer(os.urandom(COUNTERS["hash_seed"].itemsize), np.uint64)
    for head in (LIVE, CLOSED):
        tracker.flows["older"][head] = tracker.flows["newer"][head] = head
    return tracker
