import functools
import json
import random
import tracemalloc

import polars as pl
import pyarrow as pa
import pytest

import trafficfsl
from tests.support.captures import (
    CLIENT,
    MILLISECOND,
    START,
    Connection,
    many_flows,
    pcap,
    spaced,
    udp,
)
from tests.support.commands import run
from trafficfsl.extract.ordering import merging, sorting, steps_back, window
from trafficfsl.extract.plan import plan_extraction
from trafficfsl.extract.reading.chunks import CHUNK_BYTES
from trafficfsl.extract.reading.pcap import PCAP_HEADER_BYTES
from trafficfsl.extract.task import CaptureReader

SECOND = 1000 * MILLISECOND
pytestmark = pytest.mark.filterwarnings("error")


@functools.cache
def traffic(step=300_000, protocols=("TCP", "UDP")):
    """Return (time, is upward, packet) of ten interleaved conversations, in time order."""
    chance = random.Random(0)
    timed = []
    for number in range(10):
        ports = (40000 + number, 443)
        sizes = chance.sample(range(1, 300), 12)
        if protocols[number % len(protocols)] == "TCP":
            connection = Connection(ports=ports)
            packets = connection.open() + [connection.send(n % 2, payload=n) for n in sizes]
        else:
            packets = [udp(bytes(n), at % 2 == 0, ports) for at, n in enumerate(sizes)]
        times = spaced(len(packets), START + number * (step // 11), step)
        timed += [(time, p.src == CLIENT, bytes(p)) for time, p in zip(times, packets)]
    return sorted(timed)


def content_of(timed):
    return pcap([packet for _, _, packet in timed], [time for time, _, _ in timed])


def table_of(folder, *files, chunk_bytes=1 << 20, join=False):
    folder = folder / str(len(list(folder.iterdir())))
    folder.mkdir()
    for number, content in enumerate(files):
        (folder / f"{number}.pcap").write_bytes(content)
    plan = plan_extraction([folder], join=join)
    (task,) = plan.tasks(plan.captures())
    task.chunk_bytes = chunk_bytes

    def attempt(to_sort):
        task.to_sort = to_sort
        return pa.Table.from_batches(task.batches()).drop_columns("capture")

    table = sorting.with_sorting(attempt)
    assert task.report.warnings == []
    assert task.report.frames["used"] == sum(
        table[name].to_numpy().sum() for name in ("packets_up", "packets_down")
    )
    return table


def legs(timed):
    return [[item for item in timed if item[1] == is_upward] for is_upward in (True, False)]


@pytest.mark.parametrize("chunk_bytes", [200, 3000, 1 << 20])
@pytest.mark.parametrize("batch", [MILLISECOND, 500 * MILLISECOND])
def test_a_card_may_write_each_direction_in_batches(tmp_path, batch, chunk_bytes):
    timed = traffic(step=batch // 3)
    stored = sorted(timed, key=lambda item: (item[0] // batch, item[1]))
    assert stored != timed
    found = table_of(tmp_path, content_of(stored), chunk_bytes=chunk_bytes)
    assert found == table_of(tmp_path, content_of(timed))


@pytest.mark.parametrize("chunk_bytes", [300, 1 << 20])
@pytest.mark.parametrize("split", ["legs", "queues", "rotating legs"])
def test_joined_pieces_may_overlap(tmp_path, monkeypatch, split, chunk_bytes):
    monkeypatch.setattr(merging, "MERGED_BYTES", 1000)
    timed = traffic(step=2 * SECOND)
    parts = {
        "legs": legs(timed),
        "queues": [timed[start::7] for start in range(7)] + [[]],
        "rotating legs": legs(timed[70:]) + legs(timed[:70]),
    }[split]
    found = table_of(tmp_path, *map(content_of, parts), chunk_bytes=chunk_bytes, join=True)
    assert found == table_of(tmp_path, content_of(timed))


def test_what_two_joined_pieces_both_hold_counts_once(tmp_path):
    timed = traffic(step=2 * SECOND)
    found = table_of(tmp_path, content_of(timed[:90]), content_of(timed[60:]), join=True)
    assert found == table_of(tmp_path, content_of(timed))


@pytest.mark.parametrize(
    ("protocols", "rearrange"),
    [
        (("TCP", "UDP"), lambda timed: legs(timed)[0] + legs(timed)[1]),
        (("UDP",), lambda timed: legs(timed)[1] + legs(timed)[0]),
        (("TCP", "UDP"), lambda timed: timed[70:] + timed[:70]),
        (("TCP", "UDP"), lambda timed: timed[::-1]),
        (("TCP", "UDP"), lambda timed: random.Random(0).sample(timed, len(timed))),
    ],
    ids=["legs", "legs of UDP", "pieces swapped", "reversed", "shuffled"],
)
def test_files_put_end_to_end_give_the_sorted_result(tmp_path, protocols, rearrange):
    timed = traffic(2 * SECOND, protocols)
    around = many_flows(5000)
    found = table_of(tmp_path, around, content_of(rearrange(timed)), around)
    assert found == table_of(tmp_path, around, content_of(timed), around)


@pytest.mark.parametrize("seconds", [5, 3600])
def test_a_clock_that_is_set_back_changes_no_order(extract, seconds):
    timed = traffic(step=2 * SECOND)
    stepped = [(time - seconds * SECOND, up, packet) for time, up, packet in timed[70:]]
    found = [flow["sizes"] for flow in extract(content_of(timed[:70] + stepped))]
    assert found == [flow["sizes"] for flow in extract(content_of(timed))]


def test_an_unclear_step_back_names_the_cause_and_the_cure(extract):
    timed = traffic(2 * SECOND, ("UDP",))
    with pytest.warns(trafficfsl.TrafficWarning, match="capture.pcap steps back .*reordercap"):
        extract(content_of(timed[60:] + timed[:60]))


@pytest.fixture
def large(tmp_path, monkeypatch):
    """A tap's legs end to end, with flows that wait on disk; and the right table."""
    monkeypatch.setattr(sorting, "BATCHES_IN_MEMORY", 1)
    monkeypatch.setattr(sorting, "RUN_BYTES", 100_000)
    monkeypatch.setattr(sorting, "PIECE_FRAMES", 50)
    monkeypatch.setattr(merging, "MERGED_BYTES", 10_000)
    monkeypatch.setattr("trafficfsl.extract.task.PIECE_CHUNK_BYTES", 30_000)
    timed = traffic(step=2 * SECOND)
    up, down = legs(timed)
    others = many_flows(9000, start=START + 1000 * SECOND)[PCAP_HEADER_BYTES:]
    path = tmp_path / "large.pcap"
    path.write_bytes(content_of(timed) + others)
    expected = trafficfsl.extract_flows(path)
    path.write_bytes(content_of(up) + others + content_of(down)[PCAP_HEADER_BYTES:])
    return path, expected


@pytest.mark.parametrize("output", [None, "flows.parquet", "parts/"])
def test_a_large_capture_is_sorted(large, tmp_path, output):
    path, expected = large
    if output:
        summary = trafficfsl.extract_table(path, f"{tmp_path}/{output}")
        assert (summary["flows"], summary["files"]["done"]) == (9010, 1)
    found = trafficfsl.read_flows(tmp_path / output) if output else trafficfsl.extract_flows(path)
    assert found.equals(expected)


def test_a_stream_gives_only_the_sorted_flows(large):
    path, expected = large
    assert pl.from_arrow(list(trafficfsl.iter_flows(path))).equals(expected)


def test_predict_sorts_what_extract_sorts(large, model, model_path, tmp_path):
    path, expected = large
    run("predict", model_path, path, "-o", tmp_path / "found.parquet")
    assert pl.read_parquet(tmp_path / "found.parquet").equals(model.predict(expected))
    assert model.predict(path).equals(model.predict(expected))


def test_predict_counts_only_the_sorted_reading(large, model_path, tmp_path):
    result = run("predict", model_path, large[0], "-o", tmp_path / "found.csv", "--json")
    assert json.loads(result.stdout)["rows"] == len(pl.read_csv(tmp_path / "found.csv")) == 9010
    assert sorted(path.name for path in tmp_path.iterdir()) == ["found.csv", "large.pcap"]


@pytest.mark.parametrize("is_clock", [True, False])
def test_a_sample_of_the_flows_tells_the_order(extract, monkeypatch, is_clock):
    monkeypatch.setattr(steps_back, "MOST_JUDGED_PACKETS", 20)
    timed = traffic(2 * SECOND, ("TCP",))
    stepped = [(time - 9 * SECOND, up, packet) for time, up, packet in timed[70:]]
    stored = timed[:70] + stepped if is_clock else timed[70:] + timed[:70]
    found = [flow["sizes"] for flow in extract(content_of(stored))]
    assert found == [flow["sizes"] for flow in extract(content_of(timed))]


@pytest.mark.parametrize("chunk_bytes", [200, 1 << 20])
def test_pcap_files_may_be_joined_with_cat(tmp_path, chunk_bytes):
    timed = traffic(step=2 * SECOND)
    up, down = legs(timed)
    times, _, packets = zip(*down)
    content = content_of(up) + pcap([]) + pcap(packets, times, order=">")
    found = table_of(tmp_path, content, chunk_bytes=chunk_bytes)
    assert found == table_of(tmp_path, content_of(timed))


def test_disorder_that_outgrows_the_windows_memory_is_still_sorted(tmp_path, monkeypatch):
    monkeypatch.setattr(window, "HELD_BYTES", 1000)
    up, down = legs(traffic())
    found = table_of(tmp_path, content_of(up + down), chunk_bytes=500)
    assert found == table_of(tmp_path, content_of(traffic()))


def test_small_pieces_that_all_overlap_keep_no_buffers(tmp_path):
    packet = bytes(udp())
    for number in range(200):
        own = packet[:20] + (1024 + number).to_bytes(2) + packet[22:]
        times = [START + number, START + 9 * SECOND]
        (tmp_path / f"{number}.pcap").write_bytes(pcap([own, own], times))
    plan = plan_extraction([tmp_path], join=True)
    source = CaptureReader(plan.captures(), CHUNK_BYTES, False, lambda count: None, None)
    tracemalloc.start()
    try:
        frame_count = sum(len(chunk.frames) for chunk in source.chunks())
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert frame_count == 400
    assert peak_bytes < 200 * 250_000
