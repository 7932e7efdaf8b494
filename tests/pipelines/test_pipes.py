import json
import select
import signal
import time

import polars as pl
import pytest

import trafficfsl
from tests.support.captures import START, Connection, many_flows, pcap, spaced, udp
from tests.support.commands import start
from trafficfsl.demo import SAMPLE

HEADER = pcap([])


def send(process, content):
    process.stdin.write(content)
    process.stdin.flush()


def next_line(process):
    """Wait for a verdict while the pipe stays open and quiet."""
    assert select.select([process.stdout], [], [], 60)[0], "no verdict came"
    return json.loads(process.stdout.readline())


def test_a_verdict_comes_when_a_flow_closes_or_its_series_is_full_and_only_once(model_path):
    process = start("predict", model_path, "-", bufsize=0)
    packets = Connection().whole()
    send(process, pcap(packets))
    assert next_line(process)["protocol"] == 6
    send(process, pcap([packets[6], *[udp()] * 64])[len(HEADER) :])
    assert next_line(process)["protocol"] == 17
    send(process, pcap([udp(), udp(ports=(7, 9))])[len(HEADER) :])
    rest, _ = process.communicate()
    assert [json.loads(line)["server_port"] for line in rest.splitlines()] == [9]


def test_a_flow_times_out_while_the_pipe_is_quiet(tmp_path):
    trafficfsl.fit(trafficfsl.extract_flows(SAMPLE, idle_timeout=0.5)).save(
        tmp_path / "m.safetensors"
    )
    process = start("predict", tmp_path / "m.safetensors", "-", bufsize=0)
    send(process, pcap([udp()]))
    assert next_line(process)["capture"] == "stdin"
    assert process.communicate()[0] == b"" and process.returncode == 0


@pytest.mark.parametrize("method", ["fingerprint", "cl-metaflow"])
def test_the_verdicts_are_those_of_a_file(sample, method, tmp_path):
    (model := trafficfsl.fit(sample, method, epochs=0)).save(tmp_path / "m.safetensors")
    out, _ = start("predict", tmp_path / "m.safetensors", "-").communicate(
        (SAMPLE / "git/git-1.pcap.gz").read_bytes()
    )
    found, expected = (
        pl.read_ndjson(out).sort("client_port"),
        model.predict(sample.filter(label="git", number=1)).sort("client_port"),
    )
    assert found["novelty"].to_list() == pytest.approx(expected["novelty"].to_list(), abs=1e-4)


@pytest.mark.parametrize(("output", "end"), [("o.parquet", "SIGINT"), ("parts/", "SIGHUP")])
def test_an_interrupt_writes_out_the_open_flows(tmp_path, output, end):
    process = start("extract", "-", f"{tmp_path}/{output}")
    send(process, many_flows(5000))  # more than a pipe holds, so the command has started to read
    send(process, pcap([udp()] * 3, spaced(3, START + 10**9))[len(HEADER) :])
    time.sleep(0.1)
    process.send_signal(signal.Signals[end])
    assert process.wait(60) == 0
    flows = trafficfsl.read_flows(tmp_path / output)
    assert (len(flows), flows["packets_up"].sum(), flows["capture"][0]) == (5001, 5003, "stdin")


def test_each_run_on_a_pipe_is_a_capture_of_its_own(tmp_path):
    for flows in (1, 2):
        start("extract", "-", f"{tmp_path}/").communicate(many_flows(flows, START * flows))
    assert trafficfsl.read_flows(tmp_path)["capture"].to_list() == ["stdin", "stdin#2", "stdin#2"]


def test_a_reader_that_leaves_ends_the_command_quietly(model_path):
    process = start("predict", model_path, "-", bufsize=0)
    process.stdout.close()
    send(process, pcap(Connection().whole()))
    assert process.wait(60) == 1 and process.stderr.read() == b""


def test_a_replay_that_stalls_splits_no_flow(model_path):
    process = start("predict", model_path, "-", bufsize=0)
    other = udp(ports=(7, 9))
    for packets, seconds in (
        ([*Connection().whole(), udp()], [0] * 8 + [490]),
        ([other], [500]),
        ([udp()], [510]),
    ):
        content = pcap(packets, [START + second * 10**9 for second in seconds])
        send(process, content[len(HEADER) * (seconds[0] > 0) :])
        next_line(process) if seconds[0] == 0 else time.sleep(0.3)
    assert len(process.communicate()[0].splitlines()) == 2
