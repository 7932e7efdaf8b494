"""Finds the packets that a capture holds more than once, and tells them from real repeats.

Two sightings have the same *content* if all that forwarding leaves alone is equal. They have the
same *vantage* if the rest is too: interface, MACs, tags and hop limit. A sender that repeats
itself is seen from the same vantage again, and mostly under a new IP ID.
"""

from typing import Annotated, TypeAlias

import numpy as np

from trafficfsl.extract.layers.internet import UDP_HEADER_BYTES
from trafficfsl.extract.layers.numbers import Protocol
from trafficfsl.extract.layers.packet import KEY_WORDS, Fragment, Packets, version_of
from trafficfsl.extract.layers.steps import Step
from trafficfsl.extract.layers.tallies import Tallies
from trafficfsl.extract.wire import GOLDEN_RATIO, HALF, mix, read_u8
from trafficfsl.features.summary import FIN, SYN
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel, outlined_kernel, unsigned, widen
from trafficfsl.kernels.memory import (
    clear_record,
    copy_record,
    prefetch,
    read_i64_little,
    read_u16,
    read_u32,
)

# How soon a copy follows, in microseconds.
FORWARDING_WINDOW = 100_000  # where the vantage, an IP ID or a retry flag shows that it is one
MIRRORING_WINDOW = 1000  # where nothing does
PROMPT_WINDOW = 250  # for a datagram, which may be one of a steady stream, unless copies come late
MIRRORED_COPIES = 2  # that any packet may have
MOST_COPIES = 15  # where other packets have had several, as pktmon writes one for each layer
OPENING_PACKETS = 8  # of a capture, which may have as many before it has shown how many it makes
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
        ("mark", "u2"),  # the Wi-Fi sequence number, or else UDP's checksum
        ("hop_limit", "u1"),
        ("copies", "u1"),  # so far, or REPEAT or STREAM
    ]
)
REPEAT = 0x80  # a bit: it repeats an earlier datagram, but too late to be its copy
STREAM = 0xFF  # there have been more of it than copying makes
CANDIDATE = np.dtype(
    [
        ("sighting", SIGHTING),
        ("bucket", "u4"),
        ("capture", "i4"),
        ("source", "i4"),  # -1 for the later packets of a frame, which counts once
        ("ip_id", "u2"),
        ("is_wifi", "?"),
        ("is_wifi_retry", "?"),
        ("often_repeats", "?"),  # so that an equal packet is no sign of mirroring
    ]
)
Candidates: TypeAlias = Annotated[Array, CANDIDATE]
# What the capture so far has shown.
HABITS = np.dtype(
    [
        ("capture", "i8"),  # plus 1
        ("packets", "i8"),
        ("first_ip_id", "i8"),
        ("doubling", "i8"),  # above 0 while packets are being mirrored twice
        ("late_doubling", "i8"),  # likewise, with copies that miss the prompt window
        ("two_sessions", "i8"),  # likewise, into two tunnels
        ("copies", "i8"),  # the most that a packet has had while doubling lasted
        ("new_copies", "i8"),  # the same, but with the latest packet's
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
    vantage = _term(0, headers.interface) + _term(1, headers.source_mac << 8 | headers.hop_limit)
    vantage += _term(2, headers.destination_mac << 8 ^ headers.transport_at)
    candidate.bucket = content >> 64 - BUCKET_BITS & (1 << BUCKET_BITS) - 1
    candidate.capture = packet.capture
    candidate.ip_id = headers.ip_id
    candidate.is_wifi = headers.wifi_sequence != 0
    candidate.is_wifi_retry = headers.is_wifi_retry
    sighting = candidate.sighting
    sighting.content = content >> 32 - BUCKET_BITS
    sighting.time = unsigned(packet.time) // unsigned(1000)
    sighting.vantage = vantage >> 48
    sighting.network = packet.network
    sighting.mark = headers.wifi_sequence
    if headers.protocol == Protocol.UDP and headers.wifi_sequence == 0:
        sighting.mark = read_u16(data, headers.transport_at + 6)
    sighting.hop_limit = headers.hop_limit
    sighting.copies = 0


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
    # UDP's checksum may be filled in between two sightings, so it is compared apart.
    at = headers.at if headers.protocol == Protocol.UDP else headers.transport_at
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
        coming = candidates[min(index + LOOK_AHEAD, len(packets) - 1)]
        prefetch(sightings[coming.bucket % (1 << BUCKET_BITS) * WAYS])
        if packets[index].fragment >= Fragment.MIDDLE:  # no packet of a flow, so copies do no harm
            continue
        packet = packets[index]
        candidate = candidates[index]
        _learn_habits(habits[0], candidate)
        first = widen(candidate.bucket) * WAYS
        if _is_duplicate(sightings[first : first + WAYS], packet, candidate, habits[0]):
            packet.is_duplicate = True
            if candidate.source >= 0:
                tallies[candidate.source].frames[Step.USED.value] -= 1
                tallies[candidate.source].frames[Step.DUPLICATE.value] += 1
            continue
        for way in range(WAYS - 1, 0, -1):
            copy_record(sightings[first + way - 1], sightings[first + way])
        copy_record(candidate.sighting, sightings[first])
        packet.is_mirrored = habits[0].two_sessions > 0 and packet.tunnel_id != 0
        _age(habits[0])
    return 0


@kernel
def _learn_habits(habits: Record, candidate: Record) -> None:
    if habits.capture != candidate.capture + 1:
        clear_record(habits)
        habits.capture = candidate.capture + 1
        habits.doubling = BENEFIT_OF_DOUBT
    if not habits.ip_ids_vary and candidate.ip_id != 0:
        habits.first_ip_id = habits.first_ip_id or widen(candidate.ip_id)
        habits.ip_ids_vary = candidate.ip_id != habits.first_ip_id


@kernel
def _age(habits: Record) -> None:
    habits.doubling -= 1
    habits.late_doubling -= 1
    habits.two_sessions -= 1
    habits.packets += 1
    habits.new_copies = habits.new_copies if habits.doubling > 0 else 0
    habits.copies = habits.new_copies


@kernel
def _is_duplicate(bucket: Array, packet: Record, candidate: Record, habits: Record) -> bool:
    for way in range(WAYS):
        earlier = bucket[way]
        is_alike = earlier.content == candidate.sighting.content
        if is_alike and not _is_another_packet(earlier, packet, candidate, habits):
            return _is_copy_of(earlier, packet, candidate, habits)
    return False


@kernel
def _delay(earlier: Record, later: Record) -> int:
    delay = (widen(later.time) - widen(earlier.time)) & 0xFFFFFFFF
    return min(delay, (1 << 32) - delay)  # a pipe may leave two sightings out of order


@kernel
def _has_own_id(candidate: Record, habits: Record) -> bool:
    return bool(candidate.ip_id != 0 and habits.ip_ids_vary)


@kernel
def _changes_network(earlier: Record, later: Record) -> bool:
    """A packet gets from one VLAN or tunnel into another only through a router, or a mirror."""
    are_tagged = earlier.network != 0 and later.network != 0
    is_routed = earlier.hop_limit != later.hop_limit
    return bool(are_tagged and earlier.network != later.network and not is_routed)


@outlined_kernel
def _is_another_packet(earlier: Record, packet: Record, candidate: Record, habits: Record) -> bool:
    later = candidate.sighting
    has_own_id = _has_own_id(candidate, habits)
    is_rewritten = _is_unfilled(earlier.mark, packet) or _is_unfilled(later.mark, packet)
    bytes_differ = earlier.mark != later.mark and not (candidate.is_wifi or is_rewritten)
    is_same_vantage = earlier.vantage == later.vantage
    if not _changes_network(earlier, later):
        return bool(bytes_differ and is_same_vantage and not has_own_id)
    # Two mirror sessions carry the very same frame. Two tenants' MACs or numbers differ.
    is_backed = has_own_id or habits.two_sessions > 0
    is_soon = is_backed or _delay(earlier, later) < MIRRORING_WINDOW
    return not (packet.tunnel_id != 0 and is_same_vantage and is_soon and not bytes_differ)


@kernel
def _is_unfilled(checksum: int, packet: Record) -> bool:
    """A host leaves the card 0, or the pseudo-header's sum with or without the length."""
    total = widen(Protocol.UDP.value)
    for word in range(4):
        for shift in range(0, 64, 16):
            total += packet.key[word] >> shift & 0xFFFF
    rest = (widen(checksum) - total) % 0xFFFF
    return checksum == 0 or rest == 0 or rest == widen(packet.size) + UDP_HEADER_BYTES


@outlined_kernel
def _is_copy_of(earlier: Record, packet: Record, candidate: Record, habits: Record) -> bool:
    later = candidate.sighting
    delay = _delay(earlier, later)
    if delay >= FORWARDING_WINDOW:
        return False
    if _changes_network(earlier, later):
        if packet.size > 0:
            habits.two_sessions = DOUBLING_MEMORY
        return True
    if earlier.vantage != later.vantage:
        return True
    if candidate.is_wifi and (earlier.mark != later.mark or candidate.is_wifi_retry):
        return bool(earlier.mark == later.mark)
    # Nothing but the time tells this from a sender's repeat.
    if _has_own_id(candidate, habits):
        return _counts_copy(earlier, later, delay, habits)
    if delay >= MIRRORING_WINDOW:
        return False
    if candidate.often_repeats:
        if habits.doubling <= 0 or earlier.copies >= max(habits.copies, 1):
            return False
        earlier.copies += 1
        earlier.time = later.time
        habits.doubling = max(habits.doubling, BENEFIT_OF_DOUBT)
        return True
    if delay >= PROMPT_WINDOW and packet.protocol != Protocol.TCP:
        is_repeating = earlier.copies & REPEAT != 0
        if is_repeating or habits.late_doubling <= 0:
            # One late repeat hints at a slow mirror, and a second shows a stream.
            is_hint = earlier.copies == 0
            habits.late_doubling = DOUBLING_MEMORY if is_hint else 0
            later.copies = STREAM if earlier.copies == STREAM else REPEAT
            return False
    return _counts_copy(earlier, later, delay, habits)


@kernel
def _counts_copy(earlier: Record, later: Record, delay: int, habits: Record) -> bool:
    """Take only as many equal packets for copies as the capture makes."""
    copies = widen(earlier.copies) & ~REPEAT
    makes_many = habits.copies >= MIRRORED_COPIES or habits.packets <= OPENING_PACKETS
    if copies >= (MOST_COPIES if makes_many else MIRRORED_COPIES):
        later.copies = STREAM
        return False
    earlier.copies += 1
    earlier.time = later.time
    habits.doubling = DOUBLING_MEMORY
    habits.new_copies = max(habits.new_copies, copies + 1)
    if delay >= PROMPT_WINDOW:
        habits.late_doubling = DOUBLING_MEMORY
    return True
