"""A pipe stays open throughout, so whatever is read from the command came before its end."""

import json
import os
import select
import threading

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trafficfsl
from tests.support.commands import start
from tests.support.sensing import HEADER
from trafficfsl.demo import recording
from trafficfsl.demo.mixing import FILE_HEADER_BYTES, Replay, mixed_capture


@pytest.fixture
def watch(model_path):
    processes = []

    def watch(*options):
        processes.append(start("predict", model_path, "-", *options, bufsize=0))
        return processes[-1]

    yield watch
    for process in processes:
        process.kill()
        process.communicate()


def play(process, program, machine=10, start=0):
    content = mixed_capture([Replay(machine, recording(program, 3), start, pace=1)])
    process.stdin.write(content if start == 0 else content[FILE_HEADER_BYTES:])


def next_row(process, *columns):
    assert select.select([process.stdout], [], [], 60)[0], "no row came"
    row = json.loads(process.stdout.readline())
    return tuple(row[name] for name in columns)


def last_rows(process, *columns):
    process.stdin.close()
    rows = [json.loads(line) for line in process.stdout.readall().splitlines()]
    process.stdin = None
    return [tuple(row[name] for name in columns) for row in rows]


def test_an_activity_is_announced_and_ended_though_its_flows_never_close(watch):
    process = watch("--by", "activity")
    play(process, "quic")
    assert next_row(process, "event", "prediction") == ("started", "quic")
    play(process, "git", start=160)
    rows = {next_row(process, "event", "prediction") for _ in range(2)}
    assert rows == {("started", "git"), ("ended", "quic")}
    assert last_rows(process, "event", "prediction") == [("ended", "git")]


def test_a_client_is_reported_before_the_end_and_summed_up_after(watch):
    process = watch("--by", "client")
    play(process, "git")
    assert next_row(process, "event", "client_ip", "prediction") == ("new", "192.168.1.10", "git")
    play(process, "git", start=100)
    assert last_rows(process, "event", "prediction", "activities")[0] == ("final", "git", 2)


def test_a_host_is_reported_when_it_appears_and_when_its_verdict_changes(watch):
    process = watch("--by", "host")
    play(process, "git")
    while (row := next_row(process, "host", "prediction")) != ("192.168.1.10", "git"):
        assert row == ("192.168.1.10", None)
    for number, program in enumerate(["quic"] * 9, 1):
        play(process, program, start=500 * number)
    assert next_row(process, "event", "prediction") == ("changed", "quic")
    assert last_rows(process, "event", "host", "flows")[-1] == ("final", "192.168.1.10", 80)


def test_context_does_not_wait_for_later_flows(watch):
    process = watch("--context")
    play(process, "git")
    assert [next_row(process, "nearest") for _ in range(8)] == [("git",)] * 8


@pytest.mark.parametrize("by", [None, "client"])
def test_a_pipe_without_flows_gives_no_rows(model_path, by, tmp_path):
    options = ["--by", by] if by else ["--context"]
    process = start("predict", model_path, "-", *options, "--report", tmp_path / "a.html")
    assert process.communicate(HEADER)[0] == b"" and process.returncode == 0


def test_the_ended_rows_are_those_of_a_file(model, morning, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[morning.read_bytes()], daemon=True).start()
    options = {"by": "activity", "where": "client_ip <> '192.168.1.11'"}
    rows = pl.concat(trafficfsl.iter_predictions(model, pipe, **options))
    expected = pl.concat(trafficfsl.iter_predictions(model, morning, **options))
    assert len(expected) == 8
    assert_frame_equal(rows.filter(event="ended").drop("event").sort("first_seen"), expected)
