"""A pipe stays open throughout, so whatever is read from the command came before its end."""

import json
import select

import pytest

from tests.support.commands import start
from trafficfsl.demo import recording
from trafficfsl.demo.mixing import FILE_HEADER_BYTES, Replay, mixed_capture
from trafficfsl.models.predicting.answers import Answers
from trafficfsl.models.predicting.batches import judged_batches
from trafficfsl.models.predicting.request import Request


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
    play(process, "git", start=60)
    rows = {next_row(process, "event", "prediction") for _ in range(2)}
    assert rows == {("started", "git"), ("ended", "quic")}
    assert last_rows(process, "event", "prediction") == [("ended", "git")]


def test_a_client_is_reported_before_the_end_and_summed_up_after(watch):
    process = watch("--by", "client")
    play(process, "git")
    assert next_row(process, "event", "client_ip", "prediction") == ("new", "192.168.1.10", "git")
    play(process, "git", start=100)
    assert last_rows(process, "event", "prediction", "activities")[0] == ("final", "git", 2)


def test_a_host_is_reported_when_its_verdict_changes(watch):
    process = watch("--by", "host")
    play(process, "git")
    while (row := next_row(process, "host", "prediction")) != ("192.168.1.10", "git"):
        assert row == ("192.168.1.10", None)
    for number, program in enumerate(["quic"] * 9, 1):
        play(process, program, start=100 * number)
    assert next_row(process, "event") == ("changed",)
    assert last_rows(process, "event", "host", "flows")[-1] == ("final", "192.168.1.10", 80)


def test_context_does_not_wait_for_later_flows(watch):
    process = watch("--context")
    play(process, "git")
    assert [next_row(process, "nearest") for _ in range(8)] == [("git",)] * 8


@pytest.mark.parametrize("by", [None, "activity", "client", "host"])
def test_a_pipe_without_flows_gives_no_rows(model, sample, by):
    request = Request(by, context=True, live=True)
    batches = judged_batches(sample.clear(), model.state, request, for_report=False)
    assert sum(map(len, Answers(model.state, request).live([None, *batches, None]))) == 0
