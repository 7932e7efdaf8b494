"""Tells why a capture steps back in time: its clock was set back, or files were put end to end.

After a clock's step the connections go on where they were, and the stored order is right. Where
files were concatenated they go back too, or only now show their other direction.
"""

import enum

import numpy as np

from trafficfsl.extract.layers.packet import Fragment
from trafficfsl.features.summary import ACK, RST, TCP
from trafficfsl.kernels import Array

CLEAR_MAJORITY = 3  # to one
SAME_CONNECTION_BYTES = 1 << 28


class RightOrder(enum.Enum):
    BY_TIME = enum.auto()
    AS_STORED = enum.auto()
    UNCLEAR = enum.auto()


def right_order(packets: Array) -> RightOrder:
    """Judge a capture's packets, which are sorted but for the steps back."""
    packets = packets[packets["fragment"] != Fragment.LAST]
    flows = _flow_numbers(packets)
    order = np.argsort(flows, kind="stable")
    packets = packets.take(order)
    flows = flows[order]
    is_in_flow = flows[1:] == flows[:-1]
    steps_back = is_in_flow & (np.diff(packets["time"]) < 0)
    if not steps_back.any():
        return RightOrder.BY_TIME
    turns = is_in_flow & (packets["side"][1:] != packets["side"][:-1])
    turns_once = np.bincount(flows[1:], turns)[flows[1:]] == 1
    legs = np.count_nonzero(steps_back & turns & turns_once)
    going_back, going_on = _count_connections_at_steps(packets, flows)
    if going_back + legs > CLEAR_MAJORITY * going_on:
        return RightOrder.BY_TIME
    if going_on > CLEAR_MAJORITY * going_back and going_on > legs:
        return RightOrder.AS_STORED
    return RightOrder.UNCLEAR


def _flow_numbers(packets: Array) -> Array:
    """Networks are left out, since a tap's legs may be tagged differently."""
    keys = np.ascontiguousarray(packets["key"])
    as_bytes = keys.view(f"V{keys.shape[1] * keys.itemsize}").ravel()
    return np.unique(as_bytes, return_inverse=True)[1]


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
