"""A ClientHello that IP has cut into fragments gives the names that it gives whole."""

import itertools

import pytest
from scapy.layers import inet, inet6

from tests.support import framings
from tests.support.captures import CLIENT6, SERVER6, Connection, udp
from tests.support.hellos import client_hello, crypto_frame, dtls_records, initial, record

HELLO = client_hello()
ORDERS = {
    "in order": lambda pieces: pieces,
    "last first": lambda pieces: pieces[::-1],
    "first last": lambda pieces: pieces[1:] + pieces[:1],
    "twice": lambda pieces: [piece for piece in pieces for _ in range(2)],
}


def over_tcp(**options):
    connection = Connection(**options)
    halves = (record(HELLO)[:900], record(HELLO)[900:])
    return [connection.send(0, payload=half) for half in halves]


CARRIERS = {
    "TCP": over_tcp,
    "TCP over IPv6": lambda: over_tcp(ends=(CLIENT6, SERVER6)),
    "QUIC": lambda: [udp(initial(crypto_frame(0, HELLO)))],
    "QUIC over IPv6": lambda: [udp(initial(crypto_frame(0, HELLO)), ends=(CLIENT6, SERVER6))],
    "DTLS": lambda: [udp(content) for content in dtls_records(HELLO, 10_000)],
    **{
        name: lambda name=name: [framings.TUNNELS[name](packet) for packet in over_tcp()]
        for name in ("VXLAN", "GRE", "GTP", "IP in IPv6")
    },
    "QUIC in Geneve": lambda: [framings.TUNNELS["Geneve"](udp(initial(crypto_frame(0, HELLO))))],
}


def fragments(packet, number):
    if packet.version == 4:
        packet.id = number
        return inet.fragment(packet, 200)
    header = inet6.IPv6(src=packet.src, dst=packet.dst) / inet6.IPv6ExtHdrFragment(id=number)
    return inet6.fragment6(header / packet.payload, 248)


def names(flows):
    return [(flow["server_name"], flow["ja4"], flow["sizes"]) for flow in flows]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("carrier", CARRIERS)
def test_fragments_in_any_order(extract, carrier, order):
    packets = CARRIERS[carrier]()
    expected = names(extract(packets))
    assert expected[0][1]
    cut = [ORDERS[order](fragments(packet, number)) for number, packet in enumerate(packets, 1)]
    pieces = [*itertools.chain(*cut)]
    assert names(extract(pieces, [10**18 + n * 1000 for n in range(len(pieces))])) == expected


def test_many_datagrams_may_interleave(extract):
    packet = udp(initial(crypto_frame(0, HELLO)))
    pieces = [
        bytes(piece)[:12] + (0x0A000000 + host).to_bytes(4) + bytes(piece)[16:]
        for piece in inet.fragment(packet, 1000)
        for host in range(300)
    ]
    assert [flow["server_name"] for flow in extract(pieces)] == ["www.example.com"] * 300


def test_a_lost_fragment_leaves_the_name_if_the_first_has_it_and_no_ja4(extract):
    whole = Connection().send(0, payload=record(HELLO))
    first, _, last = inet.fragment(whole, (len(whole) - 20) // 16 * 8 - 8)
    cut = Connection().send(0, payload=record(HELLO)[: len(first) - 40])
    cut.len = len(whole)  # as a snap length leaves it
    assert names(extract([first, last])) == names(extract([cut]))
    assert extract([first, last])[0]["ja4"] is None
