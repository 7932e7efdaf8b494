"""Writes what a walk has found into a packet's record."""

from trafficfsl.extract.layers.packet import (
    FIRST_PORT_SHIFT,
    LEAD_BYTES,
    MAX_CAPTURED_BYTES,
    PROTOCOL_SHIFT,
    port_of,
)
from trafficfsl.extract.layers.steps import (
    network_with,
)
from trafficfsl.extract.wire import read_u8
from trafficfsl.kernels import Array, Bytes, Record, kernel, widen
from trafficfsl.kernels.memory import read_i64


@kernel
def write_packet(data: Bytes, headers: Record, frame: Record, capture: int, packet: Record) -> None:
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
