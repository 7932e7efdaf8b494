import functools
import random
import tracemalloc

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
from trafficfsl.extract import resorting
from trafficfsl.extract.ordering import pieces, window
from trafficfsl.extract.plan import plan_extraction
from trafficfsl.extract.reading.chunks import CHUNK_BYTES
from trafficfsl.extract.supply import Supply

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
    table = pa.Table.from_batches(task.batches()).drop_columns("capture")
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
    monkeypatch.setattr(pieces, "MERGED_BYTES", 1000)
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


@pytest.mark.parametrize("limit", ["MOST_SORTED_BYTES", "MOST_SORTED_FRAMES"])
def test_a_capture_too_large_to_sort_says_so(extract, monkeypatch, limit):
    monkeypatch.setattr(resorting, limit, 100)
    up, down = legs(traffic(step=2 * SECOND))
    with pytest.warns(trafficfsl.TrafficWarning, match="steps back"):
        extract(content_of(up + down))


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
    supply = Supply(plan.captures(), CHUNK_BYTES, False, lambda count: None, None)
    tracemalloc.start()
    try:
        frame_count = sum(len(chunk.frames) for chunk in supply.chunks())
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert frame_count == 400
    assert peak_bytes < 200 * 250_000
