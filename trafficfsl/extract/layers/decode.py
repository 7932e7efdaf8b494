"""Walks each frame's headers down to its innermost flow, and counts how each frame ended."""

from typing import Annotated, TypeAlias

import numpy as np

from trafficfsl.extract.layers import link, tunnels, wifi
from trafficfsl.extract.layers.internet import decode_ip, decode_ip_payload
from trafficfsl.extract.layers.packet import (
    FIRST_PORT_SHIFT,
    LAST_FRAGMENT,
    OUTCOME_COUNT,
    PROTOCOL_SHIFT,
    Packets,
    Step,
    advance,
    port_of,
)
from trafficfsl.extract.reading.containers import Frames
from trafficfsl.kernels import Array, Bytes, Record, entry, kernel
from trafficfsl.kernels.memory import copy_record

MAX_HEADERS = 64

# For each input file: the capture that it belongs to, and what became of its frames.
TALLY = np.dtype([("capture", "i8"), ("link_type", "i8"), ("frames", "i8", OUTCOME_COUNT)])
Tallies: TypeAlias = Annotated[Array, TALLY]


@entry
def decode_frames(
    chunk: Bytes, frames: Frames, open_tunnels: int, packets: Packets, tallies: Tallies
) -> int:
    """Fill `packets`, which must be longer than `frames`, and return their number."""
    count = 0
    for index, frame in enumerate(frames):
        data, tally = chunk[frame.at : frame.at + frame.captured_bytes], tallies[frame.source]
        packets[count].at, packets[count].padded_wifi = 0, False
        step = link.by_link_type(frame.link_type, packets[count])
        outcome = Step.UNSUPPORTED_LINK_TYPE
        while True:  # once, unless the frame is a Wi-Fi aggregate
            packet = packets[count]
            packet.next_subframe = 0
            step = _decode_packet(data, frame.wire_bytes, step, open_tunnels != 0, packets, count)
            if outcome != Step.USED:
                outcome = step
            # A last fragment goes along too: it tells the size of the whole datagram.
            ends_datagram = step == Step.LATER_FRAGMENT and packet.fragment == LAST_FRAGMENT
            if step == Step.USED or ends_datagram:
                _complete(packet, frame, tally.capture)
                count += 1
            if packet.next_subframe == 0 or count + len(frames) - index >= len(packets):
                break
            packets[count].at, step = packet.next_subframe, Step.WIFI_SUBFRAME
        tally.frames[outcome.value] += 1
        if outcome == Step.UNSUPPORTED_LINK_TYPE:
            tally.link_type = frame.link_type
    return count


@kernel
def _decode_packet(
    data: Bytes, wire_bytes: int, step: Step, open_tunnels: bool, packets: Packets, index: int
) -> Step:
    packet, in_tunnel = packets[index], False
    for _ in range(MAX_HEADERS):
        if step == Step.IP_PAYLOAD:
            step = decode_ip_payload(data, packet)
            if step >= OUTCOME_COUNT and step != Step.IP_PAYLOAD:
                if not open_tunnels:
                    return Step.USED
                copy_record(packet, packets[index + 1])
                in_tunnel = True
        elif step == Step.IP:
            step = decode_ip(data, packet, wire_bytes)
        elif step >= OUTCOME_COUNT:
            step = _decode_header(data, packet, step)
        elif in_tunnel and step != Step.USED and step != Step.LATER_FRAGMENT:
            copy_record(packets[index + 1], packet)  # no flow inside, so it is the tunnel's own
            return Step.USED
        else:
            return step
    return Step.NESTED_TOO_DEEP


@kernel
def _decode_header(data: Bytes, packet: Record, step: Step) -> Step:
    if step == Step.ETHERNET:
        return link.decode_typed_header(data, packet, 14, 12)
    if step in (Step.VLAN, Step.CISCO_HDLC):
        return link.decode_typed_header(data, packet, 4, 2)
    if step in (Step.LINUX_COOKED, Step.LINUX_COOKED_2):
        return link.decode_linux_cooked(data, packet, 1 if step == Step.LINUX_COOKED else 2)
    if step == Step.LLC:
        return link.decode_llc(data, packet)
    if step == Step.MPLS:
        return link.decode_mpls(data, packet)
    if step == Step.PPPOE:
        return advance(packet, 6, Step.PPP)
    if step == Step.PPP:
        return link.decode_ppp(data, packet)
    if step == Step.LOOPBACK:
        return link.decode_loopback(data, packet)
    if step == Step.NFLOG:
        return link.decode_nflog(data, packet)
    if step == Step.PKTAP:
        return link.decode_pktap(data, packet)
    if step == Step.PPI:
        return link.decode_ppi(data, packet)
    if step == Step.RADIOTAP:
        return wifi.decode_radiotap(data, packet)
    if step == Step.WIFI:
        return wifi.decode_wifi(data, packet)
    if step == Step.WIFI_SUBFRAME:
        return wifi.decode_wifi_subframe(data, packet)
    if step == Step.GRE:
        return tunnels.decode_gre(data, packet)
    if step == Step.VXLAN:
        return tunnels.decode_vxlan(data, packet)
    if step == Step.GENEVE:
        return tunnels.decode_geneve(data, packet)
    return tunnels.decode_gtp(data, packet)


@kernel
def _complete(packet: Record, frame: Record, capture: int) -> None:
    """Locate the payload in the chunk, and order the key so that both directions share it."""
    packet.time, packet.capture = frame.time, capture
    payload_at = min(packet.at, frame.captured_bytes)
    packet.captured = max(min(packet.size, frame.captured_bytes - payload_at), 0)
    packet.at = frame.at + payload_at
    key = packet.key
    source_port, destination_port = port_of(key, 0), port_of(key, 1)
    packet.side = (key[0], key[1], source_port) > (key[2], key[3], destination_port)
    if packet.side:
        key[0], key[1], key[2], key[3] = key[2], key[3], key[0], key[1]
        ports = destination_port << FIRST_PORT_SHIFT | source_port
        key[4] = key[4] >> PROTOCOL_SHIFT << PROTOCOL_SHIFT | ports
