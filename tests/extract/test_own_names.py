"""The columns `process`, `client_name` and `dns_query`."""

import itertools

import pytest
from scapy.layers.dns import DNS, DNSQR, DNSRR

import trafficfsl
from tests.support.announcements import (
    APP_WRITERS,
    dhcp,
    mdns,
    netbios_datagram,
    netbios_registration,
    option,
    pcapdroid_blocks,
    with_options,
)
from tests.support.captures import CLIENT, CLIENT6, Connection, pcap, spaced, udp
from trafficfsl.extract.names import announcements, own_names


@pytest.mark.parametrize("writer", APP_WRITERS)
def test_a_flow_has_the_first_app_that_its_packets_name(extract, writer):
    packets = [udp(bytes(n), ports=(port, 443)) for n, port in enumerate((5001, 5002, 5003, 5002))]
    apps = [b"Chat", b"", b"", "微 信\a".encode()]
    flows = extract(APP_WRITERS[writer](packets, apps))
    assert [flow["process"] for flow in flows] == ["Chat", "微 信\\x07", None]
    assert [flow["sizes"] for flow in flows] == [[], [1, 3], [2]]


def test_what_one_file_declares_does_not_hold_in_the_next(tmp_path):
    (tmp_path / "a.pcapng").write_bytes(pcapdroid_blocks([udp()], [b"Chat"]))
    (tmp_path / "b.pcapng").write_bytes(with_options([udp()], [option(1, b"u-10000")]))
    (tmp_path / "c.pcapng").write_bytes(pcapdroid_blocks([udp()], [b"Mail"]))
    assert trafficfsl.extract_flows(tmp_path)["process"].to_list() == ["Chat", None, "Mail"]


@pytest.mark.parametrize(
    ("packet", "name"),
    [
        (dhcp(("hostname", b"Annas-iPad\0")), "Annas-iPad"),
        (dhcp(("client_FQDN", b"\0\0\0desk.corp.example")), "desk"),
        (dhcp(("client_FQDN", b"\4\0\0\4desk\4corp\0")), "desk"),
        (dhcp(), None),
        (dhcp(("hostname", b"relayed"), source=CLIENT, ports=(67, 67)), None),
        (mdns("Printer.local"), "Printer"),
        (mdns("Printer.local", CLIENT6, CLIENT6, "ns"), "Printer"),
        (mdns("Sleeper.local", "192.0.2.9"), None),
        (netbios_registration("DESK"), "DESK"),
        (netbios_registration("WORKGROUP", is_group=True), None),
        (netbios_registration("WORKGROUP", "\x1d"), None),
        (netbios_datagram("NAS"), "NAS"),
        (udp(b"\xff" * 300, ports=(5353, 5353)), None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_machine_is_named_only_by_what_it_says_of_itself(extract, packet, name):
    assert [flow["client_name"] for flow in extract([packet])] == [name]


def test_the_name_may_come_late_and_again_in_a_later_flow(extract):
    packets = [mdns("Other.local", "192.0.2.9"), mdns("Printer.local"), mdns("Printer.local")]
    flows = extract(packets, [*spaced(2), spaced(1)[0] + 10**12])
    assert [flow["client_name"] for flow in flows] == ["Printer", "Printer"]


def test_a_flood_is_parsed_only_in_part_and_names_come_back_after_it(extract, monkeypatch):
    parsed = []
    monkeypatch.setattr(own_names, "in_dhcp", lambda message, sender: parsed.append(1) or b"bot")
    request = bytes(dhcp(("hostname", b"XXXXXXXX")))
    flood = [
        request[:12] + (n + 1).to_bytes(4) + request[16:].replace(b"XXXXXXXX", b"%08d" % n)
        for n in range(6000)
    ]
    times = spaced(len(flood), step=1000)
    flows = extract(pcap([*flood, mdns("Printer.local")], [*times, times[-1] + 10**9]))
    assert len(parsed) == announcements.BUCKET_MESSAGES
    assert [flow["client_name"] for flow in flows if flow["client_ip"] == CLIENT] == ["Printer"]


def answer(name, address):
    records = [DNSRR(rrname=name, rdata=address)]
    message = bytes(DNS(qr=1, qd=[DNSQR(qname=name)], an=records))
    return len(message).to_bytes(2) + message


QUERY = bytes(DNS(qd=[DNSQR(qname="WWW.Example.com")]))
ANSWERS = answer("a.example", "203.0.113.1") + answer("b.example", "203.0.113.2")


@pytest.mark.parametrize(
    ("packets", "asked"),
    [
        ([udp(QUERY, ports=(5000, 53))], "www.example.com"),
        ([udp(ANSWERS[2:], False, (5000, 53))], "a.example"),
        ([udp(QUERY, ports=(5000, 54))], None),
        ([udp(bytes(range(90)), ports=(5000, 53))], None),
    ],
)
def test_a_dns_flow_has_its_first_question(extract, packets, asked):
    assert [flow["dns_query"] for flow in extract(packets)] == [asked]


@pytest.mark.parametrize("cuts", [(), (1,), (2,), (30,), (54,), (55,), (20, 70), range(1, 108)])
def test_dns_over_tcp_may_be_cut_anywhere(extract, cuts):
    connection = Connection(ports=(5000, 53))
    query = len(QUERY).to_bytes(2) + QUERY
    packets = [connection.send(0, payload=part) for part in (query[:2], query[2:20], query[20:])]
    edges = itertools.pairwise([0, *cuts, len(ANSWERS)])
    packets += [connection.send(1, payload=ANSWERS[start:end]) for start, end in edges]
    packets += [udp(ends=(CLIENT, f"203.0.113.{n}")) for n in (1, 2)]
    found = [(flow["dns_query"], flow["dns_name"]) for flow in extract(packets)]
    assert found == [("www.example.com", None), (None, "a.example"), (None, "b.example")]


def test_an_answer_over_tcp_may_come_out_of_order(extract):
    connection = Connection(ports=(5000, 53))
    halves = [connection.send(1, payload=half) for half in (ANSWERS[:30], ANSWERS[30:])]
    assert extract([*halves[::-1], udp(ends=(CLIENT, "203.0.113.2"))])[1]["dns_name"] == "b.example"
