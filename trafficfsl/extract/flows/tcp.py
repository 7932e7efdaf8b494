"""TCP's part in flows: which packets start a connection, and which repeat earlier bytes."""

from trafficfsl.extract.flows.state import MAX_HOLES, EndReason, Evidence
from trafficfsl.extract.flows.table import is_closed
from trafficfsl.features.summary import ACK, FIN, RST, SYN
from trafficfsl.kernels import Record, kernel

REORDER_BYTES = 1 << 16  # how far data may run ahead of the SYN that it overtook
UNSEEN_HISTORY_BYTES = 1 << 30


@kernel
def ahead_of(sequence: int, other: int) -> int:
    """Subtract sequence numbers across their wrap-around (RFC 1982)."""
    return ((sequence - other + (1 << 31)) & 0xFFFFFFFF) - (1 << 31)


@kernel
def starts_new_connection(flow: Record, packet: Record) -> bool:
    """Tell whether a SYN or SYN-ACK has another initial sequence number than the flow."""
    answers = packet.tcp_flags & ACK != 0
    client = 1 - packet.side if answers else packet.side + 0
    initial = packet.acknowledged - 1 if answers else packet.sequence + 0
    if not flow.anchored[client]:  # only the other side has spoken, without acknowledging
        return is_closed(flow) or not flow.sent_syn[1 - client]
    lead = ahead_of(initial, flow.first_sequence[client])
    if not flow.sent_syn[client]:
        return not -REORDER_BYTES <= lead <= 1
    # A SYN-ACK may also acknowledge data that came with the SYN (RFC 7413).
    sent = ahead_of(flow.next_sequence[client], flow.first_sequence[client])
    return not 0 <= lead < (min(sent, REORDER_BYTES) if answers else 1)


@kernel
def follow(flow: Record, holes: Record, packet: Record) -> bool:
    """Advance the connection by a segment. Return whether it has bytes not seen before."""
    side, flags = packet.side + 0, packet.tcp_flags
    if not flow.anchored[1 - side] and flags & ACK:
        flow.anchored[1 - side], flow.first_sequence[1 - side] = True, packet.acknowledged - 1
    if flags & RST:
        if not is_closed(flow):
            flow.end_reason = EndReason.RESET
        return bool(packet.size > 0)  # its sequence number need not be in the stream
    if flags & SYN:
        _follow_syn(flow, packet)
    start = packet.sequence + (1 if flags & SYN else 0)
    if not flow.sent[side]:
        flow.sent[side], flow.next_sequence[side] = True, start
        if not flow.anchored[side]:
            flow.anchored[side], flow.first_sequence[side] = True, start - 1
        if not flags & SYN:
            _add_hole(flow, holes, side, start - UNSEEN_HISTORY_BYTES, start)
    if flags & FIN:
        flow.sent_fin[side] = True
        if flow.sent_fin[1 - side] and not is_closed(flow):
            flow.end_reason = EndReason.FIN
    if packet.size == 0:
        return False
    end, lead = start + packet.size, ahead_of(start, flow.next_sequence[side])
    packet.out_of_order = lead > 0 or flow.hole_count[side] > 0
    if lead > 0:
        _add_hole(flow, holes, side, flow.next_sequence[side] + 0, start)
    fills_hole = lead < 0 and _fill_holes(flow, holes, side, start, end)
    if lead + packet.size <= 0:
        packet.out_of_order = fills_hole
        return fills_hole
    flow.next_sequence[side] = end
    return True


@kernel
def _follow_syn(flow: Record, packet: Record) -> None:
    side, answers = packet.side, packet.tcp_flags & ACK != 0
    if flow.sent_syn[side] and flow.first_sequence[side] != packet.sequence:
        # A server that answers a repeated SYN afresh.
        flow.sent[side], flow.hole_count[side] = False, 0
    flow.sent_syn[side] = flow.anchored[side] = True
    flow.first_sequence[side] = packet.sequence
    evidence = Evidence.SYN_ACK if answers else Evidence.SYN
    if evidence.value > flow.evidence:
        flow.evidence, flow.client = evidence, 1 - side if answers else side + 0


@kernel
def _add_hole(flow: Record, holes: Record, side: int, start: int, end: int) -> None:
    first, index = side * MAX_HOLES, side * MAX_HOLES + flow.hole_count[side]
    if flow.hole_count[side] < MAX_HOLES:
        flow.hole_count[side] += 1
    else:  # give up on the oldest, whose bytes are the least likely to come
        index = first
        for other in range(first + 1, first + MAX_HOLES):
            if ahead_of(holes.end[other], holes.end[index]) < 0:
                index = other
    holes.start[index], holes.end[index] = start, end


@kernel
def _fill_holes(flow: Record, holes: Record, side: int, start: int, end: int) -> bool:
    first, filled = side * MAX_HOLES, False
    for index in range(first + flow.hole_count[side] - 1, first - 1, -1):
        hole_start, hole_end = holes.start[index] + 0, holes.end[index] + 0
        if ahead_of(end, hole_start) <= 0 or ahead_of(start, hole_end) >= 0:
            continue
        filled = True
        flow.hole_count[side] -= 1
        last = first + flow.hole_count[side]
        holes.start[index], holes.end[index] = holes.start[last], holes.end[last]
        if ahead_of(start, hole_start) > 0:
            _add_hole(flow, holes, side, hole_start, start)
        if ahead_of(hole_end, end) > 0:
            _add_hole(flow, holes, side, end, hole_end)
    return filled


@kernel
def carry_over(earlier: Record, flow: Record) -> None:
    """Let `flow` go on with the connection that the active timeout cut from `earlier`."""
    for side in range(2):
        flow.first_sequence[side] = earlier.first_sequence[side]
        flow.next_sequence[side] = earlier.next_sequence[side]
        flow.sent[side], flow.sent_syn[side] = earlier.sent[side], earlier.sent_syn[side]
        flow.sent_fin[side], flow.anchored[side] = earlier.sent_fin[side], earlier.anchored[side]
        flow.hole_count[side] = earlier.hole_count[side]
