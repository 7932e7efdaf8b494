"""Walks each frame's headers down to its innermost flow, and counts how each frame ended."""

from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

import numpy as np

from trafficfsl.extract.buffers import BufferPool, aligned_zeros
from trafficfsl.extract.layers import duplicates, link, tunnels, wifi
from trafficfsl.extract.layers.internet import decode_ip, decode_ip_payload, looks_like_bare_ip
from trafficfsl.extract.layers.numbers import LinkType, Protocol, by_link_type, steps_by_udp_port
from trafficfsl.extract.layers.packet import (
    FIRST_PORT_SHIFT,
    LEAD_BYTES,
    MAX_CAPTURED_BYTES,
    PACKET,
    PROTOCOL_SHIFT,
    Fragment,
    Packets,
    port_of,
)
from trafficfsl.extract.layers.steps import (
    HEADERS,
    OUTCOME_COUNT,
    Step,
    advance,
    forget_link,
    network_with,
)
from trafficfsl.extract.layers.tallies import Tallies, count_frame
from trafficfsl.extract.layers.wifi import looks_like_wifi
from trafficfsl.extract.reading.frames import Chunk, FrameRecords
from trafficfsl.extract.wire import read_u8
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import copy_record, prefetch, prefetch_byte, read_i64
from trafficfsl.table.settings import Settings

FRAMES_AT_ONCE = 16_384  # so that the packets that wait for the tracker fit in the cache
SPARE_PACKETS = 4096  # for Wi-Fi aggregates, which hold several packets a frame
LOOK_AHEAD = 12
USUAL_HEADER_BYTES = 64

DECODER = np.dtype(
    [
        ("headers", HEADERS),
        ("carrier", HEADERS),  # of the tunnel that the walk is in
        ("steps_by_port", "u1", 1 << 16),
        ("opens_tunnels", "?"),
        ("drops_duplicates", "?"),
    ],
    align=True,
)

MAX_HEADERS = 64
PPPOE_HEADER_BYTES = 6


class Decoded(NamedTuple):
    data: Array
    packets: Array


class Decoder:
    """Decodes chunks, which must come in time order, and adds to `tallies`."""

    def __init__(self, settings: Settings, tallies: Array) -> None:
        self._tallies = tallies
        self._drops_duplicates = settings.duplicates == "drop"
        self._state = np.zeros(1, DECODER)
        self._state["steps_by_port"] = steps_by_udp_port(settings)
        self._state["opens_tunnels"] = settings.tunnels == "inner"
        self._state["drops_duplicates"] = self._drops_duplicates
        self._sightings = aligned_zeros(duplicates.TABLE_SIGHTINGS, duplicates.SIGHTING)
        self._habits = np.zeros(1, duplicates.HABITS)
        self._candidates = np.empty(0, duplicates.CANDIDATE)
        self._pool = BufferPool()

    @property
    def tables(self) -> list[Array]:
        """All that it remembers of earlier frames."""
        return [self._state, self._sightings, self._habits]

    def decode_all(self, chunks: Iterable[Chunk]) -> Iterator[Decoded]:
        for data, frames in chunks:
            for start in range(0, len(frames), FRAMES_AT_ONCE):
                yield self.decode(Chunk(data, frames[start : start + FRAMES_AT_ONCE]))

    def decode(self, chunk: Chunk) -> Decoded:
        data, frames = chunk
        room = self._pool.take(len(frames) + SPARE_PACKETS, PACKET)
        if len(self._candidates) < len(room):
            self._candidates = np.empty(2 * len(room), duplicates.CANDIDATE)
        count = decode_frames(data, frames, self._state, room, self._candidates, self._tallies)
        packets = room[:count]
        if self._drops_duplicates:
            duplicates.mark_duplicates(
                packets, self._candidates, self._sightings, self._habits, self._tallies
            )
        return Decoded(data, packets)


@entry
def decode_frames(
    chunk: Bytes,
    frames: FrameRecords,
    state: Annotated[Array, DECODER],
    packets: Packets,
    candidates: duplicates.Candidates,
    tallies: Tallies,
) -> int:
    """Fill `packets`, which must be longer than `frames`, and return their number."""
    decoder = state[0]
    headers = decoder.headers
    count = 0
    for index in range(len(frames)):
        coming = frames[min(index + LOOK_AHEAD, len(frames) - 1)].at
        prefetch_byte(chunk, coming)
        prefetch_byte(chunk, coming + USUAL_HEADER_BYTES)
        prefetch(packets[min(count + LOOK_AHEAD, len(packets) - 1)])  # the meter's core had it last
        frame = frames[index]
        data = chunk[frame.at : frame.at + frame.captured_bytes]
        tally = tallies[frame.source]
        step = _start(data, frame, headers)
        outcome = widen(Step.NOT_IP.value)
        may_be_bare = frame.link_type == LinkType.ETHERNET
        while True:  # once, unless the frame is a Wi-Fi aggregate or is not what its file says
            headers.next_subframe = 0
            headers.fragment = Fragment.WHOLE
            step = widen(_walk(data, widen(frame.wire_bytes), step, decoder))
            if step == Step.USED or step == Step.LATER_FRAGMENT:
                _write_packet(data, headers, frame, tally.capture, packets[count])
                if decoder.drops_duplicates and step == Step.USED:
                    duplicates.describe(data, headers, packets[count], candidates[count])
                    candidates[count].source = frame.source if outcome != Step.USED else -1
                count += 1
            elif may_be_bare and looks_like_bare_ip(data, widen(frame.wire_bytes)):
                may_be_bare = False
                _start(data, frame, headers)
                step = widen(Step.IP.value)
                continue
            may_be_bare = False
            if outcome != Step.USED:
                outcome = step
            if headers.next_subframe == 0 or count + len(frames) - index >= len(packets):
                break
            headers.at = headers.next_subframe
            step = widen(Step.WIFI_SUBFRAME.value)
        count_frame(tally, outcome, widen(frame.link_type), headers.ether_type)
    return count


@kernel
def _start(data: Bytes, frame: Record, headers: Record) -> int:
    """Prepare for a walk, and return its first step."""
    forget_link(headers)
    headers.at = 0
    headers.datagram_end = 0
    headers.interface = frame.interface
    headers.wifi_sequence = 0
    headers.is_wifi_retry = False
    headers.is_wifi_padded = False
    headers.may_be_decrypted = frame.link_type == LinkType.ETHERNET
    if frame.link_type == LinkType.ETHERNET:
        return Step.WIFI.value if looks_like_wifi(data) else Step.ETHERNET.value
    return by_link_type(widen(frame.link_type))


@kernel
def _write_packet(
    data: Bytes, headers: Record, frame: Record, capture: int, packet: Record
) -> None:
    payload_at = min(headers.at, len(data))
    captured = min(headers.size, len(data) - payload_at, MAX_CAPTURED_BYTES)
    _write_key(headers.key, packet)
    packet.time = frame.time
    packet.lead = _read_lead(data, payload_at, captured)
    packet.source_mac = headers.source_mac
    packet.destination_mac = headers.destination_mac
    packet.at = frame.at + payload_at
    packet.captured = captured
    packet.size = headers.size
    packet.capture = capture
    packet.network = _network_of(headers)
    packet.sequence = headers.sequence
    packet.acknowledged = headers.acknowledged
    packet.process = frame.process
    packet.tunnel_id = headers.tunnel_id
    packet.datagram = headers.datagram
    packet.datagram_at = headers.at - headers.datagram_start
    packet.window = headers.window
    packet.vlan = headers.vlan
    packet.tcp_flags = headers.tcp_flags
    packet.protocol = headers.protocol
    packet.fragment = headers.fragment
    packet.is_duplicate = False
    packet.is_mirrored = False
    packet.is_out_of_order = False


@kernel
def _network_of(headers: Record) -> int:
    """Hosts that have no address yet all send from 0.0.0.0 or ::, so each MAC counts as one."""
    has_address = headers.key[0] | headers.key[1] != 0
    if has_address or headers.source_mac == 0:
        return widen(headers.network)
    return network_with(headers.network, headers.source_mac)


@kernel
def _read_lead(data: Bytes, at: int, captured: int) -> int:
    if captured >= LEAD_BYTES:
        return read_i64(data, at)
    lead = 0
    for index in range(captured):
        lead |= read_u8(data, at + index) << 8 * (LEAD_BYTES - 1 - index)
    return lead


@kernel
def _write_key(key: Array, packet: Record) -> None:
    """Put the lower endpoint first."""
    source_port = port_of(key, 0)
    destination_port = port_of(key, 1)
    is_reversed = (key[0], key[1], source_port) > (key[2], key[3], destination_port)
    first = 2 if is_reversed else 0
    for word in range(4):
        packet.key[word] = key[word ^ first]
    reversed_ports = destination_port << FIRST_PORT_SHIFT | source_port
    reversed_word = key[4] >> PROTOCOL_SHIFT << PROTOCOL_SHIFT | reversed_ports
    packet.key[4] = reversed_word if is_reversed else key[4]
    packet.side = is_reversed


@kernel
def _walk(data: Bytes, wire_bytes: int, first_step: int, decoder: Record) -> int:
    """Fill `decoder.headers`, from the header of kind `first_step`. Return how that ended."""
    headers = decoder.headers
    step = widen(first_step)
    is_in_tunnel = False
    for _ in range(MAX_HEADERS):
        if step == Step.ETHERNET:
            step = link.decode_ethernet(data, headers)
        elif step == Step.IP:
            step = decode_ip(data, headers, wire_bytes)
        elif step == Step.IP_PAYLOAD:
            step = decode_ip_payload(data, headers, decoder.steps_by_port[:])
            if step >= OUTCOME_COUNT and step != Step.IP_PAYLOAD:
                if not decoder.opens_tunnels:
                    return Step.USED
                _enter_tunnel(headers, decoder.carrier)
                is_in_tunnel = True
        elif step == Step.VLAN:
            step = link.decode_vlan(data, headers)
        elif step >= OUTCOME_COUNT:
            step = _decode_rarer_header(data, headers, step)
        elif is_in_tunnel and step != Step.USED and step != Step.LATER_FRAGMENT:
            copy_record(decoder.carrier, headers)  # no flow inside, so it is the tunnel's own
            return Step.USED
        else:
            return step
    return Step.NESTED_TOO_DEEP


@kernel
def _enter_tunnel(headers: Record, carrier: Record) -> None:
    copy_record(headers, carrier)
    forget_link(headers)
    headers.may_be_decrypted = True
    headers.datagram_end = headers.stated_end if headers.protocol == Protocol.UDP else 0


@outlined_kernel
def _decode_rarer_header(data: Bytes, headers: Record, step: int) -> Step:
    if step >= Step.GRE:
        return _decode_tunnel(data, headers, step)
    if step >= Step.CISCO_METADATA:
        return _decode_tag(data, headers, step)
    if step == Step.RADIOTAP:
        return wifi.decode_radiotap(data, headers)
    if step == Step.WIFI_SUBFRAME:
        return wifi.decode_wifi_subframe(data, headers)
    if step >= Step.WIFI:
        return wifi.decode_wifi(data, headers, step == Step.WIFI_SWAPPED)
    return _decode_link(data, headers, step)


@kernel
def _decode_link(data: Bytes, headers: Record, step: int) -> Step:
    if step == Step.LINUX_SLL:
        return link.decode_linux_sll(data, headers)
    if step == Step.LINUX_SLL2:
        return link.decode_linux_sll2(data, headers)
    if step == Step.LLC:
        return link.decode_llc(data, headers)
    if step == Step.MPLS:
        return link.decode_mpls(data, headers)
    if step == Step.PPPOE:
        return advance(headers, PPPOE_HEADER_BYTES, Step.PPP)
    if step == Step.PPPD:  # it puts the direction in place of the address byte
        return advance(headers, 2, Step.PPP)
    if step == Step.PPP_WITH_DIRECTION:
        return advance(headers, 1, Step.PPP)
    if step == Step.PPP:
        return link.decode_ppp(data, headers)
    if step == Step.CISCO_HDLC:
        return link.decode_typed_header(data, headers, 4)
    if step == Step.LOOPBACK:
        return link.decode_loopback(data, headers)
    if step == Step.NFLOG:
        return link.decode_nflog(data, headers)
    if step == Step.PKTAP:
        return link.decode_pktap(data, headers)
    return link.decode_ppi(data, headers)


@kernel
def _decode_tag(data: Bytes, headers: Record, step: int) -> Step:
    if step == Step.CISCO_METADATA:
        return link.decode_cisco_metadata(data, headers)
    if step == Step.FABRIC_PATH:
        return link.decode_fabric_path(headers)
    if step == Step.VN_TAG:
        return link.decode_typed_header(data, headers, 6)
    if step == Step.E_TAG:  # IEEE 802.1BR
        return link.decode_typed_header(data, headers, 8)
    if step == Step.PBB:
        return link.decode_pbb(data, headers)
    if step == Step.NSH:
        return link.decode_nsh(data, headers)
    return link.decode_macsec(data, headers)


@kernel
def _decode_tunnel(data: Bytes, headers: Record, step: int) -> Step:
    if step == Step.GRE:
        return tunnels.decode_gre(data, headers)
    if step == Step.VXLAN:
        return tunnels.decode_vxlan(data, headers)
    if step == Step.GENEVE:
        return tunnels.decode_geneve(data, headers)
    if step == Step.GTP:
        return tunnels.decode_gtp(data, headers)
    if step == Step.TZSP:
        return tunnels.decode_tzsp(data, headers)
    if step == Step.L2TP:
        return tunnels.decode_l2tp(data, headers)
    if step == Step.L2TP_SESSION:
        return tunnels.decode_l2tp_session(data, headers)
    if step == Step.CAPWAP:
        return tunnels.decode_capwap(data, headers)
    return tunnels.decode_teredo(data, headers)
