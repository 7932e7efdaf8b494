import collections
import ipaddress

import dpkt
import numpy as np
import pyarrow as pa
import pytest

import trafficfsl
from tests.support.captures import START, Connection, ether, many_flows, pcap, pcapng, udp
from tests.support.hellos import client_hello, crypto_frame, initial, record
from trafficfsl.extract import plan as planning


def traffic(seed):
    """Return interleaved Ethernet frames, with some lost, some repeated and some swapped."""
    random = np.random.default_rng(seed)
    hello = client_hello()
    timed = []
    for number in range(40):
        size = 4 if number % 3 else 16
        ends = tuple(str(ipaddress.ip_address(random.bytes(size))) for _ in range(2))
        ports = tuple(random.integers(7000, 8400, 2).tolist())
        if number % 2:
            connection = Connection(ends, ports, random.integers(2**32, size=2).tolist())
            packets = [*connection.open(), connection.send(0, payload=record(hello)[:999])]
            packets += [connection.send(0, payload=record(hello)[999:])]
            packets += [
                connection.send(n % 2, payload=n) for n in random.integers(1400, size=6).tolist()
            ]
        else:
            halves = (crypto_frame(at, hello[at : at + 999]) for at in (0, 999))
            packets = [udp(initial(half), True, ports, ends) for half in halves]
            packets += [
                udp(bytes(n), n % 2, ports, ends) for n in random.integers(1400, size=6).tolist()
            ]
        for place, packet in enumerate(packets):
            copies = random.choice([0, 1, 2], p=[0.05, 0.85, 0.1])
            timed += [(number / 3 + place + random.normal(), bytes(ether() / packet))] * copies
    return [frame for _, frame in sorted(timed)]


@pytest.mark.parametrize("seed", range(3))
def test_counts_agree_with_dpkt(extract, seed):
    frames = traffic(seed)
    expected = collections.Counter()
    found = collections.Counter()
    for frame in frames:
        ip = dpkt.ethernet.Ethernet(frame).data
        source, destination = (str(ipaddress.ip_address(address)) for address in (ip.src, ip.dst))
        key = (source, ip.data.sport, destination, ip.data.dport, ip.p)
        expected.update({(*key, "packets"): 1, (*key, "payload_bytes"): len(ip.data.data)})
    for flow in extract(pcap(frames, link_type=1)):
        client, server = ((flow[f"{end}_ip"], flow[f"{end}_port"]) for end in ("client", "server"))
        for way, key in (("up", (*client, *server)), ("down", (*server, *client))):
            for what in ("packets", "payload_bytes"):
                found[*key, flow["protocol"], what] += flow[f"{what}_{way}"]
    assert found == expected


@pytest.mark.parametrize("chunk_bytes", [1, 23, 1500, 70_000])
def test_the_table_is_the_same_whatever_the_chunk_size(tmp_path, chunk_bytes):
    frames = traffic(7)[:: 1 if chunk_bytes > 1 else 12]
    (tmp_path / "a.pcap").write_bytes(
        pcap(frames, [START + n * 10**9 for n in range(len(frames))], 1)
    )
    (tmp_path / "b.pcapng").write_bytes(pcapng(frames, 1))
    plan = planning.plan_extraction([tmp_path], idle_timeout=40)
    (task,) = plan.tasks(plan.captures())
    whole = pa.Table.from_batches(task.batches())
    task.chunk_bytes = chunk_bytes
    assert pa.Table.from_batches(task.batches()).equals(whole) and whole.num_rows > 20


def test_the_table_is_the_same_whatever_the_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "TASK_BYTES", 10**6)
    for number in range(5):
        (tmp_path / f"{number}.pcap").write_bytes(many_flows(3000 * number**2, first=number))
    tables = [
        trafficfsl.extract_flows(tmp_path, jobs=jobs, idle_timeout=0.01) for jobs in (1, 2, 5)
    ]
    assert len(tables[0]) == 90_000 and tables[0].equals(tables[1]) and tables[0].equals(tables[2])
