"""The sensor runs throughout, so whatever it has written came before the end of its input."""

import json
import os
import signal
import time

import polars as pl
import pytest

import trafficfsl
from tests.support.commands import start, wait_until
from tests.support.sensing import (
    HEADER,
    MORNING,
    SECOND,
    content_of,
    ended,
    events_in,
    launch,
    of_action,
    pieces,
    write,
)
from trafficfsl.extract import pacing
from trafficfsl.threads import Prefetcher


class Running:
    def __init__(self, folder):
        self.captures = folder / "in"
        self.captures.mkdir()
        self.output = folder / "events.jsonl"
        self.options = ["--input", self.captures, "-o", self.output, "--state", folder / "state"]

    def start(self, model):
        self.process = start("watch", model, *self.options)

    def wait_for(self, action, count, seconds=60):
        wait_until(lambda: len(of_action(events_in(self.output), action)) >= count, seconds)
        return of_action(events_in(self.output), action)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0
        return self.process.communicate()[1].decode()


@pytest.fixture
def sensor(tmp_path):
    running = Running(tmp_path)
    yield running
    running.process.kill()
    running.process.communicate()


def test_files_may_grow_be_compressed_and_go_and_the_sensor_be_stopped(
    sensor, model_path, morning_events
):
    first, second, third = pieces(MORNING(), 3)
    sensor.start(model_path)
    content = HEADER + content_of(first)
    with (sensor.captures / "1.pcap").open("wb", buffering=0) as file:
        file.write(content[:50_001])
        sensor.wait_for("activity-started", 1)
        (sensor.captures / "1.pcap").unlink()
        file.write(content[50_001:])
    write(sensor.captures / "2.pcap", second[:700])
    sensor.wait_for("activity-started", 6)
    assert sensor.stop() == ""
    write(sensor.captures / "2.pcap.gz", second)
    (sensor.captures / "2.pcap").unlink()
    write(sensor.captures / "3.pcap", third + launch("git", 900, machine=99))
    sensor.start(model_path)
    assert ended(sensor.wait_for("activity-ended", 12)) == ended(morning_events)
    assert len(sensor.wait_for("activity-started", 13)) == 13
    assert len(sensor.wait_for("host-new", 4)) == 4


def test_a_replaced_model_is_picked_up_and_a_broken_one_is_not(sensor, sample, tmp_path):
    path = tmp_path / "detector.safetensors"
    taught = sample.filter(pl.col("number") <= 2)
    trafficfsl.fit(taught.filter(label="git"), label="git").save(path)
    sensor.start(path)
    write(sensor.captures / "1.pcap", launch("git"))
    (before,) = sensor.wait_for("activity-started", 1)
    path.write_bytes(b"broken")
    sensor.process.send_signal(signal.SIGHUP)
    assert "earlier detector.safetensors goes on" in sensor.process.stderr.readline().decode()
    write(sensor.captures / "2.pcap", launch("git", machine=11, start=10))
    assert sensor.wait_for("activity-started", 2)[1]["rule"] == before["rule"]
    trafficfsl.fit(taught.filter(label="mqtt"), label="mqtt").save(path)
    assert "Loaded" in sensor.process.stderr.readline().decode()
    before_the_link_counts_as_quiet = pacing.LONGEST_LAG / pacing.SECOND / 2
    withdrawn = sensor.wait_for("activity-ended", 2, before_the_link_counts_as_quiet)
    assert [event["trafficfsl"]["is_withdrawn"] for event in withdrawn] == [True, True]
    write(sensor.captures / "3.pcap", launch("mqtt", start=20))
    after = sensor.wait_for("activity-started", 3)[2]["rule"]
    assert after["name"] == "mqtt" and after["version"] != before["rule"]["version"]


@pytest.fixture
def piped(model_path, tmp_path):
    """Yield a pipe to a sensor, and a function that returns its next event of an activity."""
    os.mkfifo(tmp_path / "pipe")
    events = trafficfsl.watch(model_path, tmp_path / "pipe")
    told = (event for event in events if "activity" in event["event"]["action"])
    ahead = Prefetcher(told, 1, patient=False)

    def take():
        event = ahead.take(60)
        return event["message"].split(" at ")[0], event["trafficfsl"]["flow_count"]

    with open(tmp_path / "pipe", "wb", buffering=0) as pipe:
        pipe.write(HEADER)
        yield lambda records: pipe.write(content_of(records)), take
    list(ahead)


def test_one_packet_stamped_a_day_ahead_ends_nothing(piped):
    send, take = piped
    records = launch("git")
    send([*records[:100], (records[0][0] + 86_400 * SECOND, launch("quic", machine=99)[0][1])])
    assert take()[0] == "git began"
    time.sleep(0.5)
    send(records[100:] + launch("ssh", 60, machine=11))
    assert sorted([take(), take()]) == [("git ended", 8), ("ssh began", 1)]


def test_a_sender_that_lags_splits_nothing_and_a_quiet_link_is_flushed(piped, monkeypatch):
    """Here each wait of the sensor's takes ten seconds by its wall clock."""
    send, take = piped
    records = launch("git")
    send(records[:100])
    assert take()[0] == "git began"
    waits = iter(range(8))
    clock = [time.monotonic_ns()]

    def racing():
        clock[0] += 10 * pacing.SECOND * (next(waits, None) is not None)
        return clock[0]

    monkeypatch.setattr(pacing, "LONGEST_WAIT", 10 * pacing.SECOND)
    monkeypatch.setattr(pacing, "monotonic_ns", racing)
    time.sleep(1)
    send(records[100:])
    time.sleep(0.5)
    waits = iter(range(1000))
    assert take() == ("git ended", 8)


def test_a_launch_is_no_news_while_an_open_flow_may_link_it_to_the_last(piped):
    send, take = piped
    *first, (stamp, last) = launch("quic")
    send(first)
    assert take()[0] == "quic began"
    send(launch("quic", 28, pace=0.1))
    time.sleep(1)
    send([(stamp + 25 * SECOND, last), *launch("git", 300, machine=11)])
    assert sorted([take(), take()]) == [("git began", 1), ("quic ended", 16)]


def test_a_slow_reader_loses_and_splits_nothing(model_path, morning, morning_events):
    process = start("watch", model_path, "--input", "-")
    process.stdin.write(morning.read_bytes())
    process.stdin.flush()
    time.sleep(3)  # while the events fill their pipe
    lines = process.communicate()[0].splitlines()
    assert ended(map(json.loads, lines)) == ended(morning_events)
