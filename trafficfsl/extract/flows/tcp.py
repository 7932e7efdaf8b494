"""TCP's part in flows: which packets start a connection, and which repeat earlier bytes."""

from enum import IntEnum

from trafficfsl.extract.flows.clients import note_client
from trafficfsl.extract.flows.state import MAX_HOLES, ClientSign, EndReason
from trafficfsl.extract.wire import ahead_of
from trafficfsl.features.summary import ACK, CLASSIC_FLAGS, FIN, RST, SYN
from trafficfsl.kernels import Record, kernel, outlined_kernel, widen

REORDER_BYTES = 1 << 16  # how far data may run ahead of the SYN that it overtook
IN_FLIGHT_BYTES = 1 << 24
UNSEEN_HISTORY_BYTES = 1 << 30


class Content(IntEnum):
    NONE = 0  # also a keep-alive's byte
    DATA = 1
    RETRANSMISSION = 2


@kernel
def is_closed(flow: Record) -> bool:
    return bool(flow.end_reason == EndReason.FIN or flow.end_reason == EndReason.RESET)


@kernel
def starts_new_connection(flow: Record, packet: Record) -> bool:
    """Tell whether a SYN or SYN-ACK has another initial sequence number than the flow."""
    is_answer = packet.tcp_flags & ACK != 0
    client = 1 - widen(packet.side) if is_answer else widen(packet.side)
    initial = widen(packet.acknowledged) - 1 if is_answer else widen(packet.sequence)
    if not flow.is_anchored[client]:  # only the other side has spoken, without acknowledging
        return is_closed(flow) or not flow.sent_syn[1 - client]
    lead = ahead_of(initial, flow.first_sequence[client])
    if not flow.sent_syn[client]:
        return not -REORDER_BYTES <= lead <= 1
    # A SYN-ACK may also acknowledge data that came with the SYN (RFC 7413).
    sent = ahead_of(flow.next_sequence[client], flow.first_sequence[client])
    return not 0 <= lead < (min(sent, REORDER_BYTES) if is_answer else 1)


@kernel
def answers(flow: Record, packet: Record) -> bool:
    """Tell whether a side's first segment fits what the other side has sent."""
    if packet.tcp_flags & SYN:
        return not starts_new_connection(flow, packet)
    other = 1 - widen(packet.side)
    if not (packet.tcp_flags & ACK and flow.sent[other]):
        return True
    return abs(ahead_of(packet.acknowledged, flow.next_sequence[other])) < IN_FLIGHT_BYTES


@kernel
def continues(flow: Record, packet: Record) -> bool:
    """Tell whether a segment goes on with a connection whose start was seen."""
    if packet.tcp_flags & SYN or not flow.sent_syn[packet.side]:
        return False
    return abs(ahead_of(packet.sequence, flow.next_sequence[packet.side])) < REORDER_BYTES


@kernel
def follow(flow: Record, holes: Record, packet: Record) -> Content:
    """Advance the connection by a segment, and tell whether its bytes were seen before."""
    side = widen(packet.side)
    flags = widen(packet.tcp_flags)
    if not flow.is_anchored[1 - side] and flags & ACK:
        flow.is_anchored[1 - side] = True
        flow.first_sequence[1 - side] = widen(packet.acknowledged) - 1
    if flags & RST:  # its sequence number need not be in the stream
        if not is_closed(flow):
            flow.end_reason = EndReason.RESET
        return Content.DATA if packet.size > 0 else Content.NONE
    if flags & SYN:
        _follow_syn(flow, packet)
    start = widen(packet.sequence) + (1 if flags & SYN else 0)
    is_keep_alive = packet.size == 1 and _is_keep_alive(flow, packet)
    if not flow.sent[side]:
        _start_stream(flow, holes, side, start + is_keep_alive, flags)
    if flags & FIN:
        flow.sent_fin[side] = True
        if flow.sent_fin[1 - side] and not is_closed(flow):
            flow.end_reason = EndReason.FIN
    if packet.size == 0 or is_keep_alive:
        return Content.NONE
    end = start + packet.size
    lead = ahead_of(start, flow.next_sequence[side])
    packet.is_out_of_order = lead > 0 or flow.hole_count[side] > 0
    if lead > 0:
        _add_hole(flow, holes, side, widen(flow.next_sequence[side]), start)
    fills_hole = lead < 0 and _fill_holes(flow, holes, side, start, end)
    if lead + packet.size <= 0:
        packet.is_out_of_order = fills_hole
        return Content.DATA if fills_hole else Content.RETRANSMISSION
    flow.next_sequence[side] = end
    return Content.DATA


@kernel
def _is_keep_alive(flow: Record, packet: Record) -> bool:
    """One byte from before the next one due (RFC 9293, 3.8.4). A real last byte is pushed."""
    side = packet.side
    is_bare = packet.tcp_flags & CLASSIC_FLAGS == ACK
    if flow.sent[side]:
        return bool(is_bare and ahead_of(packet.sequence, flow.next_sequence[side]) == -1)
    if flow.is_anchored[side]:  # the other side has said which byte is due
        return ahead_of(packet.sequence, flow.first_sequence[side]) == 0
    return bool(is_bare)


@kernel
def _follow_syn(flow: Record, packet: Record) -> None:
    side = widen(packet.side)
    if flow.sent_syn[side] and flow.first_sequence[side] != packet.sequence:
        # A server that answers a repeated SYN afresh.
        flow.sent[side] = False
        flow.hole_count[side] = 0
    flow.sent_syn[side] = True
    flow.is_anchored[side] = True
    flow.first_sequence[side] = packet.sequence
    if packet.tcp_flags & ACK:
        note_client(flow, 1 - side, ClientSign.SYN_ACK)
    else:
        note_client(flow, side, ClientSign.SYN)


@kernel
def _start_stream(flow: Record, holes: Record, side: int, start: int, flags: int) -> None:
    flow.sent[side] = True
    flow.next_sequence[side] = start
    if not flow.is_anchored[side]:
        flow.is_anchored[side] = True
        flow.first_sequence[side] = start - 1
    if not flags & SYN:
        _add_hole(flow, holes, side, start - UNSEEN_HISTORY_BYTES, start)


@outlined_kernel
def _add_hole(flow: Record, holes: Record, side: int, start: int, end: int) -> None:
    first = side * MAX_HOLES
    index = first + widen(flow.hole_count[side])
    if flow.hole_count[side] < MAX_HOLES:
        flow.hole_count[side] += 1
    else:  # give up on the oldest, whose bytes are the least likely to come
        index = first
        for other in range(first + 1, first + MAX_HOLES):
            if ahead_of(holes.end[other], holes.end[index]) < 0:
                index = other
    holes.start[index] = start
    holes.end[index] = end


@outlined_kernel
def _fill_holes(flow: Record, holes: Record, side: int, start: int, end: int) -> bool:
    first = side * MAX_HOLES
    has_filled = False
    for index in range(first + widen(flow.hole_count[side]) - 1, first - 1, -1):
        hole_start = widen(holes.start[index])
        hole_end = widen(holes.end[index])
        if ahead_of(end, hole_start) <= 0 or ahead_of(start, hole_end) >= 0:
            continue
        has_filled = True
        flow.hole_count[side] -= 1
        last = first + widen(flow.hole_count[side])
        holes.start[index] = holes.start[last]
        holes.end[index] = holes.end[last]
        if ahead_of(start, hole_start) > 0:
            _add_hole(flow, holes, side, hole_start, start)
        if ahead_of(hole_end, end) > 0:
            _add_hole(flow, holes, side, end, hole_end)
    return has_filled


@kernel
def carry_over(earlier: Record, flow: Record) -> None:
    """Let `flow` go on with the connection that the active timeout cut from `earlier`."""
    for side in range(2):
        flow.first_sequence[side] = earlier.first_sequence[side]
        flow.next_sequence[side] = earlier.next_sequence[side]
        flow.sent[side] = earlier.sent[side]
        flow.sent_syn[side] = earlier.sent_syn[side]
        flow.sent_fin[side] = earlier.sent_fin[side]
        flow.is_anchored[side] = earlier.is_anchored[side]
        flow.hole_count[side] = earlier.hole_count[side]
