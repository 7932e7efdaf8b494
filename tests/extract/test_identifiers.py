"""The columns that identify a flow: Community ID, MACs, DNS name and HTTP host."""

import pytest
from scapy.layers import dns
from scapy.layers.dot11 import Dot11
from scapy.layers.l2 import CookedLinux, Dot1Q, Ether

import trafficfsl
from tests.support import framings
from tests.support.captures import (
    CLIENT,
    CLIENT6,
    SERVER,
    SERVER6,
    Connection,
    ether,
    ip,
    pcap,
    udp,
)

RESOLVER = "192.0.2.53"
CLIENT_MAC = "02:00:00:00:00:0a"
SERVER_MAC = "02:00:00:00:00:0b"
# From the baseline of Corelight's specification. For ICMP the numbers are the type and the code.
COMMUNITY_IDS = {
    (6, "128.232.110.120", "66.35.250.204", 34855, 80): "LQU9qZlK+B5F3KDmev6m5PMibrg=",
    (6, "66.35.250.204", "128.232.110.120", 80, 34855): "LQU9qZlK+B5F3KDmev6m5PMibrg=",
    (17, "192.168.1.52", "8.8.8.8", 54585, 53): "d/FP5EW3wiY1vCndhwleRRKHowQ=",
    (132, "192.168.170.8", "192.168.170.56", 7, 7): "MP2EtRCAUIZvTw6MxJHLV7N7JDs=",
    (46, "10.1.12.2", "10.1.12.1", 0, 0): "KHlLkgoJW7ifUTyTSgyVfkFHzKw=",
    (1, "192.168.0.89", "192.168.0.1", 8, 0): "X0snYXpgwiv9TZtqg64sgzUn6Dk=",
    (1, "192.168.0.1", "192.168.0.89", 0, 0): "X0snYXpgwiv9TZtqg64sgzUn6Dk=",
    (1, "10.0.0.1", "10.0.0.2", 11, 0): "YHxtAirCG//0OzkcVAukqKQN9xM=",
    (6, "2607:f8b0:400c:c03::1a", "2001:470:e5bf:dead:4957:2174:e82c:4887", 25, 63943): (
        "/qFaeAR+gFe1KYjMzVDsMv+wgU4="
    ),
    (58, "fe80::200:86ff:fe05:80da", "fe80::260:97ff:fe07:69ea", 135, 0): (
        "dGHyGvjMfljg6Bppwm3bg0LO8TY="
    ),
    (58, "3ffe:501:410:0:2c0:dfff:fe47:33e", "3ffe:507:0:1:200:86ff:fe05:80da", 1, 4): (
        "hLZd0XGWojozrvxqE0dWB1iM6R0="
    ),
    (58, "3ffe:507:0:1:200:86ff:fe05:80da", "3ffe:501:0:1001::2", 128, 0): (
        "+TW+HtLHvV1xnGhV1lv7XoJrqQg="
    ),
    (58, "fe80::200:86ff:fe05:80da", "ff02::2", 133, 0): "hO+sN4H+MG5MY/8hIrXPqc4ZQz0=",
    (58, "fe80::260:97ff:fe07:69ea", "ff02::1", 134, 0): "pkvHqCL88/tg1k4cPigmZXUtL00=",
}


@pytest.mark.parametrize("example", COMMUNITY_IDS, ids=str)
def test_the_examples_of_the_community_id_specification(extract, example):
    protocol, source, destination, first, second = example
    width = 1 if protocol in (1, 58) else 2
    header = (first.to_bytes(width) + second.to_bytes(width)).ljust(12, b"\0") + b"\x50" + bytes(7)
    packet = ip(source, destination, **{"nh" if ":" in source else "proto": protocol}) / header
    # After many others, so that it is not in the first group that is hashed together.
    others = [bytes(udp())[:20] + port.to_bytes(2) + bytes(udp())[22:] for port in range(1, 70)]
    assert extract([*others, packet])[-1]["community_id"] == "1:" + COMMUNITY_IDS[example]


def on_ethernet(packet):
    source, destination = (CLIENT_MAC, SERVER_MAC)[:: 1 if packet.src == CLIENT else -1]
    return Ether(src=source, dst=destination) / packet


def on_wifi(packet):
    access_point = "02:00:00:00:00:ff"
    if packet.src == CLIENT:
        header = Dot11(type=2, FCfield=1, addr1=access_point, addr2=CLIENT_MAC, addr3=SERVER_MAC)
    else:
        header = Dot11(type=2, FCfield=2, addr1=CLIENT_MAC, addr2=access_point, addr3=SERVER_MAC)
    return bytes(header) + framings.snap(packet)


def cooked(packet):
    address = bytes.fromhex(on_ethernet(packet).src.replace(":", ""))
    return CookedLinux(lladdrlen=6, src=address) / packet


def in_vxlan(packet):
    header = b"\x08" + bytes(7)
    return ether() / framings.over_udp(4789) / (header + bytes(on_ethernet(packet)))


@pytest.mark.parametrize(
    ("link_type", "wrap", "kept"),
    [
        *((1, on_ethernet, kept) for kept in (slice(None), slice(0, 1), slice(1, 2))),
        *((105, on_wifi, kept) for kept in (slice(0, 1), slice(1, 2))),
        (113, cooked, slice(None)),
        (1, in_vxlan, slice(None)),
    ],
)
def test_macs(extract, link_type, wrap, kept):
    (flow,) = extract(pcap(list(map(wrap, Connection().open()[kept])), link_type=link_type))
    assert (flow["client_mac"], flow["server_mac"], flow["vlan"]) == (CLIENT_MAC, SERVER_MAC, None)


def test_a_tunnels_own_macs_and_vlan_are_not_its_flows(extract):
    frame = ether() / Dot1Q(vlan=9) / framings.TUNNELS["GTP"](udp())
    (flow,) = extract(pcap([frame], link_type=1))
    assert (flow["client_mac"], flow["server_mac"], flow["vlan"]) == (None, None, None)


def answer(name, *addresses, **fields):
    records = [dns.DNSRR(rrname=name, type="CNAME", rdata="cdn.example.net")]
    records += [
        dns.DNSRR(rrname="cdn.example.net", type="AAAA" if ":" in address else "A", rdata=address)
        for address in addresses
    ]
    message = dns.DNS(qr=1, qd=[dns.DNSQR(qname=name)], an=records, **fields)
    return bytes(dns.dns_compress(message))


def lookup(name, *addresses, client=CLIENT, **fields):
    return udp(answer(name, *addresses, **fields), False, (5000, 53), (client, RESOLVER))


def names_in(flows):
    return [flow["dns_name"] for flow in flows if flow["server_port"] != 53]


def test_a_flow_has_the_name_that_its_client_last_looked_up(extract):
    packets = [udp(ports=(40001, 443))]
    packets += [lookup("WWW.Example.com", "203.0.113.9", SERVER), udp(ports=(40002, 443))]
    packets += [lookup("img.example.com", SERVER), udp(ports=(40003, 443)), udp(ports=(40002, 443))]
    packets += [lookup("other.example.org", SERVER, client="192.0.2.7")]
    packets += [lookup("failed.example.org", SERVER, rcode=3), udp(ports=(40004, 443))]
    packets += [udp(ends=("192.0.2.8", SERVER))]
    expected = [None, "www.example.com", "img.example.com", "img.example.com", None]
    assert names_in(extract(packets)) == expected


def test_the_name_follows_the_client_once_that_is_known(extract):
    syn, syn_ack, _ = Connection().open()
    answered_first = Connection().send(1, "A")
    assert names_in(extract([lookup("a.example", SERVER), answered_first, syn_ack, syn])) == [
        "a.example"
    ]


@pytest.mark.parametrize("is_split", [False, True])
def test_an_answer_may_come_over_tcp(extract, is_split):
    connection = Connection((CLIENT, RESOLVER), (5000, 53))
    message = answer("a.example", SERVER)
    segments = [len(message).to_bytes(2), message]
    segments = segments if is_split else [b"".join(segments)]
    packets = [connection.send(1, payload=segment) for segment in segments]
    assert names_in(extract([*packets, udp()])) == ["a.example"]


def test_a_host_may_ask_over_ipv4_and_connect_over_ipv6(extract):
    connecting = udp(ends=(CLIENT6, SERVER6))
    frames = [on_ethernet(lookup("a.example", SERVER6))]
    frames += [Ether(src=CLIENT_MAC, dst=SERVER_MAC) / connecting]
    frames += [ether() / udp(ends=("2001:db8::7", SERVER6))]
    assert names_in(extract(pcap(frames, link_type=1))) == ["a.example", None]


def test_names_stay_within_their_network(extract):
    frames = [ether() / Dot1Q(vlan=10) / lookup("a.example", SERVER)]
    frames += [ether() / Dot1Q(vlan=vlan) / udp() for vlan in (10, 20)]
    assert names_in(extract(pcap(frames, link_type=1))) == ["a.example", None]


def test_names_stay_within_their_capture(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap([lookup("a.example", SERVER)]))
    (tmp_path / "b.pcap").write_bytes(pcap([udp()]))
    assert names_in(trafficfsl.extract_flows(tmp_path).to_dicts()) == [None]


def test_when_names_outgrow_their_memory_the_oldest_go_and_none_is_wrong(extract):
    name = ".".join(["n" * 60] * 4)
    template = bytes(lookup(name, "10.255.255.255"))
    connecting = bytes(udp())
    count = 40_000
    packets = [
        template.replace(b"n" * 6, b"%06d" % number, 1)[:-3] + number.to_bytes(3)
        for number in range(count)
    ]
    asked = range(0, count, 100)
    packets += [connecting[:16] + b"\x0a" + n.to_bytes(3) + connecting[20:] for n in asked]
    found = names_in(extract(packets))
    forgotten = found.count(None)
    assert 0 < forgotten < len(asked) / 4
    assert found[forgotten:] == [f"{number:06}{name[6:]}" for number in asked[forgotten:]]


@pytest.mark.parametrize(
    ("segments", "host"),
    [
        ([b"GET / HTTP/1.1\r\nAccept: */*\r\nHost: a.example\r\n\r\n"], "a.example"),
        ([b"POST /x HTTP/1.0\nhOST:\tA.Example:8080 \n\n"], "a.example"),
        ([b"GET / HTTP/1.1\r\nHost: [2001:db8::1]:80\r\n\r\n"], "[2001:db8::1]"),
        ([b"GET /" + b"x" * 1400, b"x HTTP/1.1\r\nHo", b"st: a.exa", b"mple\r\n"], "a.example"),
        ([b"PROXY UNKNOWN\r\nGET / HTTP/1.1\r\nHost: a.example\r\n\r\n"], "a.example"),
        ([b"PROXY UNKNOWN\r\n", b"GET / HTTP/1.1\r\nHost: a.example\r\n\r\n"], "a.example"),
        ([b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n" % name for name in (b"a", b"b")], "a"),
        ([b"GET / HTTP/1.1\r\nHost: a\xff\r\n\r\n"], r"a\xff"),
        ([b"POST / HTTP/1.0\r\nX-Host: no\r\nHostile: no\r\n\r\nHost: body\r\n"], None),
        ([b"GET / HTTP/1.1\r\nHost: half.exam"], None),
        ([b"EHLO x\r\nHost: mail\r\n"], None),
    ],
)
def test_the_http_host(extract, segments, host):
    connection = Connection()
    packets = connection.open() + [connection.send(0, payload=segment) for segment in segments]
    assert extract(packets)[0]["http_host"] == host


def test_a_requests_segments_may_be_swapped(extract):
    connection = Connection()
    opening = connection.open()
    first = connection.send(0, payload=b"GET / HTTP/1.1\r\nHo")
    second = connection.send(0, payload=b"st: a.example\r\n\r\n")
    assert extract([*opening, second, first])[0]["http_host"] == "a.example"
