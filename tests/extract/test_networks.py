import itertools

import pytest
from scapy.contrib.geneve import GENEVE
from scapy.contrib.gtp import GTP_U_Header
from scapy.layers.l2 import GRE, Dot1AD, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from tests.support.captures import CLIENT, Connection, ether, pcap, udp
from tests.support.framings import outer, over_udp

NETWORKS = {
    "VLAN": lambda p, n: ether() / Dot1Q(vlan=n) / p,
    "inner VLAN": lambda p, n: ether() / Dot1AD(vlan=5) / Dot1Q(vlan=n) / p,
    "VXLAN": lambda p, n: ether() / over_udp(4789) / VXLAN(flags=8, vni=n) / ether() / p,
    "Geneve": lambda p, n: ether() / over_udp(6081) / GENEVE(proto=0x6558, vni=n) / ether() / p,
    "GRE": lambda p, n: ether() / outer() / GRE(key_present=1, key=n) / p,
    "GTP": lambda p, n: ether() / over_udp(2152) / GTP_U_Header(gtp_type=255, teid=n) / p,
}
in_vlan = NETWORKS["VLAN"]


def exchange(protocol, size, sequences=(1000, 9000)):
    if protocol == "TCP":
        return Connection(sequences=sequences).whole(up=size)
    return [udp(bytes(size)), udp(bytes(1000), up=False)]


@pytest.fixture
def sizes_of(extract):
    return lambda frames: [flow["sizes"] for flow in extract(pcap(frames, link_type=1))]


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
@pytest.mark.parametrize("kind", NETWORKS)
def test_one_tuple_in_two_networks_is_two_flows(sizes_of, kind, protocol):
    first = [NETWORKS[kind](packet, 10) for packet in exchange(protocol, 100)]
    second = [NETWORKS[kind](packet, 20) for packet in exchange(protocol, 200)]
    assert sizes_of(list(itertools.chain(*zip(first, second)))) == [[100, 1000], [200, 1000]]


@pytest.mark.parametrize("protocol", ["TCP", "UDP"])
@pytest.mark.parametrize(("up", "down"), [(10, 0), (0, 10), (10, 20)])
def test_each_direction_may_have_its_own_tag(extract, protocol, up, down):
    packets = exchange(protocol, 100)
    frames = [in_vlan(packet, up if packet.src == CLIENT else down) for packet in packets]
    (flow,) = extract(pcap(frames, link_type=1))
    assert (flow["sizes"], flow["vlan"]) == ([100, 1000], 10)


def test_two_connections_may_each_have_an_identifier_for_each_direction(sizes_of):
    first = exchange("TCP", 100)
    second = exchange("TCP", 200, sequences=(2**31, 2**30))
    order = [(first[0], 10), (second[0], 20)]
    order += [(packet, 20) for packet in second[1:]] + [(packet, 10) for packet in first[1:]]
    frames = [NETWORKS["GTP"](packet, n + (packet.src == CLIENT)) for packet, n in order]
    assert sizes_of(frames) == [[100, 1000], [200, 1000]]


def test_a_connection_survives_a_handover(sizes_of):
    packets = exchange("TCP", 100)
    frames = [NETWORKS["GTP"](packet, 1 if at < 4 else 2) for at, packet in enumerate(packets)]
    assert sizes_of(frames) == [[100, 1000]]


def test_the_carriers_vlan_and_the_priority_do_not_count(sizes_of):
    inner = [NETWORKS["VXLAN"](udp(bytes(size)), 7).payload for size in (1, 2)]
    assert sizes_of([in_vlan(inner[0], 10), in_vlan(inner[1], 20)]) == [[1, 2]]
    assert sizes_of([ether() / Dot1Q(vlan=9, prio=n) / udp(bytes(n)) for n in (1, 2)]) == [[1, 2]]


def test_thousands_of_networks_may_share_a_tuple(extract):
    ways = [bytes(in_vlan(packet, 1)) for packet in exchange("UDP", 100)]
    frames = [way[:14] + vlan.to_bytes(2) + way[16:] for way in ways for vlan in range(1, 3001)]
    flows = extract(pcap(frames, link_type=1))
    assert [(flow["vlan"], flow["sizes"]) for flow in flows] == [
        (vlan, [100, 1000]) for vlan in range(1, 3001)
    ]


def test_hosts_without_an_address_are_told_apart_by_their_macs(extract):
    request = udp(ports=(68, 67), ends=("0.0.0.0", "255.255.255.255"))
    macs = ["02:00:00:00:00:0a", "02:00:00:00:00:0b"]
    frames = [Ether(src=mac, dst="ff:ff:ff:ff:ff:ff") / request for mac in macs * 2]
    flows = extract(pcap(frames, link_type=1))
    assert [(flow["client_mac"], flow["packets_up"]) for flow in flows] == [
        (mac, 2) for mac in macs
    ]


@pytest.mark.parametrize("kind", NETWORKS)
def test_only_an_identifier_of_a_whole_network_is_the_tunnel_id(extract, kind):
    (flow,) = extract(pcap([NETWORKS[kind](udp(), 10)], link_type=1))
    assert flow["tunnel_id"] == (10 if kind in ("VXLAN", "Geneve", "GRE") else None)
