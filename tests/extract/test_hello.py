import hashlib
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
        (0xFACEB003, None),
        (0xFACEB011, "c3eef712c72ebb5a11a7d2432bb46365bef9f502"),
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
    hello = client_hello()
    acknowledgement = b"\2\0\0\0\0"
    first = udp(initial(crypto_frame(0, hello[:900])))
    answer = udp(
        initial(acknowledgement, connection_id=b"me", keyed_by=b"original", from_client=False),
        up=False,
    )
    rest = acknowledgement + crypto_frame(900, hello[900:])
    for keyed_by in (b"original", b"server's"):
        second = udp(initial(rest, number=1, connection_id=b"server's", keyed_by=keyed_by))
        assert hello_of([first, answer, second]) == OVER_QUIC


@pytest.mark.parametrize(
    "prefix",
    [
        b"PROXY TCP4 192.0.2.1 198.51.100.2 40000 443\r\n",
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c" + b"\x16\3\1\0" * 3,
        b"\5\1\0\1\xc6\x33\x64\2\1\xbb",
        b"CONNECT www.example.com:443 HTTP/1.1\r\nHost: www.example.com:443\r\n\r\n",
    ],
    ids=["PROXY", "PROXY 2", "SOCKS", "CONNECT"],
)
def test_a_hello_may_follow_a_prefix(hello_of, prefix):
    content = prefix + record(client_hello())
    assert hello_of(over_tcp(content)) == FOUND
    assert hello_of(over_tcp(prefix, content[len(prefix) :])) == FOUND
    *opening, first, second = over_tcp(content[:1000], content[1000:])
    assert hello_of([*opening, first, second]) == FOUND
    assert hello_of([*opening, second, first]) == FOUND


def test_without_a_handshake_the_hellos_sender_is_the_client(extract):
    connection = Connection(ports=(8080, 9443))
    packets = [connection.send(1, "A"), connection.send(0, payload=record(client_hello()))]
    assert extract(packets)[0]["client_port"] == 8080


@pytest.mark.parametrize("relay_header", [b"", b"\x40\0\7\0"], ids=["direct", "TURN"])
@pytest.mark.parametrize(("fragment_bytes", "order"), [(10_000, 1), (500, 1), (500, -1)])
def test_dtls(hello_of, relay_header, fragment_bytes, order):
    hello = client_hello(extensions=hellos.EXTENSIONS.replace("002b", "002c"))
    over_tls = hello_of(over_tcp(record(hello)))[2]
    records = hellos.dtls_records(hello, fragment_bytes)[::order]
    expected = ("www.example.com", "h2", "dd2" + over_tls[3:])
    assert hello_of([udp(relay_header + content) for content in records]) == expected
    assert hello_of([udp(relay_header + b"".join(records))]) == expected


def halves(hello, **options):
    first = initial(crypto_frame(0, hello[:900]), **options)
    second = initial(crypto_frame(900, hello[900:]), number=1, **options)
    return first, second


def test_a_quic_packet_number_may_be_truncated(hello_of):
    hello = client_hello()
    first = initial(crypto_frame(0, hello[:900]), number=0x12FF)
    second = initial(crypto_frame(900, hello[900:]), number=0x1300, number_bytes=1)
    assert hello_of([udp(first), udp(second)]) == OVER_QUIC


@pytest.mark.parametrize("padding", [bytes(77), b"\xc5" * 77])
def test_offload_may_merge_padded_quic_datagrams(hello_of, padding):
    first, second = halves(client_hello())
    assert hello_of([udp(first + padding + second + padding)]) == OVER_QUIC


@pytest.mark.parametrize("order", [(0, 2, 1, 3), (0, 2, 3, 1), (1, 3, 2, 0)])
def test_of_two_quic_handshakes_the_first_counts(hello_of, order):
    other = client_hello(b"other.example.org", ciphers="1301")
    packets = [*halves(client_hello()), *halves(other, connection_id=b"another")]
    assert hello_of([udp(packets[at]) for at in order]) == OVER_QUIC


def test_a_second_quic_handshake_stands_in_for_one_that_is_never_whole(hello_of):
    lost = halves(client_hello(b"other.example.org"))[0]
    packets = [lost, *halves(client_hello(), connection_id=b"another")]
    assert hello_of(list(map(udp, packets))) == OVER_QUIC


def test_keys_and_digests_are_right_for_every_length(extract):
    packets = []
    expected = []
    for length in range(21):
        ciphers = ",".join(f"{code:04x}" for code in range(1, 3 * length + 2))
        frames = crypto_frame(0, client_hello(ciphers=ciphers))
        connection_id = bytes(range(length))
        packets.append(
            udp(initial(frames, connection_id=connection_id), ports=(length + 2000, 443))
        )
        expected.append(hashlib.sha256(ciphers.encode()).hexdigest()[:12])
    assert [flow["ja4"].split("_")[1] for flow in extract(packets)] == expected
