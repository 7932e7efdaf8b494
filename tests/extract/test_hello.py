import itertools

import pytest
from aioquic.quic import crypto

from tests.support import hellos
from tests.support.captures import Connection, pcap, udp
from tests.support.hellos import JA4, client_hello, crypto_frame, initial, record

FOUND = ("www.example.com", "h2", JA4)
OVER_QUIC = ("www.example.com", "h2", "q" + JA4[1:])


@pytest.fixture
def hello_of(extract):
    def hello_of(packets):
        (flow,) = extract(packets)
        return flow["server_name"], flow["alpn"], flow["ja4"]

    return hello_of


def over_tcp(*segments):
    connection = Connection()
    return connection.open() + [connection.send(0, payload=segment) for segment in segments]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, JA4),
        ({"algorithms": ""}, "t13d1516h2_8daaf6152771_6d807ffa2a79"),
        ({"ciphers": "", "extensions": ""}, "t12i000000_000000000000_000000000000"),
        *(
            ({"alpn": bytes.fromhex(alpn)}, JA4.replace("h2", ends))
            for alpn, ends in {
                "ab": "ab",
                "abcd": "ad",
                "30ab": "3b",
                "3031abcd": "3d",
                "30abcd31": "01",
                "78": "xx",
            }.items()
        ),
    ],
)
def test_the_examples_of_the_ja4_specification(hello_of, options, expected):
    assert hello_of(over_tcp(record(client_hello(**options))))[2] == expected


@pytest.mark.parametrize("with_handshake", [True, False])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_segments_may_come_in_any_order(hello_of, order, with_handshake):
    content = record(client_hello())
    packets = over_tcp(content[:2], content[2:1400], content[1400:])
    assert hello_of(packets[: 3 * with_handshake] + [packets[3 + at] for at in order]) == FOUND


def test_a_hello_may_span_records_or_follow_starttls(hello_of):
    hello = client_hello()
    assert (
        hello_of(over_tcp(record(hello[:3]) + record(hello[3:900]), record(hello[900:]))) == FOUND
    )
    assert hello_of(over_tcp(b"EHLO x\r\n", b"STARTTLS\r\n", record(hello))) == FOUND


def test_a_hello_cut_by_the_snap_length_gives_what_is_whole(extract):
    packets = over_tcp(record(client_hello()))
    name_end = bytes(packets[-1]).index(hellos.NAME) + len(hellos.NAME)
    for snap, name in ((name_end, "www.example.com"), (name_end - 1, None)):
        (flow,) = extract(pcap(packets, snap=snap))
        assert (flow["server_name"], flow["ja4"]) == (name, None)


def test_a_hostile_name_stays_printable(hello_of):
    assert (
        hello_of(over_tcp(record(client_hello(b"a\x1b[2J\n\xff\\"))))[0] == r"a\x1b[2J\x0a\xff\x5c"
    )


@pytest.mark.parametrize(
    ("version", "salt"),
    [
        (1, None),
        (0x6B3343CF, None),
        (0xFF000022, None),
        (0xFF000020, "afbfec289993d24c9e9786f19c6111e04390a899"),
        (0xFF000017, "c3eef712c72ebb5a11a7d2432bb46365bef9f502"),
    ],
)
def test_each_quic_version(hello_of, monkeypatch, version, salt):
    if salt:
        monkeypatch.setattr(crypto, "INITIAL_SALT_VERSION_1", bytes.fromhex(salt))
    assert hello_of([udp(initial(crypto_frame(0, client_hello()), version))]) == OVER_QUIC


@pytest.mark.parametrize("order", [1, -1])
def test_a_quic_hello_may_be_scattered(hello_of, order):
    hello = client_hello()
    frames = [
        b"\1\0\0" + crypto_frame(at, hello[at : at + 100]) for at in range(0, len(hello), 100)
    ]
    packets = [initial(b"".join(frames[number::2][::-1]), number=number) for number in range(2)]
    assert hello_of([udp(packet) for packet in packets[::order]]) == OVER_QUIC
    assert hello_of([udp(b"".join(packets))]) == OVER_QUIC


def test_quic_keys_outlast_a_new_connection_id_but_not_a_retry(hello_of):
    hello, acknowledgement = client_hello(), b"\2\0\0\0\0"
    first = udp(initial(crypto_frame(0, hello[:900])))
    answer = udp(
        initial(acknowledgement, connection_id=b"me", keyed_by=b"original", from_client=False),
        up=False,
    )
    rest = acknowledgement + crypto_frame(900, hello[900:])
    for keyed_by in (b"original", b"server's"):
        second = udp(initial(rest, number=1, connection_id=b"server's", keyed_by=keyed_by))
        assert hello_of([first, answer, second]) == OVER_QUIC
