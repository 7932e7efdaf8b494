import pytest

import trafficfsl
from tests.support.captures import (
    CLIENT,
    MILLISECOND,
    SERVER,
    START,
    Connection,
    many_flows,
    pcap,
    spaced,
    udp,
)
from trafficfsl.extract.flows import state
from trafficfsl.features.catalogue import FEATURE_NAMES

SECOND = 1000 * MILLISECOND


def packet_counts(flows):
    return [flow["packets_up"] + flow["packets_down"] for flow in flows]


def test_a_connection_is_one_flow(extract):
    (flow,) = extract(Connection().whole())
    assert (flow["client_ip"], flow["client_port"], flow["server_ip"]) == (CLIENT, 40000, SERVER)
    assert (flow["packets_up"], flow["packets_down"], flow["end_reason"]) == (5, 3, "fin")
    assert (flow["sizes"], flow["directions"]) == ([100, 1000], [1, -1])
    assert (flow["tcp_flags"], flow["tcp_windows"]) == ([0x18] * 2, [500] * 2)
    assert flow["gaps"] == pytest.approx([0, 0.01])


def test_the_series_stops_at_its_length(extract):
    (flow,) = extract([udp(bytes(size)) for size in range(1, 40)], packets=17)
    assert flow["sizes"] == list(range(1, 18)) and flow["packets_up"] == 39


@pytest.mark.parametrize(
    ("ports", "order", "client"),
    [
        ((80, 40000), [0, 1, 4], CLIENT),  # the SYN's sender, whatever the ports
        ((80, 40000), [1, 0, 4], CLIENT),
        ((80, 40000), [1, 4], CLIENT),  # the SYN-ACK's receiver
        ((80, 40000), [4, 1, 0], CLIENT),
        ((40000, 443), [4, 3], CLIENT),  # not on a service port
        ((40000, 8443), [4, 3], CLIENT),
        ((40000, 50000), [4, 3], SERVER),  # the first sender
    ],
)
def test_who_the_client_is(extract, ports, order, client):
    packets = Connection(ports=ports).whole()
    assert [flow["client_ip"] for flow in extract([packets[at] for at in order])] == [client]


def test_repeated_syns_and_late_closing_packets_stay(extract):
    packets = Connection().whole()
    packets = [packets[0], *packets, packets[6], packets[7]]
    assert packet_counts(extract(packets, spaced(len(packets), step=9 * SECOND))) == [11]


@pytest.mark.parametrize("second", [slice(None), slice(1, None)], ids=["SYN", "SYN-ACK"])
@pytest.mark.parametrize(
    "first", [slice(None), slice(5), slice(3, 5)], ids=["closed", "open", "midway"]
)
def test_another_initial_sequence_number_starts_a_new_flow(extract, first, second):
    earlier = Connection().whole()[first]
    later = Connection(sequences=(10**9, 7)).whole()[second]
    assert packet_counts(extract(earlier + later)) == [len(earlier), len(later)]


def test_data_in_a_syn_belongs_to_the_connection(extract):
    connection = Connection()
    (flow,) = extract(
        [connection.send(0, "S", 50), connection.send(1, "SA"), connection.send(0, payload=9)]
    )
    assert flow["sizes"] == [50, 9]


@pytest.mark.parametrize("sequence", [1000, 2**31 - 150, 2**32 - 150])
def test_retransmissions_are_counted_but_not_in_the_series(extract, sequence):
    connection = Connection(sequences=(sequence, 5))
    opening = connection.open()
    (a, b, c, d) = (connection.send(0, payload=n) for n in (100, 101, 102, 103))
    (flow,) = extract([*opening, a, a, d, b, d, b, c, a, c])
    assert (flow["sizes"], flow["payload_bytes_up"]) == ([100, 103, 101, 102], 912)


def test_the_idle_timeout_splits_and_the_client_stays(extract):
    connection = Connection()
    packets = connection.open() + [connection.send(1, payload=9) for _ in range(2)]
    flows = extract(packets, [*spaced(3), START + 200 * SECOND, START + 400 * SECOND])
    assert [(f["client_ip"], f["end_reason"]) for f in flows] == [(CLIENT, "idle_timeout")] * 2 + [
        (CLIENT, "capture_end")
    ]


def test_the_active_timeout_splits_and_the_client_stays(extract):
    packets = [udp(), *[udp(up=False)] * 9]
    flows = extract(packets, spaced(10, step=10 * SECOND), active_timeout=35)
    assert packet_counts(flows) == [4, 4, 2] and {flow["client_ip"] for flow in flows} == {CLIENT}
    assert flows[0]["end_reason"] == "active_timeout"


@pytest.mark.parametrize(
    ("milliseconds", "gaps", "duration"),
    [
        ([0, 20, 10, 30], [0, 0.01, 0.01, 0.01], 0.03),  # reordered
        ([10, 0, 20], [0, 0.01, 0.01], 0.02),
        ([0, 10, -3_600_000, -3_599_980], [0, 0.01, 0, 0.02], 0.03),  # the clock steps back
        ([0, 10, -3_600_000, 30], [0, 0.01, 0, 0.02], 0.03),  # one wrong time
    ],
)
@pytest.mark.filterwarnings("ignore:.*steps back")
def test_no_time_is_negative_or_invented(extract, milliseconds, gaps, duration):
    (flow,) = extract(
        [udp()] * len(milliseconds), [START + ms * MILLISECOND for ms in milliseconds]
    )
    assert flow["gaps"] == pytest.approx(gaps) and flow["duration"] == pytest.approx(duration)


def test_one_wild_timestamp_ends_no_other_flow(extract):
    packets = [bytes(udp())] * 3000
    times = spaced(3000)
    packets[1023] = udp(ports=(1, 2))
    times[1023] = START + 10**6 * SECOND
    assert packet_counts(extract(packets, times)) == [2999, 1]


def test_past_the_limit_the_oldest_flows_are_marked_and_none_is_dropped(extract, monkeypatch):
    monkeypatch.setattr(state, "MAX_OPEN_FLOWS", 100)
    with pytest.warns(trafficfsl.TrafficWarning, match="evicted"):
        flows = extract(many_flows(9000))
    assert [flow["end_reason"] for flow in flows] == ["evicted"] * 8900 + ["capture_end"] * 100
    assert len({flow["client_ip"] for flow in flows}) == 9000


def test_files_are_independent_unless_joined_and_labels_never_join(tmp_path):
    packets = Connection().whole()
    times = spaced(8)
    for name, part in (
        ("x/b.pcap", slice(4)),
        ("x/a.pcap", slice(4, 7)),
        ("y/c.pcap", slice(7, 8)),
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(pcap(packets[part], times[part]))
    assert packet_counts(trafficfsl.extract_flows(tmp_path).to_dicts()) == [3, 4, 1]
    joined = trafficfsl.extract_flows(tmp_path, join=True)
    assert packet_counts(joined.to_dicts()) == [7, 1]
    assert joined["capture"].to_list() == ["x/b.pcap", "y/c.pcap"]


@pytest.mark.parametrize("group", ["239.255.255.250", "255.255.255.255", "192.0.2.255", "ff02::c"])
def test_a_group_address_is_never_the_client(extract, group):
    sender = "2001:db8::1" if ":" in group else CLIENT
    assert extract([udp(ports=(1900, 50000), ends=(sender, group))])[0]["client_ip"] == sender


def keep_alive(connection, side=0):
    connection.next[side] -= 1
    return connection.send(side, "A", b"\0")


def test_keep_alives_are_neither_data_nor_retransmissions(extract):
    connection = Connection()
    packets = [*connection.open(), connection.send(0, payload=100)]
    for side in (0, 0, 1):
        packets += [keep_alive(connection, side), connection.send(1 - side, "A")]
    (flow,) = extract([*packets, connection.send(0, payload=1)])
    retransmitted = FEATURE_NAMES["protocol_view"].index("retransmitted_share")
    assert flow["sizes"] == [100, 1]
    assert flow["protocol_view"][retransmitted] == 0


@pytest.mark.parametrize("answer_first", [False, True])
def test_a_capture_may_start_with_a_keep_alive(extract, answer_first):
    connection = Connection()
    packets = [connection.send(1, "A")] * answer_first + [keep_alive(connection) for _ in range(2)]
    assert extract([*packets, connection.send(0, payload=7)])[0]["sizes"] == [7]


def test_a_capture_may_start_with_one_real_byte(extract):
    assert extract([Connection().send(0, payload=1)])[0]["sizes"] == [1]


@pytest.mark.parametrize("flood", ["SYN", "answered SYN", "UDP"])
def test_a_flood_evicts_its_own_flows(extract, monkeypatch, flood):
    monkeypatch.setattr(state, "MAX_OPEN_FLOWS", 100)
    syn, answer, _ = map(bytes, Connection().open())
    first = bytes(udp()) if flood == "UDP" else syn
    spoofed = []
    for number in range(2000):
        address = (0x0A000000 + number).to_bytes(4)
        spoofed.append(first[:12] + address + first[16:])
        if flood == "answered SYN":
            spoofed.append(answer[:16] + address + answer[20:])
    real = Connection().whole()
    packets = [*real[:3], *spoofed, *real[3:]]
    with pytest.warns(trafficfsl.TrafficWarning, match="evicted"):
        flows = extract(packets, spaced(len(packets), step=1000))
    assert packet_counts(flow for flow in flows if flow["client_ip"] == CLIENT) == [8]
