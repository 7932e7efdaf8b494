"""Walks a frame's headers down to its innermost flow."""

from trafficfsl.extract.layers import link, tunnels, wifi
from trafficfsl.extract.layers.internet import decode_ip, decode_ip_payload
from trafficfsl.extract.layers.numbers import LinkType, Protocol, by_link_type
from trafficfsl.extract.layers.steps import (
    OUTCOME_COUNT,
    Step,
    advance,
    forget_link,
)
from trafficfsl.extract.layers.wifi import looks_like_wifi
from trafficfsl.kernels import Bytes, Record, kernel, outlined_kernel, widen
from trafficfsl.kernels.memory import copy_record

MAX_HEADERS = 64
PPPOE_HEADER_BYTES = 6


@kernel
def start_walk(data: Bytes, frame: Record, headers: Record) -> int:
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
def walk(data: Bytes, wire_bytes: int, first_step: int, decoder: Record) -> int:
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
