import ipaddress
import random
import struct

import pytest
from scapy.layers import inet, inet6
from scapy.layers.l2 import ARP, Dot1Q, Ether
from scapy.layers.sctp import SCTP
from scapy.layers.vxlan import VXLAN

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
    without_link,
)
from trafficfsl.extract.layers.numbers import TUNNEL_PORTS
from trafficfsl.extract.plan import plan_extraction

BOTH_VERSIONS = pytest.mark.parametrize(
    "ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)], ids=["v4", "v6"]
)


@BOTH_VERSIONS
@pytest.mark.parametrize("name", framings.LINKS)
def test_a_link_layer_changes_nothing(extract, name, ends):
    link_type, wrap = framings.LINKS[name]
    packets = Connection(ends).whole()
    (flow,) = extract(pcap(list(map(wrap, packets)), link_type=link_type))
    assert without_link([flow]) == without_link(extract(packets))
    assert flow["client_ip"] == ends[0]
    assert flow["sizes"] == [100, 1000]


@BOTH_VERSIONS
@pytest.mark.parametrize("name", framings.TUNNELS)
def test_a_tunnel_changes_nothing_unless_the_outer_flow_is_wanted(extract, name, ends):
    packets = Connection(ends).whole()
    wrapped = list(map(framings.TUNNELS[name], packets))
    assert without_link(extract(wrapped)) == without_link(extract(packets))
    (flow,) = extract(wrapped, tunnels="outer")
    assert flow["client_ip"] in ("203.0.113.1", "2001:db8:ffff::1") and flow["packets_up"] == 8


def test_a_tunnel_with_no_ip_inside_is_its_own_flow(extract):
    arp = ARP(hwsrc=ether().src, psrc=CLIENT, pdst=SERVER)
    (flow,) = extract([framings.over_udp(4789) / VXLAN(flags=8) / ether() / arp])
    assert (flow["server_port"], flow["sizes"]) == (4789, [50])


def test_every_packet_of_a_wifi_aggregate_counts(extract):
    frame = framings.aggregate(udp(b"a" * 7), udp(b"b" * 30), udp(b"c" * 100))
    assert extract(pcap([frame], link_type=105))[0]["sizes"] == [7, 30, 100]


def test_options_and_extension_headers_are_passed(extract):
    datagram = inet.UDP(sport=40000, dport=53) / (b"x" * 33)
    extensions = inet6.IPv6ExtHdrHopByHop() / inet6.IPv6ExtHdrRouting() / inet6.IPv6ExtHdrDestOpt()
    packets = [
        ip(options=inet.IPOption_Router_Alert()),
        ip(CLIENT6, SERVER6) / extensions / inet6.IPv6ExtHdrFragment(),
    ]
    flows = extract([packet / datagram for packet in packets])
    assert [(flow["protocol"], flow["sizes"]) for flow in flows] == [(17, [33])] * 2


@BOTH_VERSIONS
def test_an_offloaded_segment_has_the_size_of_its_frame(extract, ends):
    packet = Connection(ends).send(0, payload=70_000)
    setattr(packet, "len" if packet.version == 4 else "plen", 0)
    packet.payload.chksum = 0
    assert extract(pcap([packet], snap=128))[0]["sizes"] == [70_000]


def test_a_snap_length_changes_no_size(extract):
    packets = Connection().whole()
    assert extract(pcap(packets, snap=96)) == extract(packets)
    assert extract(pcap(packets, snap=34))[0]["sizes"] == [100, 1000]


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2), (2, 0, 1)])
@pytest.mark.parametrize("kind", ["udp", "tcp", "icmp", "tcp6"])
def test_a_fragmented_datagram_is_one_packet_of_its_whole_size(extract, kind, order):
    header = {"udp": inet.UDP(), "icmp": inet.ICMP()}.get(kind, inet.TCP(flags="A"))
    if kind == "tcp6":
        whole = ip(CLIENT6, SERVER6) / inet6.IPv6ExtHdrFragment(id=7) / header / (b"x" * 3000)
        pieces = inet6.fragment6(whole, 1280)
    else:
        pieces = inet.fragment(ip(id=7) / header / (b"x" * 3000), 1200)
    (flow,) = extract([pieces[index] for index in order])
    assert (flow["packets_up"], flow["payload_bytes_up"], flow["sizes"]) == (1, 3000, [3000])


def test_a_first_fragment_counts_even_if_repeated_or_never_completed(extract):
    first = inet.fragment(ip(id=7) / inet.ICMP() / (b"x" * 3000), 1200)[0]
    assert extract([first, first])[0]["sizes"] == [1192, 1192]


def test_icmp_esp_and_sctp_give_flows(extract):
    quoting = ip() / inet.ICMP(type=3) / udp(b"")
    flows = extract(
        [quoting, ip(proto=50) / bytes(108), ip() / SCTP(sport=5000, dport=7) / bytes(20)]
    )
    found = [(flow["protocol"], flow["server_port"], flow["sizes"]) for flow in flows]
    assert found == [(1, 0, [28]), (50, 0, [100]), (132, 7, [20])]


def test_addresses_are_in_standard_form(extract):
    texts = [
        "::",
        "::1",
        "1::",
        "1:0:0:2:0:0:0:3",
        "1:0:0:2:0:0:3:4",
        "1:0:2:3:4:5:6:7",
        "ffff:abc:de:f::",
    ]
    flows = extract(
        [udp(ends=(text, SERVER6)) for text in texts] + [udp(ends=("0.10.100.255", SERVER))]
    )
    assert [flow["client_ip"] for flow in flows] == [
        *(str(ipaddress.ip_address(t)) for t in texts),
        "0.10.100.255",
    ]


def test_every_frame_is_used_or_counted_under_a_reason(tmp_path):
    deep = bytes(ether(type=0x8100)) + bytes(Dot1Q(type=0x8100)) * 100
    frames = [ether() / udp(), ether(type=0x806) / bytes(28), bytes(ether() / udp())[:30], deep]
    frames += [ether() / ip(ihl=2) / bytes(30), ether() / ip(frag=9) / bytes(30)]
    (tmp_path / "a.pcap").write_bytes(pcap(frames, link_type=1))
    (tmp_path / "b.pcap").write_bytes(pcap([framings.wifi(udp(), flags=0x41)], link_type=105))
    list(extraction := plan_extraction([tmp_path]).run())
    reasons = (
        "not_ip",
        "header_cut_short",
        "nested_too_deep",
        "malformed",
        "later_fragment",
        "encrypted_wifi",
    )
    assert extraction.report.frame_counts() == {
        "read": 7,
        "used": 1,
        "skipped": dict.fromkeys(reasons, 1),
    }


def test_teredo_is_opened(extract):
    packets = Connection((CLIENT6, SERVER6)).whole()
    assert extract(list(map(framings.teredo, packets))) == extract(packets)


@pytest.mark.parametrize("given", ["geneve=7081", [" Geneve = 7081"], {"geneve": [7081, 7082]}])
def test_a_tunnel_may_be_on_another_port(extract, given):
    packet = framings.TUNNELS["Geneve"](udp())
    packet[inet.UDP].dport = 7081
    assert extract([packet])[0]["server_port"] == 7081
    assert extract([packet], tunnel_ports=given)[0]["client_ip"] == CLIENT


def test_a_port_may_be_taken_from_its_tunnel(extract):
    (flow,) = extract([framings.TUNNELS["VXLAN"](udp())], tunnel_ports="none=4789")
    assert flow["server_port"] == 4789


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("genve=1", "Did you mean 'geneve'"),
        ("geneve", "NAME=PORT"),
        ("geneve=65536", "NAME=PORT"),
        (["geneve=9", "vxlan=9"], "both"),
    ],
)
def test_a_wrong_tunnel_port_is_refused(extract, given, cause):
    with pytest.raises(trafficfsl.UsageError, match=cause):
        extract([udp()], tunnel_ports=given)


@pytest.mark.parametrize("port", [port for ports in TUNNEL_PORTS.values() for port in ports])
def test_encrypted_traffic_on_a_tunnels_port_is_one_flow(extract, port):
    chance = random.Random(port)
    headers = [bytes(udp(bytes(200), up, (port, 50000)))[:28] for up in (True, False)]
    packets = [headers[number % 2] + chance.randbytes(200) for number in range(5000)]
    assert len(extract(packets)) == 1


def test_a_file_largely_of_an_unknown_ether_type_says_so(extract):
    tagged = framings.tagged(0xABCD, bytes(4), udp(up=False))
    with pytest.warns(
        trafficfsl.TrafficWarning, match="3 of 9 frames .* EtherType, such as 0xabcd"
    ):
        extract(pcap([ether() / udp(), ether() / udp(), tagged] * 3, link_type=1))


@pytest.mark.filterwarnings("error")
def test_arp_and_a_stray_frame_need_no_warning(extract):
    frames = [ether(type=0x806) / bytes(28)] * 9 + [ether(type=0xABCD) / bytes(28)]
    assert extract(pcap(frames, link_type=1)) == []


def test_encrypted_macsec_says_so(extract):
    with pytest.warns(trafficfsl.TrafficWarning, match="1 MACsec frames are encrypted"):
        extract(pcap([framings.tagged(0x88E5, b"\x0c" + bytes(5), udp())], link_type=1))


def test_a_frame_that_radiotap_marks_as_damaged_is_skipped(extract):
    frames = [struct.pack("<HHIB", 0, 9, 2, flags) + framings.wifi(udp()) for flags in (0, 0x40)]
    assert extract(pcap(frames, link_type=127))[0]["sizes"] == [100]


@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6), ("8.0.1.1", "0.0.0.0")])
def test_a_file_that_says_ethernet_may_mix_it_with_bare_ip(extract, ends):
    packets = Connection(ends).whole()
    frames = [ether() / packet if at % 3 else packet for at, packet in enumerate(packets)]
    assert without_link(extract(pcap(frames, link_type=1))) == without_link(extract(packets))


def test_a_mac_may_look_like_the_start_of_ip(extract):
    frame = Ether(dst="46:00:00:8e:00:00", src="00:00:00:11:00:00") / udp()
    assert len(frame) == 0x8E
    assert extract(pcap([frame], link_type=1))[0]["client_ip"] == CLIENT
