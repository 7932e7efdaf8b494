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


def framed(packet):
    return bytes(ether() / packet)


def tagged(ether_type, tag, packet):
    return bytes(ether(type=ether_type)) + tag + typed(packet) + bytes(packet)


def nsh(next_protocol):
    return bytes([0, 6, 1, next_protocol]) + bytes(20)


def teredo(packet):
    authentication = b"\0\1\2\1" + b"id" + b"v" + bytes(9)
    origin = bytes(8)
    return over_udp(3544) / (authentication + origin + bytes(packet))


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
    "priority tag": (1, lambda p: ether() / Dot1Q(vlan=0, prio=5) / p),
    "Cisco MetaData": (1, lambda p: tagged(0x8909, b"\1\1\0\1\0\x11", p)),
    "VN-Tag": (1, lambda p: tagged(0x8926, b"\x80\1\0\2", p)),
    "E-tag": (1, lambda p: tagged(0x893F, bytes(6), p)),
    "MACsec": (1, lambda p: tagged(0x88E5, bytes(6), p) + b"i" * 16),
    "MACsec with a channel": (1, lambda p: tagged(0x88E5, b"\x24" + bytes(13), p) + b"i" * 16),
    "FabricPath": (1, lambda p: bytes(ether(type=0x8903)) + b"\x40\x20" + framed(p)),
    "PBB": (1, lambda p: bytes(ether() / Dot1AD(type=0x88E7)) + b"\0\0\1\2" + framed(p)),
    "NSH of IP": (1, lambda p: bytes(ether(type=0x894F)) + nsh(1 + (p.version == 6)) + bytes(p)),
    "NSH of Ethernet": (1, lambda p: bytes(ether(type=0x894F)) + nsh(3) + framed(p)),
    "null with an EtherType": (0, lambda p: b"\0\0" + typed(p) + bytes(p)),
    "null with PPP": (0, lambda p: b"\xff\x03" + ppp(p)),
    "802.11 that says Ethernet": (1, lambda p: wifi(p, flags=0x41)),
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
    "VXLAN of NSH": lambda p: over_udp(4790) / (b"\x0c\0\0\4\0\0\1\0" + nsh(3) + framed(p)),
    "MPLS in UDP": lambda p: over_udp(6635) / MPLS(s=1) / p,
    "TZSP": lambda p: over_udp(37008) / (b"\1\0\0\1" + b"\0\x0a\1x\1" + framed(p)),
    "TZSP of 802.11": lambda p: over_udp(37008) / (b"\1\0\0\x12\1" + wifi(p)),
    "L2TP": lambda p: over_udp(1701) / (b"\0\2\0\7\0\x09\xff\3" + ppp(p)),
    "L2TP with every field": lambda p: (
        over_udp(1701) / (b"\x4a\2\0\0\0\7\0\x09\0\0\0\0\0\2xx" + ppp(p))
    ),
    "L2TP 3 over UDP": lambda p: over_udp(1701) / (b"\0\3\0\0\0\0\0\x09" + framed(p)),
    "L2TP 3 with a cookie": lambda p: outer(proto=115) / (b"\0\0\0\x09cookie!!" + framed(p)),
    "CAPWAP of Ethernet": lambda p: over_udp(5247) / (b"\0\x10\2\0" + bytes(4) + framed(p)),
    "CAPWAP of 802.11": lambda p: over_udp(5247) / (b"\0\x10\3\0" + bytes(4) + wifi(p)),
    "CAPWAP as Cisco sends it": lambda p: (
        over_udp(5247) / (b"\0\x10\3\0" + bytes(4) + wifi(p)[1::-1] + wifi(p)[2:])
    ),
    "Aruba": lambda p: outer(proto=47) / (b"\0\0\x82\x10" + wifi(p)),
    "Aruba, decrypted": lambda p: (
        outer(proto=47) / (b"\0\0\x82\0" + wifi(p, flags=0x41)[:26] + b"c" * 8 + snap(p))
    ),
    "nested": lambda p: over_udp(4789) / VXLAN(flags=8) / ether() / outer6() / GRE() / outer() / p,
}
