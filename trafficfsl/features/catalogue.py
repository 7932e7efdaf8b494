"""The name, unit and definition of each of the 128 features.

Each view's memory layout and the reference page are both generated from this list.
"""

import functools
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from trafficfsl.kernels import Array

FIRST_SIZES = 12
FIRST_BURSTS = 6
FIRST_GAPS = 6
FIRST_FLAGS = 6
FIRST_RUNS = 3
SIZE_EDGES = (100, 400, 1200)
GAP_EDGES = (0.001, 0.01, 0.1, 1.0, 10.0)
PAUSE_SECONDS = 1.0
SAMPLED_PAYLOAD_BYTES = 32

WAYS = ("up", "down")
SIZE_BINS = ("below_100", "100_to_399", "400_to_1199", "from_1200")
GAP_BINS = ("below_1ms", "1ms_to_10ms", "10ms_to_100ms", "100ms_to_1s", "1s_to_10s", "from_10s")


class Feature(NamedTuple):
    """One feature, or a family with a member for each suffix in `each`."""

    name: str
    unit: str
    definition: str
    each: tuple[str, ...] = ()
    needs: str | None = None  # what a source must tell, beyond sizes and directions

    @property
    def names(self) -> list[str]:
        return [f"{self.name}_{suffix}" for suffix in self.each] or [self.name]


def _first(count: int) -> tuple[str, ...]:
    return tuple(str(position + 1) for position in range(count))


def _needing(needs: str, *features: Feature) -> tuple[Feature, ...]:
    return tuple(feature._replace(needs=needs) for feature in features)


FLOW = (
    Feature("size", "bytes", "Signed size of the n-th data packet.", _first(FIRST_SIZES)),
    Feature("last_size", "bytes", "Signed size of the last data packet."),
    Feature("burst", "bytes", "Signed total of the n-th burst.", _first(FIRST_BURSTS)),
    Feature("last_burst", "bytes", "Signed total of the last burst."),
    Feature("burst_mean", "bytes", "Mean total of the direction's bursts.", WAYS),
    Feature("burst_max", "bytes", "Total of the direction's largest burst.", WAYS),
    Feature(
        "size_share",
        "share",
        "Data packets of that direction and size in bytes, among all data packets.",
        tuple(f"{way}_{size}" for way in WAYS for size in SIZE_BINS),
    ),
)

TEMPORAL = _needing(
    "times",
    Feature("gap", "s", "The n-th gap.", _first(FIRST_GAPS)),
    Feature("gap_mean", "s", "Mean gap."),
    Feature("gap_std", "s", "Standard deviation of the gaps."),
    Feature("gap_min", "s", "Shortest gap."),
    Feature("gap_max", "s", "Longest gap."),
    Feature("spacing_mean", "s", "Mean time between the direction's own data packets.", WAYS),
    Feature("spacing_std", "s", "Standard deviation of that time.", WAYS),
    Feature("spacing_max", "s", "Longest such time.", WAYS),
    Feature("gap_share", "share", "Gaps of that length, among all gaps.", GAP_BINS),
    Feature("reply_mean", "s", "Mean gap before a burst of the direction.", WAYS),
    Feature("first_reply", "s", "Gap before the second burst."),
    Feature("data_span", "s", "Time from the first data packet to the last."),
    Feature("busy_time", "s", "Sum of the gaps below 1 s."),
    Feature("pauses", "count", "Gaps of 1 s or more."),
    Feature("pause_mean", "s", "Mean length of those gaps."),
    Feature("jitter", "s", "Mean absolute difference between consecutive gaps."),
    Feature("periodic_share", "share", "Gaps less than 10% off the one before, among such pairs."),
    Feature("burstiness", "-1 to 1", "(gap_std - gap_mean) / (gap_std + gap_mean)."),
)

STATISTICAL = (
    Feature("packets", "count", "All packets, empty and retransmitted ones too.", WAYS),
    Feature("data_packets", "count", "Data packets.", WAYS),
    Feature("data_bytes", "bytes", "Sum of the data packets' sizes.", WAYS),
    Feature("size_mean", "bytes", "Mean size of the direction's data packets.", WAYS),
    Feature("size_std", "bytes", "Standard deviation of those sizes.", WAYS),
    Feature("size_min", "bytes", "Smallest of those sizes.", WAYS),
    Feature("size_max", "bytes", "Largest of those sizes.", WAYS),
    Feature("size_step", "bytes", "Mean absolute change from one such size to the next.", WAYS),
    Feature("same_size_share", "share", "Such changes that are 0, among all of them.", WAYS),
    Feature("max_size_share", "share", "The direction's data packets of its largest size.", WAYS),
    Feature("overall_size_mean", "bytes", "Mean size of all data packets."),
    Feature("overall_size_std", "bytes", "Standard deviation of all data packets' sizes."),
    Feature("up_byte_share", "share", "Bytes of upward data packets, among those of all."),
    Feature("up_packet_share", "share", "Upward data packets, among all data packets."),
    *_needing(
        "times",
        Feature("duration", "s", "Time from the first packet to the last."),
        Feature("byte_rate", "bytes/s", "data_bytes / duration.", WAYS),
        Feature("packet_rate", "1/s", "Packets of both directions / duration."),
    ),
    *_needing(
        "payload",
        Feature("entropy", "bits", "Entropy of the first data packet's first 32 bytes.", WAYS),
        Feature("text_share", "share", "Printable ASCII, tabs and line ends among them.", WAYS),
    ),
)

PROTOCOL = (
    Feature("first_direction", "±1", "Direction of the first data packet."),
    Feature("turns", "count", "Changes of direction between data packets."),
    Feature("turn_share", "share", "Those changes, among pairs of consecutive data packets."),
    Feature("run", "count", "Signed number of packets in the n-th burst.", _first(FIRST_RUNS)),
    Feature("run_mean", "count", "Mean number of packets in the direction's bursts.", WAYS),
    Feature("run_max", "count", "Most packets in one of the direction's bursts.", WAYS),
    Feature("is_tcp", "0 or 1", "The flow is TCP.", needs="protocol"),
    Feature("is_udp", "0 or 1", "The flow is UDP.", needs="protocol"),
    *_needing(
        "tcp_flags",
        Feature("flags", "bits", "Low six TCP flags of the n-th packet.", _first(FIRST_FLAGS)),
        Feature("syns", "count", "Packets with SYN."),
        Feature("fins", "count", "Packets with FIN.", WAYS),
        Feature("resets", "count", "Packets with RST.", WAYS),
        Feature("push_share", "share", "Packets with PSH, among the direction's packets.", WAYS),
        Feature("empty_share", "share", "Packets with no payload, among the direction's.", WAYS),
        Feature("retransmitted_share", "share", "Retransmissions, among all packets."),
        Feature("handshake_time", "s", "Time from the first packet to the first SYN-ACK."),
        Feature("closer", "±1", "Direction of the first FIN or RST."),
    ),
    *_needing(
        "payload",
        Feature("tls_handshake_share", "share", "Data packets that start a TLS handshake record."),
        Feature("tls_data_share", "share", "Data packets that start a TLS application record."),
    ),
)

CATALOGUE = {"flow": FLOW, "temporal": TEMPORAL, "statistical": STATISTICAL, "protocol": PROTOCOL}
FEATURE_NAMES = {
    f"{view}_view": [name for feature in features for name in feature.names]
    for view, features in CATALOGUE.items()
}


def layout(features: tuple[Feature, ...]) -> np.dtype[Any]:
    """Return a record of 32 floats whose fields are the features."""
    return np.dtype([(f.name, "f4", (len(f.each),) if f.each else ()) for f in features])


def known_slots(unknown: Collection[str]) -> Array:
    """Return a (4, 32) mask of the features that a source lacking `unknown` can tell."""
    return _known_slots(frozenset(unknown)).copy()


@functools.cache
def _known_slots(unknown: frozenset[str]) -> Array:
    return np.array(
        [[f.needs not in unknown for f in view for _ in f.names] for view in CATALOGUE.values()]
    )
