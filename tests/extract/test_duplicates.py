import json

import pytest
from scapy.layers import inet
from scapy.layers.dot11 import Dot11
from scapy.layers.l2 import CookedLinuxV2, Dot1Q, Ether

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
