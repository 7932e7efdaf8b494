"""Finds the packets that a capture holds more than once, and tells them from real repeats.

Two sightings have the same *content* if all that forwarding leaves alone is equal. They have the
same *vantage* if the rest is too: interface, MACs, tags and hop limit. A sender that repeats
itself is seen from the same vantage again, and mostly under a new IP ID.
"""

from typing import Annotated, TypeAlias

import numpy as np

from trafficfsl.extract.layers.numbers import Protocol
from trafficfsl.extract.layers.packet import KEY_WORDS, Fragment, Packets, version_of
from trafficfsl.extract.layers.steps import Step
from trafficfsl.extract.layers.tallies import Tallies
from trafficfsl.extract.wire import GOLDEN_RATIO, HALF, mix, read_u8
from trafficfsl.features.summary import FIN, SYN
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel, outlined_kernel, unsigned, widen
from trafficfsl.kernels.memory import copy_record, prefetch, read_i64_little, read_u32

# How soon a copy follows, in microseconds.
FORWARDING_WINDOW = 100_000  # where the vantage, an IP ID or a retry flag shows that it is one
MIRRORING_WINDOW = 1000  # where nothing does
MOST_MIRRORED_COPIES = 2
COMPARED_PAYLOAD_BYTES = 32
COMPARED_SNAPPED_BYTES = 24  # few, since tags change how much a snap length leaves
DOUBLING_MEMORY = 64  # packets, for which one mirrored copy makes others likely
BENEFIT_OF_DOUBT = 2  # likewise, of a doubtful copy or a capture's start: until one comes alone
BUCKET_BITS = 15
WAYS = 4  # a bucket is a cache line
TABLE_SIGHTINGS = WAYS << BUCKET_BITS
LOOK_AHEAD = 16
TERM_FACTORS = np.cumprod(np.full(9, GOLDEN_RATIO))

SIGHTING = np.dtype(
    [
        ("content", "u4"),
        ("time", "u4"),  # microseconds, wrapping
        ("vantage", "u2"),
        ("network", "u2"),
        ("wifi_sequence", "u2"),
        ("hop_limit", "u1"),
        ("mirrored_copies", "u1"),
    ]
)
CANDIDATE = np.dtype(
    [
        ("sighting", SIGHTING),
        ("bucket", "u4"),
        ("capture", "i4"),
        ("source", "i4"),  # -1 for the later packets of a frame, which counts once
        ("ip_id", "u2"),
        ("is_wifi_retry", "?"),
        ("often_repeats", "?"),  # so that an equal packet is no sign of mirroring
    ]
)
Candidates: TypeAlias = Annotated[Array, CANDIDATE]
# What the capture so far has shown.
HABITS = np.dtype(
    [
        ("capture", "i8"),  # plus 1
        ("first_ip_id", "i8"),
        ("doubling", "i8"),  # above 0 while packets are being mirrored twice
        ("ip_ids_vary", "?"),
    ],
    align=True,
)


@kernel
def describe(data: Bytes, headers: Record, packet: Record, candidate: Record) -> None:
    """Fill all of `candidate` but its source."""
    # Terms that do not wait for each other, as a chain of `mix` would.
    content = _term(0, widen(packet.capture) << 46 ^ headers.size << 16 ^ headers.ip_id)
    for word in range(KEY_WORDS):
        content += _term(1 + word, headers.key[word])
    if headers.protocol == Protocol.TCP:
        content += _tcp_content(data, headers)
        candidate.often_repeats = headers.size == 0 and not headers.tcp_flags & (SYN | FIN)
    else:
        content += _datagram_content(data, headers, widen(packet.captured))
        is_bare = packet.captured < min(headers.size, COMPARED_SNAPPED_BYTES)
        candidate.often_repeats = is_bare or _is_multicast(headers.key)
    if headers.fragment != Fragment.WHOLE:
        content = mix(content, headers.fragment_id)
    vantage = _term(0, headers.interface) + _term(1, headers.source_mac << 8 | headers.hop_limit)
    vantage += _term(2, headers.destination_mac << 8 ^ headers.transport_at)
    candidate.bucket = content >> 64 - BUCKET_BITS & (1 << BUCKET_BITS) - 1
    candidate.capture = packet.capture
    candidate.ip_id = headers.ip_id
    candidate.is_wifi_retry = headers.is_wifi_retry
    sighting = candidate.sighting
    sighting.content = content >> 32 - BUCKET_BITS
    sighting.time = unsigned(packet.time) // unsigned(1000)
    sighting.vantage = vantage >> 48
    sighting.network = packet.network
    sighting.wifi_sequence = headers.wifi_sequence
    sighting.hop_limit = headers.hop_limit
    sighting.mirrored_copies = 0


@kernel
def _term(place: int, value: int) -> int:
    """Return a value's share of a hash that is a sum, and whose high bits are the best."""
    return widen((unsigned(value) ^ unsigned(value) >> HALF) * TERM_FACTORS[place])


@kernel
def _tcp_content(data: Bytes, headers: Record) -> int:
    """The numbers stand for the payload. The checksum may be filled in between two sightings."""
    content = _term(6, headers.sequence << 32 | headers.acknowledged)
    content += _term(7, headers.tcp_flags << 16 | headers.window)
    # Timestamps and selective acknowledgements. A router may rewrite the options of a SYN.
    has_options = headers.at - headers.transport_at >= 28 and headers.at <= len(data)
    if has_options and not headers.tcp_flags & SYN:
        content += _term(8, read_i64_little(data, headers.at - 8))
    return content


@kernel
def _datagram_content(data: Bytes, headers: Record, captured: int) -> int:
    is_whole = captured == headers.size
    compared = min(captured, COMPARED_PAYLOAD_BYTES if is_whole else COMPARED_SNAPPED_BYTES)
    end = min(headers.at + compared, len(data))
    at = headers.transport_at  # with the checksum, which covers the rest
    content = 0
    while at + 8 <= end:
        content = mix(content, read_i64_little(data, at))
        at += 8
    while at < end:
        content = mix(content, read_u8(data, at) + 1)
        at += 1
    if is_whole and captured > compared:
        content = mix(content, read_u32(data, headers.at + captured - 4))
    return content


@kernel
def _is_multicast(key: Array) -> bool:
    if version_of(key) == 4:
        return bool(key[3] >> 28 >= 0xE)
    return bool(key[2] >> 56 & 0xFF == 0xFF)


@entry
def mark_duplicates(
    packets: Packets,
    candidates: Candidates,
    sightings: Annotated[Array, SIGHTING],
    habits: Annotated[Array, HABITS],
    tallies: Tallies,
) -> int:
    for index in range(len(packets)):
        prefetch(sightings[candidates[min(index + LOOK_AHEAD, len(packets) - 1)].bucket * WAYS])
        candidate = candidates[index]
        _learn_habits(habits[0], candidate)
        first = widen(candidate.bucket) * WAYS
        if _is_duplicate(sightings[first : first + WAYS], candidate, habits[0]):
            packets[index].is_duplicate = True
            if candidate.source >= 0:
                tallies[candidate.source].frames[Step.USED.value] -= 1
                tallies[candidate.source].frames[Step.DUPLICATE.value] += 1
            continue
        for way in range(WAYS - 1, 0, -1):
            copy_record(sightings[first + way - 1], sightings[first + way])
        copy_record(candidate.sighting, sightings[first])
        habits[0].doubling -= 1
    return 0


@kernel
def _learn_habits(habits: Record, candidate: Record) -> None:
    if habits.capture != candidate.capture + 1:
        habits.capture = candidate.capture + 1
        habits.first_ip_id = 0
        habits.ip_ids_vary = False
        habits.doubling = BENEFIT_OF_DOUBT
    if not habits.ip_ids_vary and candidate.ip_id != 0:
        habits.first_ip_id = habits.first_ip_id or widen(candidate.ip_id)
        habits.ip_ids_vary = candidate.ip_id != habits.first_ip_id


@kernel
def _is_duplicate(bucket: Array, candidate: Record, habits: Record) -> bool:
    for way in range(WAYS):
        earlier = bucket[way]
        is_alike = earlier.content == candidate.sighting.content
        if is_alike and not _are_in_separate_networks(earlier, candidate.sighting):
            return _is_copy_of(earlier, candidate, habits)
    return False


@kernel
def _are_in_separate_networks(earlier: Record, later: Record) -> bool:
    """A packet gets from one VLAN or tunnel into another only through a router."""
    are_tagged = earlier.network != 0 and later.network != 0
    is_routed = earlier.hop_limit != later.hop_limit
    return bool(are_tagged and earlier.network != later.network and not is_routed)


@outlined_kernel
def _is_copy_of(earlier: Record, candidate: Record, habits: Record) -> bool:
    later = candidate.sighting
    delay = (widen(later.time) - widen(earlier.time)) & 0xFFFFFFFF
    delay = min(delay, (1 << 32) - delay)  # a pipe may leave two sightings out of order
    if delay >= FORWARDING_WINDOW:
        return False
    if earlier.vantage != later.vantage:
        return True
    if earlier.wifi_sequence != later.wifi_sequence:
        return False
    if candidate.is_wifi_retry:
        return True
    if not (candidate.ip_id != 0 and habits.ip_ids_vary):
        # A burst of equal packets looks the same. So take only as many as a mirror makes.
        most_copies = 1 if candidate.often_repeats else MOST_MIRRORED_COPIES
        is_likely = habits.doubling > 0 or not candidate.often_repeats
        if delay >= MIRRORING_WINDOW or not is_likely:
            return False
        if earlier.mirrored_copies >= most_copies:
            later.mirrored_copies = 0 if candidate.often_repeats else most_copies
            return False
        earlier.mirrored_copies += 1
        if candidate.often_repeats:
            habits.doubling = max(habits.doubling, BENEFIT_OF_DOUBT)
            return True
    habits.doubling = DOUBLING_MEMORY
    return True
