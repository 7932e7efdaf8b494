"""Shows the search for names those few packets that may hold one."""

from trafficfsl.extract.flows.clients import note_client
from trafficfsl.extract.flows.state import UNSEEN, ClientSign, Tracker
from trafficfsl.extract.layers.packet import Fragment, leading, port_of, version_of
from trafficfsl.extract.names import announcements, dns, dtls, http, quic, segments, tls
from trafficfsl.extract.names.state import SearchStage
from trafficfsl.extract.names.texts import Name, keep_name
from trafficfsl.extract.names.tls import CLIENT_HELLO
from trafficfsl.features.summary import TCP, TLS_DATA_START, UDP
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen

PREFIXED_PACKETS = 3  # a side's first data packets, in which a hello may follow other bytes
OVERTAKING_PACKETS = 16  # and those that are kept if they come out of order


@kernel
def look_for_names(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    flow = tracker.flows[slot]
    if len(payload) > 0:
        if _is_dns(packet):
            _read_dns(tracker, slot, packet, payload)
        elif port_of(packet.key[:], widen(packet.side)) in announcements.PORTS:
            _read_announcement(tracker, slot, packet, payload)
        if flow.search_stage != SearchStage.FOUND_HELLO:
            _search(tracker, slot, packet, payload)
    if flow.dns_client != flow.client + 1:
        _name_by_dns(tracker, slot)


@kernel
def may_show_name(tracker: Tracker, slot: int, packet: Record) -> bool:
    """Tell whether a fragmented datagram is worth putting together."""
    stage = tracker.flows[slot].search_stage
    is_early = tracker.summaries[slot].data_packets[packet.side] <= OVERTAKING_PACKETS
    is_searching = stage != SearchStage.FOUND_HELLO and (is_early or stage != SearchStage.SEARCHING)
    return (is_searching or _is_dns(packet)) and packet.protocol in (TCP, UDP)


@kernel
def _is_dns(packet: Record) -> bool:
    return port_of(packet.key[:], 0) in dns.DNS_PORTS or port_of(packet.key[:], 1) in dns.DNS_PORTS


@kernel
def _search(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    flow = tracker.flows[slot]
    shared = tracker.shared[0]
    search = tracker.identities[slot].search
    side = widen(packet.side)
    if packet.protocol == TCP:
        may_be_client = side == flow.client or flow.client_sign == ClientSign.GUESS
        sent_packets = tracker.summaries[slot].data_packets[side]
        is_early = may_be_client and sent_packets <= PREFIXED_PACKETS
        may_overtake = may_be_client and sent_packets <= OVERTAKING_PACKETS
        is_collecting = flow.search_stage != SearchStage.SEARCHING
        if not (is_collecting or _may_hold_name(packet, is_early, may_overtake)):
            return
        segments.read_segment(shared, search, packet, payload, is_early)
    elif packet.protocol != UDP:
        return
    elif quic.has_long_header(packet.lead):
        quic.read_datagram(shared, search, side, payload)
    elif dtls.may_be_handshake(packet.lead):
        dtls.read_records(shared, search, packet, payload)
    else:
        return
    # In a call, DTLS's roles are chosen after the flow has begun, and either side may get either.
    opens_flow = packet.protocol == TCP or flow.network[1 - side] == UNSEEN
    if search.stage == SearchStage.FOUND_HELLO and opens_flow:
        note_client(flow, widen(search.sender), ClientSign.HELLO)
    has_whole_hello = search.names.length[Name.JA4.value] > 0
    if (
        packet.fragment != Fragment.WHOLE
        and search.stage == SearchStage.FOUND_HELLO
        and not has_whole_hello
    ):
        search.stage = SearchStage.COLLECTING_HELLO  # the rest may come in later fragments
    flow.search_stage = search.stage


@kernel
def _may_hold_name(packet: Record, is_early: bool, may_overtake: bool) -> bool:
    if leading(packet.lead, 2) == TLS_DATA_START:
        return False
    if leading(packet.lead, 1) == tls.HANDSHAKE_RECORD:
        message_type = leading(packet.lead, tls.RECORD_HEADER_BYTES + 1) & 0xFF
        if message_type == CLIENT_HELLO or packet.captured <= tls.RECORD_HEADER_BYTES:
            return True
    has_overtaken = may_overtake and packet.is_out_of_order
    return bool(is_early or has_overtaken or http.is_method(leading(packet.lead, 4)))


@outlined_kernel
def _read_announcement(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    search = tracker.identities[slot].search
    is_from_client = packet.protocol == UDP and packet.side == tracker.flows[slot].client
    if is_from_client and search.client_name == 0:
        state = tracker.shared[0].announcements
        if announcements.take_message(state, search, slot, packet, payload):
            tracker.counters[0].has_announcement = True


@outlined_kernel
def _read_dns(tracker: Tracker, slot: int, packet: Record, payload: Bytes) -> None:
    search = tracker.identities[slot].search
    is_from_server = port_of(packet.key[:], widen(packet.side)) in dns.DNS_PORTS
    if not is_from_server and search.names.length[Name.DNS_QUERY.value] > 0:
        return
    if packet.protocol != TCP:
        _read_dns_message(tracker, slot, packet, payload)
        return
    pieces = tracker.shared[0].pieces
    stream = pieces.message[: dns.join_segment(pieces, search, packet, payload)]
    at = 0
    while at < len(stream):
        end = dns.end_of_message(stream, at)
        # An unfinished one too, since a snap length may have cut it.
        _read_dns_message(tracker, slot, packet, stream[at + dns.LENGTH_BYTES : end])
        if end > len(stream):
            break
        at = end
    dns.keep_rest(pieces, search, widen(packet.side), stream, at)


@outlined_kernel
def _read_dns_message(tracker: Tracker, slot: int, packet: Record, message: Bytes) -> None:
    flow = tracker.flows[slot]
    identity = tracker.identities[slot]
    if identity.search.names.length[Name.DNS_QUERY.value] == 0:
        dns.keep_question(tracker.shared[0], identity.search.names, message)
    receiver = 1 - widen(packet.side)
    asker = dns.asker_by_address(flow, receiver, _network_of(flow, receiver))
    mac = mac_of(identity, receiver, receiver)
    dns.read_response(tracker.shared[0].answers, message, flow, asker, mac)


@outlined_kernel
def _name_by_dns(tracker: Tracker, slot: int) -> None:
    """Give the flow the name that its client has looked up by now."""
    flow = tracker.flows[slot]
    shared = tracker.shared[0]
    client = widen(flow.client)
    flow.dns_client = client + 1
    if shared.answers.ring_at == 0:
        return
    identity = tracker.identities[slot]
    high = flow.key[2 * (1 - client)]
    low = flow.key[2 * (1 - client) + 1]
    asker = dns.asker_by_address(flow, client, _network_of(flow, client))
    start, end = dns.find_name(shared.answers, asker, high, low)
    if start == end and shared.answers.has_names_by_mac[version_of(flow.key[:])]:
        asker = dns.asker_by_mac(flow, mac_of(identity, client, client))
        start, end = dns.find_name(shared.answers, asker, high, low)
    name = shared.answers.ring[start:end]
    keep_name(shared.texts, identity.search.names, widen(Name.DNS_NAME.value), name)


@kernel
def _network_of(flow: Record, side: int) -> int:
    return widen(flow.network[1 - side if flow.network[side] == UNSEEN else side])


@kernel
def mac_of(identity: Record, side: int, trusted_side: int) -> int:
    """Return a side's MAC as `trusted_side`'s first packet gives it, else as the other's does."""
    as_sender = widen(identity.source_mac[side])
    as_receiver = widen(identity.destination_mac[1 - side])
    return (as_sender or as_receiver) if side == trusted_side else (as_receiver or as_sender)
