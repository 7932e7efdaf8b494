"""Small captures that together reach every parser."""

from scapy.layers import dns, inet, inet6
from scapy.layers.l2 import Dot1Q

from tests.support import announcements, framings
from tests.support.captures import (
    CLIENT,
    CLIENT6,
    SERVER,
    SERVER6,
    Connection,
    ether,
    ip,
    pcap,
    pcapng,
    spaced,
    udp,
)
from tests.support.hellos import client_hello, crypto_frame, dtls_records, initial, record

HELLO = client_hello(extensions="0000,0010,000d,002b")
QUIC_ACK = b"\3\1\1\2\0\0\0\0\0\0\0\0\1"
QUIC_FRAMES = QUIC_ACK + crypto_frame(60, HELLO[60:]) + crypto_frame(0, HELLO[:60])
REQUEST = b"PROXY UNKNOWN\r\nGET / HTTP/1.1\r\nHost: a.example:80\r\n\r\n"
SECOND = 10**9


def framed(ends):
    """Return a capture for each link layer and each tunnel."""
    packets = Connection(ends).whole(down=20)
    few = [packets[0], packets[4]]
    links = [pcap(list(map(wrap, few)), link_type=link) for link, wrap in framings.LINKS.values()]
    tunnels = [*framings.TUNNELS.values(), framings.teredo]
    return links + [pcap(list(map(wrap, few))) for wrap in tunnels]


def dns_answer():
    records = [
        dns.DNSRR(rrname="a.example", type="A", rdata=SERVER),
        dns.DNSRR(rrname="a.example", type="AAAA", rdata=SERVER6),
    ]
    return bytes(dns.dns_compress(dns.DNS(qr=1, qd=[dns.DNSQR(qname="a.example")], an=records)))


def named(ends):
    """Return a capture for each place that a name comes from."""
    hello = record(HELLO[:50]) + record(HELLO[50:])
    answer = dns_answer()
    over_tcp = Connection(ends, (5000, 53)).send(1, payload=len(answer).to_bytes(2) + answer)
    lookups = [udp(answer, False, (5000, 53), ends), over_tcp, udp(ends=ends)]
    found = [pcap([ether() / packet for packet in lookups], link_type=1)]
    stream = 2 * (len(answer).to_bytes(2) + answer)
    resolver = Connection(ends, (5000, 53))
    found.append(pcap([resolver.send(1, payload=stream[at : at + 50]) for at in (0, 50, 100)]))
    for content in (hello, b"prefix" + record(HELLO), REQUEST):
        connection = Connection(ends)
        halves = [connection.send(0, payload=half) for half in (content[:40], content[40:])]
        found += [pcap(Connection(ends).whole(up=content, down=20)), pcap(halves[::-1])]
    found.append(pcap([udp(initial(QUIC_FRAMES) * 2, ends=ends)]))
    found.append(pcap([udp(content, ends=ends) for content in dtls_records(HELLO, 90)]))
    return found


def stored():
    """Return the same connection in each container, and in each kind of disorder."""
    packets = Connection().whole(down=20)
    doubled = [ether() / Dot1Q(vlan=vlan) / packet for packet in packets for vlan in (1, 1, 2)]
    connection = Connection()
    scattered = [connection.send(0, payload=size % 3 + 1) for size in range(24)]
    return [
        pcap(packets[::-1], order=">", magic=0xA1B2CD34),
        pcap(packets, magic=0xA1B2C3D4, extra=8),
        pcapng(packets),
        pcapng(packets, order=">"),
        pcap(packets, spaced(8, step=SECOND // 10)[::-1]),
        pcap(doubled, spaced(len(doubled), step=1000), link_type=1),
        pcap(scattered[::2] + scattered[1::2]),
        pcap([ether() / Dot1Q(vlan=vlan) / udp(b"a") for vlan in range(1, 12)], link_type=1),
    ]


def other_protocols():
    extended = ip(CLIENT6, SERVER6) / inet6.IPv6ExtHdrHopByHop() / inet6.IPv6ExtHdrFragment(id=1)
    return [
        pcap(inet6.fragment6(extended / inet.TCP() / bytes(90), 100)),
        pcap(inet.fragment(ip() / inet.TCP() / record(HELLO), 96)),
        pcap(inet.fragment(udp(initial(QUIC_FRAMES)), 96)[::-1]),
        pcap(inet.fragment(framings.TUNNELS["VXLAN"](ip() / inet.TCP() / record(HELLO)), 120)),
        pcap([udp(), udp(ends=(CLIENT6, SERVER6))], link_type=1),
        pcap([framings.aggregate(udp(b"a"), udp(b"bb"))], link_type=105),
        pcap([ip(proto=number) / bytes(range(20)) for number in (1, 33, 50, 51, 132, 136)]),
    ]


def own_names():
    packets = [
        announcements.dhcp(("hostname", b"desk")),
        announcements.dhcp(("client_FQDN", b"\4\0\0\4desk\0")),
        announcements.mdns("desk.local"),
        announcements.netbios_registration("DESK"),
        announcements.netbios_datagram("DESK"),
    ]
    writers = announcements.APP_WRITERS.values()
    apps = [write([udp(b"a"), udp(b"b")], [b"Chat", b"Mail"]) for write in writers]
    return [pcap([packet]) for packet in packets] + apps


def seeds():
    """Return those that differ in their headers, and those that differ in their content."""
    both_versions = [(CLIENT, SERVER), (CLIENT6, SERVER6)]
    by_headers = [content for ends in both_versions for content in framed(ends)]
    by_content = [content for ends in both_versions for content in named(ends)]
    return by_headers, by_content + stored() + other_protocols() + own_names()
