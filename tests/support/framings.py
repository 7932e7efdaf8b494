"""Every way of wrapping an IP packet that extraction knows: name -> (link type, wrapper)."""

import struct

from scapy.contrib.geneve import GENEVE
from scapy.contrib.gtp import GTP_U_Header, GTPPDUSessionContainer
from scapy.contrib.mpls import MPLS
from scapy.layers.dot11 import Dot11, Dot11QoS, RadioTap
from scapy.layers.inet import UDP
from scapy.layers.l2 import GRE, LLC, SNAP, CookedLinux, CookedLinuxV2, Dot1AD, Dot1Q, Dot3
from scapy.layers.ppp import PPP, PPPoE
from scapy.layers.vxlan import VXLAN

from tests.support.captures import ether, ip


def typed(packet):
    return b"\x08\x00" if packet.version == 4 else b"\x86\xdd"


def ppp(packet):
    return (b"\x00\x21" if packet.version == 4 else b"\x00\x57") + bytes(packet)


def snap(packet):
    return b"\xaa\xaa\x03\0\0\0" + typed(packet) + bytes(packet)


def wifi(packet, flags=1):
    return bytes(Dot11(type=2, subtype=8, FCfield=flags) / Dot11QoS()) + snap(packet)


def aggregate(*packets):
    frame = bytes(Dot11(type=2, subtype=8, FCfield=1)) + b"\x80\x00"
    for packet in packets:
        subframe = bytes(12) + len(snap(packet)).to_bytes(2) + snap(packet)
        frame += subframe + bytes(-len(subframe) % 4)
    return frame


def outer(**fields):
    return ip("203.0.113.1", "203.0.113.2", **fields)


def outer6():
    return ip("2001:db8:ffff::1", "2001:db8:ffff::2")


def over_udp(port):
    return outer() / UDP(sport=33333, dport=port)


def nflog(packet, order):
    data = bytes(packet)
    return b"\2\0\0\0" + struct.pack(f"{order}HH4xHH", 8, 1, 4 + len(data), 9) + data


def erspan(gre, header):
    return lambda packet: outer(proto=47) / (gre + header + bytes(ether() / packet))


LINKS = {
    "ethernet": (1, lambda p: ether() / p),
    "ethernet with a trailer": (1, lambda p: bytes(ether() / p) + b"\xff" * 18),
    "three VLANs": (1, lambda p: ether() / Dot1AD() / Dot1Q() / Dot1Q() / p),
    "LLC": (1, lambda p: Dot3(src=ether().src, dst=ether().dst) / LLC() / SNAP() / p),
    "MPLS": (1, lambda p: ether() / MPLS(s=0) / MPLS(s=1) / p),
    "pseudowire": (1, lambda p: ether() / MPLS(s=1) / (bytes(4) + bytes(ether() / p))),
    "PPPoE": (1, lambda p: ether() / Dot1Q() / PPPoE() / ppp(p)),
    "cooked": (113, lambda p: CookedLinux() / p),
    "cooked 2": (276, lambda p: CookedLinuxV2() / p),
    **{f"raw {number}": (number, bytes) for number in (12, 14, 101, 228, 229)},
    "null": (0, lambda p: struct.pack("<I", 2 if p.version == 4 else 30) + bytes(p)),
    "loop": (108, lambda p: struct.pack(">I", 2 if p.version == 4 else 24) + bytes(p)),
    "PPP": (9, ppp),
    "PPP compressed": (9, lambda p: PPP(ppp(p)[1:]).original),
    "PPP in HDLC": (50, lambda p: b"\xff\x03" + ppp(p)),
    "PPP with a direction": (204, lambda p: b"\1\xff\x03" + ppp(p)),
    "Cisco HDLC": (104, lambda p: b"\x0f\0" + typed(p) + bytes(p)),
    "NFLOG little": (239, lambda p: nflog(p, "<")),
    "NFLOG big": (239, lambda p: nflog(p, ">")),
    **{
        f"PKTAP {number}": (number, lambda p: struct.pack("<3I96x", 108, 1, 12) + bytes(p))
        for number in (149, 258)
    },
    "802.11": (105, wifi),
    "802.11 with four addresses": (105, lambda p: wifi(p, flags=3)),
    "802.11 aggregate": (105, aggregate),
    "radiotap": (127, lambda p: bytes(RadioTap()) + wifi(p)),
    "radiotap padded": (
        127,
        lambda p: struct.pack("<HHI8xB", 0, 17, 3, 0x20) + wifi(p)[:26] + b"\0\0" + snap(p),
    ),
    "PPI": (192, lambda p: struct.pack("<HHI", 0, 8, 105) + wifi(p)),
}

TUNNELS = {
    "IP in IPv4": lambda p: outer() / p,
    "IP in IPv6": lambda p: outer6() / p,
    "GRE": lambda p: outer() / GRE(chksum_present=1, key_present=1, seqnum_present=1) / p,
    "GRE of Ethernet": lambda p: outer() / GRE(proto=0x6558) / ether() / p,
    "ERSPAN I": erspan(b"\0\0\x88\xbe", b""),
    "ERSPAN II": erspan(b"\x10\0\x88\xbe\0\0\0\1", b"\x10" + bytes(7)),
    "ERSPAN III": erspan(b"\x10\0\x22\xeb\0\0\0\1", b"\x20" + bytes(10) + b"\1" + bytes(8)),
    "VXLAN": lambda p: over_udp(4789) / VXLAN(flags=8) / ether() / p,
    "Geneve": lambda p: over_udp(6081) / GENEVE(proto=0x6558) / ether() / p,
    "GTP": lambda p: over_udp(2152) / GTP_U_Header(gtp_type=255) / p,
    "GTP with an extension": lambda p: (
        over_udp(2152)
        / GTP_U_Header(gtp_type=255, E=1, next_ex=0x85)
        / GTPPDUSessionContainer()
        / p
    ),
    "nested": lambda p: over_udp(4789) / VXLAN(flags=8) / ether() / outer6() / GRE() / outer() / p,
}
