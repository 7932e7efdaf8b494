"""Takes out of a flow's sizes what its TLS library put there, and not its application.

Each flow is changed by what it shows itself, since one network mixes ciphers.
"""

import dataclasses

import numpy as np

from trafficfsl.features.series import Series
from trafficfsl.features.summary import UDP
from trafficfsl.kernels import Int32s, entry, kernel, widen
from trafficfsl.models.data.flows import Flows, gathered, offsets_of
from trafficfsl.models.tokens.hashing import (
    LARGEST_SIZE,
    clipped_size,
    continues_message,
    full_segment,
)

# What each AEAD adds to a record, beside the record's header (RFC 5288, RFC 7905, RFC 8446).
AES_GCM = 24
CHACHA20 = 16
TLS_13 = 17
RECORD_HEADER = 5  # packets have it, and tables of record lengths do not

# The client's last flight of a TLS 1.2 handshake, but for the overhead of its Finished: resumed,
# and with a key exchange on X25519 or P-256.
TLS_12_FLIGHTS = (27, 69, 102)
TLS_13_FLIGHTS = (64, 80)  # ChangeCipherSpec and Finished, with SHA-256 or SHA-384
SHORTEST_HELLO = 100

EMPTY_FRAME = 9  # of HTTP/2, which acknowledges settings or ends a stream
LEAST_EMPTY_FRAMES = 2  # from each side; an alert may have that size once
STANDARD_HELLO = 517  # as many clients pad it (RFC 7685)


def with_standard_overhead(flows: Flows) -> Flows:
    """Return the flows with the sizes that AES-GCM in TLS 1.2 would have given their records."""
    sizes = flows.sizes.copy()
    _standardise(Series(flows.offsets, sizes, flows.gaps), flows.protocols)
    return dataclasses.replace(flows, sizes=sizes)


def with_standard_hello(flows: Flows) -> Flows:
    """Return the flows with one packet of one size for all that the client sends at first.

    That is a ClientHello or a request, whose size holds the length of the server's name.
    """
    starts = flows.offsets[:-1]
    ends = flows.offsets[1:]
    answers = np.append(np.flatnonzero(flows.sizes < 0), len(flows.sizes))
    hello_packets = np.minimum(answers[np.searchsorted(answers, starts)], ends) - starts
    starts = starts + (hello_packets - 1).clip(min=0)
    offsets = offsets_of(ends - starts)
    sizes = gathered(flows.sizes, starts, offsets).copy()
    gaps = gathered(flows.gaps, starts, offsets).copy()
    hellos = offsets[:-1][hello_packets > 0]
    sizes[hellos] = STANDARD_HELLO
    gaps[hellos] = 0
    windows = gathered(flows.windows, starts, offsets) if len(flows.windows) else flows.windows
    return dataclasses.replace(flows, offsets=offsets, sizes=sizes, gaps=gaps, windows=windows)


@entry
def _standardise(series: Series, protocols: Int32s) -> int:
    for flow in range(len(protocols)):
        protocol = widen(protocols[flow])
        if protocol == UDP:
            continue
        sizes = series.sizes[series.offsets[flow] : series.offsets[flow + 1]]
        flight = _last_flight(sizes)
        by_flight = _overhead_of_flight(widen(sizes[flight])) if flight else 0
        overhead = _overhead_of_empty_frames(sizes) or by_flight
        first = flight if overhead == by_flight else 0  # the hellos are not encrypted
        if overhead in (CHACHA20, TLS_13):
            _pad_records(sizes[first:], AES_GCM - overhead, full_segment(sizes, protocol))
    return 0


@kernel
def _last_flight(sizes: Int32s) -> int:
    """Return where the client answers the server's answer to a hello, or 0."""
    if len(sizes) == 0 or sizes[0] < SHORTEST_HELLO:
        return 0
    for position in range(1, len(sizes)):
        if sizes[position - 1] < 0 < sizes[position]:
            return position
    return 0


@kernel
def _overhead_of_flight(size: int) -> int:
    if size - AES_GCM in TLS_12_FLIGHTS:
        return AES_GCM
    if size - CHACHA20 in TLS_12_FLIGHTS:
        return CHACHA20
    return TLS_13 if size in TLS_13_FLIGHTS else 0


@kernel
def _overhead_of_empty_frames(sizes: Int32s) -> int:
    """Return what the smallest record has beyond an empty frame, if both sides repeat it."""
    smallest = LARGEST_SIZE
    for size in sizes:
        if CHACHA20 < abs(widen(size)) < smallest:
            smallest = abs(widen(size))
    sent = 0
    received = 0
    for size in sizes:
        sent += widen(size == smallest)
        received += widen(size == -smallest)
    if min(sent, received) < LEAST_EMPTY_FRAMES:
        return 0
    overhead = smallest - EMPTY_FRAME
    if overhead in (AES_GCM, CHACHA20, TLS_13):
        return overhead
    overhead -= RECORD_HEADER
    return overhead if overhead in (AES_GCM, CHACHA20, TLS_13) else 0


@kernel
def _pad_records(sizes: Int32s, padding: int, full: int) -> None:
    """Take each message for one record, and pad its last packet, however it was cut."""
    message = 0
    for position in range(len(sizes)):
        size = widen(sizes[position])
        message += abs(size)
        if position + 1 < len(sizes) and continues_message(widen(sizes[position + 1]), size, full):
            continue
        if message > CHACHA20:  # anything shorter has no room for a tag
            sizes[position] = clipped_size(size + padding if size > 0 else size - padding)
        message = 0
