"""Puts IP fragments together, as far as a flow needs: for the datagram's size, and for its names.

A first fragment is its flow's packet. If no header in it states the size, it waits to be counted
until the last fragment comes, or until its flow moves on. The bytes are joined only for a flow
that may yet show a name, in the bounded ring of `names.assembly`.
"""

from trafficfsl.extract.flows.counting import count_packet
from trafficfsl.extract.flows.name_search import look_for_names, may_show_name
from trafficfsl.extract.flows.state import FRAGMENT_BITS, NONE, Tracker
from trafficfsl.extract.layers.packet import Fragment
from trafficfsl.extract.names.assembly import MAX_MESSAGE_BYTES, join_pieces, keep_piece
from trafficfsl.extract.wire import copy_bytes
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import copy_record

REASSEMBLY_NANOSECONDS = 60 * 10**9  # RFC 8200
WAYS = 4
UNWANTED = -1  # as a datagram's `reader`


@kernel
def _place_for(tracker: Tracker, packet: Record) -> int:
    """Find the fragment's datagram, or give it the least recently used place of its set."""
    counters = tracker.counters[0]
    tag = widen(packet.capture) << 32 | widen(packet.datagram)
    first = (widen(packet.datagram) >> 32 - FRAGMENT_BITS) // WAYS * WAYS
    index = first
    for way in range(first, first + WAYS):
        if tracker.fragments[way].tag == tag:
            index = way
            break
        if tracker.fragments[way].used < tracker.fragments[index].used:
            index = way
    datagram = tracker.fragments[index]
    if datagram.tag != tag or abs(packet.time - datagram.time) > REASSEMBLY_NANOSECONDS:
        _settle_waiting(tracker, datagram)
        _forget_bytes(datagram)
        datagram.tag = tag
        datagram.length = 0
    counters.fragments += 1
    datagram.used = counters.fragments
    datagram.time = packet.time
    return index


@kernel
def _settle_waiting(tracker: Tracker, datagram: Record) -> None:
    if datagram.slot != NONE:
        settle(tracker, datagram.slot)


@kernel
def _forget_bytes(datagram: Record) -> None:
    datagram.reader = NONE
    datagram.last_piece = 0
    datagram.piece_count = 0


@outlined_kernel
def take_first(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    """Take a first fragment, which has been counted only if its size was stated."""
    index = _place_for(tracker, packet)
    datagram = tracker.fragments[index]
    _settle_waiting(tracker, datagram)
    if datagram.reader != NONE:  # an earlier datagram had this ID
        _forget_bytes(datagram)
    copy_record(packet, datagram.first_fragment)
    if packet.fragment == Fragment.FIRST:
        datagram.slot = slot
        sample = payload[: len(datagram.payload)]
        datagram.first_fragment.captured = copy_bytes(sample, datagram.payload[:], 0)
        tracker.flows[slot].waiting_fragment = index + 1
    datagram.reader = slot if may_show_name(tracker, slot, packet) else UNWANTED
    datagram.reader_serial = tracker.flows[slot].serial
    _add_bytes(tracker, datagram, packet, payload)


@outlined_kernel
def take_later(tracker: Tracker, packet: Record, payload: Bytes) -> None:
    datagram = tracker.fragments[_place_for(tracker, packet)]
    if packet.fragment == Fragment.LAST:
        datagram.length = widen(packet.datagram_at) + packet.size
        _settle_waiting(tracker, datagram)
    _add_bytes(tracker, datagram, packet, payload)
    if packet.fragment == Fragment.LAST and datagram.reader == UNWANTED:
        _forget_bytes(datagram)


@outlined_kernel
def _add_bytes(tracker: Tracker, datagram: Record, packet: Record, payload: Bytes) -> None:
    """Once the payload is whole, show it to the search for names."""
    if datagram.reader == UNWANTED:
        return
    shared = tracker.shared[0]
    keep_piece(shared.pieces, datagram, widen(0), widen(packet.datagram_at), payload)
    slot = widen(datagram.reader)
    if slot == NONE or tracker.flows[slot].serial != datagram.reader_serial:
        return
    first = datagram.first_fragment
    start = widen(first.datagram_at)
    size = datagram.length - start if first.fragment == Fragment.FIRST else widen(first.size)
    size = min(size, MAX_MESSAGE_BYTES)
    if size <= 0 or join_pieces(shared.pieces, datagram, widen(0), start) < size:
        return
    _settle_waiting(tracker, datagram)
    _forget_bytes(datagram)
    first.fragment = Fragment.WHOLE
    first.captured = copy_bytes(shared.pieces.message[:size], shared.datagram[:], 0)
    look_for_names(tracker, slot, first, shared.datagram[:size])


@outlined_kernel
def settle(tracker: Tracker, slot: int) -> None:
    """Count the first fragment that a flow is waiting on, at the best size known."""
    flow = tracker.flows[slot]
    datagram = tracker.fragments[flow.waiting_fragment - 1]
    packet = datagram.first_fragment
    packet.size = max(datagram.length - widen(packet.datagram_at), widen(packet.size))
    flow.waiting_fragment = 0
    datagram.slot = NONE
    count_packet(tracker, slot, packet, datagram.payload[: packet.captured])
