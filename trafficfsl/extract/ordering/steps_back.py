"""Tells why a capture steps back in time: its clock was set back, or files were put end to end.

After a clock's step the connections go on where they were, and the stored order is right. Where
files were concatenated they go back too, or only now show their other direction.
"""

import enum
from collections.abc import Iterable

import numpy as np

from trafficfsl.extract.layers.packet import KEY_WORDS, PACKET, Fragment
from trafficfsl.extract.wire import GOLDEN_RATIO, HALF
from trafficfsl.features.summary import ACK, RST, TCP
from trafficfsl.kernels import Array

CLEAR_MAJORITY = 3  # to one
SAME_CONNECTION_BYTES = 1 << 28
MOST_JUDGED_PACKETS = 500_000


class RightOrder(enum.Enum):
    BY_TIME = enum.auto()
    AS_STORED = enum.auto()
    EITHER = enum.auto()  # no flow reaches across a step
    UNCLEAR = enum.auto()

    @property
    def allows_sorting(self) -> bool:
        return self in (RightOrder.BY_TIME, RightOrder.EITHER)


def right_order(runs: Iterable[Array]) -> RightOrder:
    """Judge a capture's packets, which are sorted but for the steps back."""
    packets = _evidence(runs)
    flows = np.unique(_flow_hashes(packets), return_inverse=True)[1]
    order = np.argsort(flows, kind="stable")
    packets = packets.take(order)
    flows = flows[order]
    is_in_flow = flows[1:] == flows[:-1]
    steps_back = is_in_flow & (np.diff(packets["time"]) < 0)
    if not steps_back.any():
        return RightOrder.EITHER
    turns = is_in_flow & (packets["side"][1:] != packets["side"][:-1])
    turns_once = np.bincount(flows[1:], turns)[flows[1:]] == 1
    legs = np.count_nonzero(steps_back & turns & turns_once)
    going_back, going_on = _count_connections_at_steps(packets, flows)
    if going_back + legs > CLEAR_MAJORITY * going_on:
        return RightOrder.BY_TIME
    if going_on > CLEAR_MAJORITY * going_back and going_on > legs:
        return RightOrder.AS_STORED
    return RightOrder.UNCLEAR


def _evidence(runs: Iterable[Array]) -> Array:
    """Gather the packets that tell the order: of all flows or, in a large capture, of a sample."""
    kept = [np.empty(0, PACKET)]
    kept_count = 0
    highest_hash = np.iinfo(np.uint64).max
    for packets in runs:
        is_whole = packets["fragment"] < Fragment.MIDDLE
        kept.append(_ends(packets[is_whole & (_flow_hashes(packets) <= highest_hash)]))
        kept_count += len(kept[-1])
        if kept_count > MOST_JUDGED_PACKETS:
            highest_hash //= 2
            kept = [earlier[_flow_hashes(earlier) <= highest_hash] for earlier in kept]
            kept_count = sum(map(len, kept))
    return np.concatenate(kept)


def _ends(packets: Array) -> Array:
    """Between two steps back, only each sender's first and last packet tell anything."""
    stretches = np.cumsum(np.diff(packets["time"], prepend=0) < 0, dtype=np.uint64)
    senders = _flow_hashes(packets) + 2 * stretches + packets["side"]
    firsts = np.unique(senders, return_index=True)[1]
    lasts = len(senders) - 1 - np.unique(senders[::-1], return_index=True)[1]
    return packets.take(np.union1d(firsts, lasts))


def _flow_hashes(packets: Array) -> Array:
    """Networks are left out, since a tap's legs may be tagged differently."""
    hashes = np.zeros(len(packets), np.uint64)
    for word in range(KEY_WORDS):
        hashes = (hashes ^ hashes >> HALF ^ packets["key"][:, word].view(np.uint64)) * GOLDEN_RATIO
    return hashes


def _count_connections_at_steps(packets: Array, flows: Array) -> tuple[int, int]:
    """Count the steps back at which a TCP sender's numbers fall, and those at which they rise."""
    is_numbered = (packets["protocol"] == TCP) & (packets["tcp_flags"] & RST == 0)
    senders = (2 * flows + packets["side"])[is_numbered]
    order = np.argsort(senders, kind="stable")
    segments = packets[is_numbered].take(order)
    at_step = (np.diff(senders[order]) == 0) & (np.diff(segments["time"]) < 0)
    acknowledges = segments["tcp_flags"] & ACK != 0
    progress = np.diff(segments["sequence"]).view(np.int32).astype(np.int64)
    acknowledged = np.diff(segments["acknowledged"]).view(np.int32)
    progress += acknowledged * (acknowledges[1:] & acknowledges[:-1])
    progress += np.diff(acknowledges.astype(np.int64))  # only the SYN acknowledges nothing
    progress = progress[at_step & (np.abs(progress) < SAME_CONNECTION_BYTES)]
    return int(np.count_nonzero(progress < 0)), int(np.count_nonzero(progress > 0))
