import gzip
import random
import shutil
import subprocess

import pytest

import trafficfsl
from tests.support.captures import MILLISECOND, START, Connection, pcap
from trafficfsl.demo import SAMPLE
from trafficfsl.extract.ordering import rotation

SECOND = 1000 * MILLISECOND


@pytest.fixture(scope="module")
def timed():
    """Three connections that last throughout, with pauses of up to 20 s."""
    chance = random.Random(0)
    connections = [Connection(ports=(40000 + number, 443)) for number in range(3)]
    packets = [packet for connection in connections for packet in connection.open()]
    packets += [connections[n % 3].send(n % 2, payload=n + 1) for n in range(150)]
    time = START
    return [(time := time + chance.randrange(20 * SECOND), bytes(packet)) for packet in packets]


def put(path, timed):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = pcap([packet for _, packet in timed], [time for time, _ in timed])
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def cut(folder, timed, names):
    size = -(-len(timed) // len(names))
    for number, name in enumerate(names):
        put(folder / name, timed[number * size : (number + 1) * size])
    return folder


def flows_in(table):
    return table.drop("capture", "label").sort("start_time")


@pytest.mark.parametrize("head_bytes", [200, rotation.HEAD_BYTES])
@pytest.mark.parametrize(
    "names",
    [
        ["a_00000_20231114221320.pcap", "a_00001_20231114221820.pcap"],
        ["2023-11-14_22:13.pcap.gz", "2023-11-14_22:18.pcap.gz", "2023-11-14_22:23.pcap"],
        ["ring.pcap9", "ring.pcap10", "ring.pcap", "ring.pcap1"],
        ["log.pcap.2.gz", "log.pcap.1", "log.pcap"],
        ["tap/Nov30/23.pcap", "tap/Dec01/00.pcap"],
    ],
)
def test_a_rotation_gives_the_flows_of_one_file(tmp_path, monkeypatch, timed, names, head_bytes):
    monkeypatch.setattr(rotation, "HEAD_BYTES", head_bytes)
    whole = trafficfsl.extract_flows(put(tmp_path / "whole.pcap", timed))
    folder = cut(tmp_path / "cut", timed, names)
    found = trafficfsl.extract_flows(folder)
    assert flows_in(found).equals(flows_in(whole))
    assert {*found["capture"]} == {names[0]}
    assert len(trafficfsl.extract_flows(folder, join=False)) == 3 * len(names)


def test_two_interfaces_rotate_in_one_folder(tmp_path, timed):
    for interface in ("eth0", "eth1"):
        cut(tmp_path, timed, [f"{interface}-{number}.pcap" for number in range(3)])
    counts = trafficfsl.extract_flows(tmp_path)["capture"].value_counts().rows()
    assert dict(counts) == {"eth0-0.pcap": 3, "eth1-0.pcap": 3}


def test_recordings_with_a_longer_pause_between_them_than_in_them_stay_apart(tmp_path, timed):
    put(tmp_path / "1.pcap", timed[:80])
    put(tmp_path / "2.pcap", [(time + 30 * SECOND, packet) for time, packet in timed[80:]])
    assert len(trafficfsl.extract_flows(tmp_path)) == 6
    assert trafficfsl.extract_flows(SAMPLE)["capture"].n_unique() == 40


def test_classes_stay_apart(tmp_path, timed):
    assert len(trafficfsl.extract_flows(cut(tmp_path, timed, ["1/a.pcap", "2/a.pcap"]))) == 6


def test_a_rotation_is_cut_at_its_limit(tmp_path, monkeypatch, timed):
    cut(tmp_path, timed, [f"{number}.pcap" for number in range(4)])
    monkeypatch.setattr(rotation, "MOST_ROTATION_BYTES", (tmp_path / "0.pcap").stat().st_size + 1)
    assert trafficfsl.extract_flows(tmp_path)["capture"].min() == "0.pcap"
    assert trafficfsl.extract_flows(tmp_path)["capture"].n_unique() > 1


def test_a_folder_of_parts_follows_a_rotation_as_it_grows_and_is_compressed(tmp_path, timed):
    folder = tmp_path / "in"
    steps = [
        {"0.pcap": timed[:30]},
        {"0.pcap": timed[:60], "1.pcap": timed[60:70]},
        {"0.pcap.gz": timed[:60], "1.pcap": timed[60:110]},
        {"0.pcap": None, "2.pcap": timed[110:140], "3.pcap": timed[140:]},
    ]
    for step, seen in zip(steps, (30, 70, 110, len(timed))):
        for name, content in step.items():
            put(folder / name, content) if content else (folder / name).unlink()
        trafficfsl.extract_table(folder, f"{tmp_path}/parts/")
        found = trafficfsl.read_flows(tmp_path / "parts")
        whole = trafficfsl.extract_flows(put(tmp_path / "whole.pcap", timed[:seen]))
        assert flows_in(found).equals(flows_in(whole))
        assert {*found["capture"]} == {"0.pcap"}
    put(folder / "4.pcap", [(time + 9000 * SECOND, packet) for time, packet in timed])
    assert trafficfsl.extract_table(folder, f"{tmp_path}/parts/")["files"]["done"] == 1


@pytest.mark.parametrize("folder", ["iot-devices", "phone-apps"])
def test_real_recordings_stay_apart(shared, folder):
    recordings = shared / "captures" / folder
    names = trafficfsl.extract_flows(recordings)["capture"]
    assert {*names} == {*trafficfsl.extract_flows(recordings, join=False)["capture"]}


@pytest.mark.skipif(not shutil.which("editcap"), reason="needs Wireshark's editcap")
def test_a_real_week_cut_into_hours_gives_its_flows(shared, tmp_path):
    week = shared / "captures/sites/week.pcap.gz"
    subprocess.run(["editcap", "-F", "pcap", "-i", "3600", week, tmp_path / "w.pcap"], check=True)
    whole = trafficfsl.extract_flows(week)
    assert trafficfsl.extract_flows(tmp_path).drop("capture").equals(whole.drop("capture"))
    for path in tmp_path.iterdir():  # as tcpdump names them
        path.rename(tmp_path / path.name.rpartition("_")[2])
    found = trafficfsl.extract_flows(tmp_path)
    assert found["capture"].n_unique() == 2  # the recorder was off once
    series = ["start_time", "community_id", "sizes", "gaps"]
    assert found.select(series).sort(series[:2]).equals(whole.select(series).sort(series[:2]))
