import json

import pytest
from scapy.layers import inet
from scapy.layers.dot11 import Dot11
from scapy.layers.l2 import CookedLinuxV2, Dot1Q, Ether
from scapy.layers.vxlan import VXLAN

from tests.support import framings
from tests.support.captures import (
    CLIENT,
    CLIENT6,
    MILLISECOND,
    SERVER,
    SERVER6,
    START,
    Connection,
    ether,
    interface,
    ip,
    numbered,
    packet_block,
    pcap,
    section,
    spaced,
    udp,
    without_link,
)
from tests.support.commands import run

MICROSECOND = 1000
PSEUDO_SUM = 2 * (0x2001 + 0xDB8) + 4 + 17  # of CLIENT6, SERVER6 and UDP


def traffic(ends):
    datagrams = [udp(bytes([size]) * size, size % 2, (40001, 443), ends) for size in range(40, 46)]
    packets = Connection(ends).whole() + datagrams
    return numbered(packets) if ends[0] == CLIENT else packets


def routed(packet):
    onward = packet.copy()
    setattr(onward, "ttl" if packet.version == 4 else "hlim", 63)
    return Ether(src="02:00:00:00:00:03", dst="02:00:00:00:00:04") / Dot1Q(vlan=20) / onward


def on_wifi(packet, is_retry):
    header = Dot11(type=2, FCfield=1 + 8 * is_retry, SC=len(packet) << 4)
    return bytes(header) + framings.snap(packet)


# The link type, each sighting of a packet, and the time between them.
SHAPES = {
    "mirror port": (1, lambda p: [ether() / p] * 2, 5 * MICROSECOND),
    "one copy tagged": (1, lambda p: [ether() / p, ether() / Dot1Q(vlan=7) / p], MILLISECOND),
    "router": (1, lambda p: [ether() / Dot1Q(vlan=10) / p, routed(p)], 25 * MILLISECOND),
    "any": (276, lambda p: [CookedLinuxV2(ifindex=n) / p for n in (2, 3, 4)], 2 * MILLISECOND),
    "Wi-Fi": (105, lambda p: [on_wifi(p, n > 0) for n in range(4)], 2 * MILLISECOND),
    "tunnel's end": (1, lambda p: [ether() / p, ether() / framings.TUNNELS["VXLAN"](p)], 9000),
}


def sightings_of(packets, shape):
    link_type, sight, delay = SHAPES[shape]
    timed = [
        (time + number * delay, bytes(frame))
        for time, packet in zip(spaced(len(packets)), packets)
        for number, frame in enumerate(sight(packet))
    ]
    times, frames = zip(*sorted(timed, key=lambda pair: pair[0]))
    return frames, times, link_type


@pytest.mark.parametrize("snap", [None, 160])
@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)], ids=["v4", "v6"])
@pytest.mark.parametrize("shape", SHAPES)
def test_copies_change_nothing(extract, shape, ends, snap):
    packets = traffic(ends)
    content = pcap(*sightings_of(packets, shape), snap=snap)
    assert without_link(extract(content)) == without_link(extract(packets))


def test_copies_are_counted_or_kept(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(*sightings_of(traffic((CLIENT, SERVER)), "any")))
    command = ["extract", tmp_path / "a.pcap", tmp_path / "flows.parquet", "--json"]
    dropped = json.loads(run(*command).stdout)["frames"]
    kept = json.loads(run(*command, "--duplicates", "keep").stdout)["frames"]
    assert dropped == {"read": 42, "used": 14, "skipped": {"duplicate": 28}}
    assert kept == {"read": 42, "used": 42, "skipped": {}}


def test_two_interfaces_of_a_pcapng_are_two_vantages(extract):
    blocks = [packet_block(udp(), START + number * 9 * MILLISECOND, number) for number in (0, 1)]
    assert extract(section() + interface() * 2 + b"".join(blocks))[0]["sizes"] == [100]


def test_a_mirrors_copy_may_be_late_where_ids_count_up(extract):
    first, second, third = numbered([udp(), udp(), udp()])
    assert extract([first, second, first, third, second, third])[0]["packets_up"] == 3


def test_copied_fragments_are_one_datagram(extract):
    pieces = inet.fragment(ip(id=7) / inet.ICMP() / (b"x" * 3000), 1200)
    frames = [piece for piece in pieces for _ in range(2)]
    assert extract(frames, spaced(6, step=MICROSECOND))[0]["sizes"] == [3000]


@pytest.mark.parametrize(
    ("packets", "step"),
    [
        (numbered([udp() for _ in range(4)]), MICROSECOND),
        ([udp(ends=(CLIENT6, SERVER6))] * 4, 20 * MILLISECOND),
        ([udp(b"x" * 99 + bytes([n]), ends=(CLIENT6, SERVER6)) for n in range(4)], MICROSECOND),
        (numbered([udp()]) * 4, 200 * MILLISECOND),
    ],
    ids=["new IDs", "a steady stream", "only the last byte differs", "a sender that tries again"],
)
def test_real_repeats_stay(extract, packets, step):
    assert extract(packets, spaced(4, step=step))[0]["packets_up"] == 4


@pytest.mark.parametrize("sightings", [1, 2])
def test_a_burst_of_equal_acknowledgements_stays(extract, sightings):
    connection = Connection((CLIENT6, SERVER6))
    packets = [*connection.open(), connection.send(1, payload=9), *[connection.send(0, "A")] * 4]
    frames = [packet for packet in packets for _ in range(sightings)]
    assert extract(frames, spaced(len(frames), step=MICROSECOND))[0]["packets_up"] == 6


@pytest.mark.parametrize("sightings", [1, 2])
def test_announcements_that_are_sent_twice_stay(extract, sightings):
    announcements = [udp(bytes(size), ends=(CLIENT6, "ff02::c")) for size in (1, 2, 3)] * 2
    frames = [packet for packet in announcements for _ in range(sightings)]
    assert extract(frames, spaced(len(frames), step=MICROSECOND))[0]["sizes"] == [1, 2, 3] * 2


def test_a_real_repeat_stays_when_both_are_seen_on_both_sides_of_a_router(extract):
    packets = [udp(ends=(CLIENT6, SERVER6))] * 3
    assert extract(pcap(*sightings_of(packets, "router")))[0]["packets_up"] == 3


def test_a_wifi_retry_stays_if_its_first_try_was_missed(extract):
    frames = [on_wifi(udp(b"a"), False), on_wifi(udp(b"bb"), True), on_wifi(udp(b"bb"), True)]
    assert extract(pcap(frames, link_type=105))[0]["sizes"] == [1, 2]


@pytest.mark.parametrize("step", [4, 100])
@pytest.mark.parametrize("sightings", [3, 6, 12])
@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)], ids=["v4", "v6"])
def test_a_copy_for_each_layer_of_a_stack(extract, ends, sightings, step):
    packets = traffic(ends)
    times = [time + n * step * MICROSECOND for time in spaced(14) for n in range(sightings)]
    frames = [frame for frame in map(bytes, packets) for _ in range(sightings)]
    assert extract(frames, times) == extract(packets)


def test_the_copies_of_a_captures_first_packets_may_interleave(extract):
    packets = [udp(bytes(size), ends=(CLIENT6, SERVER6)) for size in (1, 2, 3)]
    assert extract(packets * 6, spaced(18, step=MICROSECOND))[0]["sizes"] == [1, 2, 3]


@pytest.mark.parametrize("sightings", [1, 2, 6])
@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)], ids=["v4", "v6"])
def test_two_thousand_equal_datagrams_a_second_are_real(extract, ends, sightings):
    times = [t + n * MICROSECOND for t in spaced(2000, step=500_000) for n in range(sightings)]
    assert extract([bytes(udp(ends=ends))] * len(times), times)[0]["packets_up"] == 2000


@pytest.mark.parametrize("step", [10 * MICROSECOND, 500 * MICROSECOND])
def test_a_stream_with_one_id_loses_a_few_packets_at_most(extract, step):
    others = numbered([udp(ports=(5000, 5001)) for _ in range(9)])
    frames = [*others, *[bytes(udp())] * 2000]
    assert extract(frames, spaced(len(frames), step=step))[1]["packets_up"] == 1998


def test_a_slow_mirror_is_known_by_its_first_datagram(extract):
    packets = [udp(bytes(size), ends=(CLIENT6, SERVER6)) for size in range(1, 6) for _ in range(2)]
    times = [time + delay * MICROSECOND for time in spaced(5) for delay in (0, 700)]
    assert extract(packets, times)[0]["sizes"] == [1, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("checksum", "sizes"), [(0, 1), (PSEUDO_SUM, 1), (PSEUDO_SUM + 108, 1), (7, 2)]
)
def test_a_udp_checksum_may_be_left_to_the_card(extract, checksum, sizes):
    early = udp(ends=(CLIENT6, SERVER6))
    early[inet.UDP].chksum = checksum
    frames = [early, udp(ends=(CLIENT6, SERVER6))]
    assert extract(frames, spaced(2, step=MICROSECOND))[0]["packets_up"] == sizes


@pytest.mark.parametrize("ends", [(CLIENT, SERVER), (CLIENT6, SERVER6)], ids=["v4", "v6"])
def test_two_mirror_sessions_are_one_network_whichever_is_first(extract, ends):
    packets = traffic(ends)[::-1]
    frames = [
        framings.over_udp(4789) / VXLAN(flags=8, vni=1 + (at // 2 + copy) % 2) / ether() / packet
        for at, packet in enumerate(packets)
        for copy in range(2)
    ]
    times = [time + delay * MICROSECOND for time in spaced(len(packets)) for delay in (0, 600)]
    assert without_link(extract(frames, times)) == without_link(extract(packets))


def test_tenants_that_send_the_same_bytes_from_other_macs_stay_apart(extract):
    frames = [
        framings.over_udp(4789)
        / VXLAN(flags=8, vni=n)
        / Ether(src=f"2:0:0:0:0:{n}", dst=ether().dst)
        / p
        for p in traffic((CLIENT, SERVER))
        for n in (1, 2)
    ]
    flows = extract(frames, spaced(len(frames), step=MICROSECOND))
    found = sorted((flow["tunnel_id"], flow["packets_up"] + flow["packets_down"]) for flow in flows)
    assert found == [(1, 6), (1, 8), (2, 6), (2, 8)]
