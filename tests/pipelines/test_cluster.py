import contextlib
import json
import os
import subprocess
import sys
import time

import dask
import polars as pl
import pytest
from distributed import Client

import trafficfsl
from tests.support.captures import many_flows
from tests.support.commands import run, wait_until
from trafficfsl import cluster
from trafficfsl.demo import SAMPLE
from trafficfsl.extract import plan
from trafficfsl.extract.parts import changes

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    """A real scheduler and its workers, each a process of its own."""

    def __init__(self, folder, stack, environment=None):
        self._folder = folder
        self._stack = stack
        self._file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", environment=environment)
        wait_until(lambda: self._file.exists() and self._file.read_text().endswith("}"))
        self.address = json.loads(self._file.read_text())["address"]

    def _start(self, *arguments, environment=None):
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", self._file],
            cwd=self._folder,
            env=environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def workers(self, count):
        started = [self._start("worker", "--no-nanny", "--nthreads", "1") for _ in range(count)]
        with Client(self.address) as client:
            client.wait_for_workers(count, timeout=60)
        return started


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def test_a_cluster_gives_the_local_result_even_if_a_worker_dies(
    stack, model, model_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(plan, "TASK_BYTES", 200_000)
    running = Cluster(tmp_path, stack)
    doomed, _ = running.workers(2)
    there = ("--scheduler", running.address)
    with monkeypatch.context() as here:
        here.delattr(plan.Plan, "run")  # so that only the workers can do it
        trafficfsl.extract_table(SAMPLE, tmp_path / "one.parquet", scheduler=running.address)
    flows = trafficfsl.read_flows(tmp_path / "one.parquet")
    assert flows.equals(trafficfsl.extract_flows(SAMPLE))
    run("predict", model_path, SAMPLE, "-o", tmp_path / "p.parquet", *there)
    assert pl.read_parquet(tmp_path / "p.parquet").equals(model.predict(flows))

    (source := tmp_path / "in").mkdir()
    for number in range(20):
        (source / f"{number:02}.pcap").write_bytes(many_flows(6000, first=number << 16))
    commit = changes.commit

    def kill_and_commit(*arguments):  # called as each task's result arrives
        doomed.kill()
        return commit(*arguments)

    monkeypatch.setattr(changes, "commit", kill_and_commit)
    run("extract", source, f"{tmp_path}/parts/", *there)
    assert doomed.poll() == -9
    assert pl.read_parquet(tmp_path / "parts").equals(trafficfsl.extract_flows(source))
    out = run("predict", model_path, tmp_path / "parts", "--by", "capture", *there).stdout
    assert [json.loads(line)["flows"] for line in out.splitlines()] == [6000] * 20


def test_a_scheduler_without_the_package_gets_one_line(stack, tmp_path):
    (tmp_path / "trafficfsl.py").write_text("raise ModuleNotFoundError('trafficfsl')")
    running = Cluster(tmp_path, stack, os.environ | {"PYTHONPATH": str(tmp_path)})
    result = run(
        "extract", SAMPLE, tmp_path / "o.parquet", "--scheduler", running.address, status=1
    )
    assert result.stderr.count("\n") == 1 and "lacks trafficfsl" in result.stderr


def test_so_does_one_without_workers_and_one_that_is_lost(stack, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0.1)
    running = Cluster(tmp_path, stack)
    with dask.config.set({cluster.PATIENCE_SETTING: "100ms"}):
        arguments = ("extract", SAMPLE, f"{tmp_path}/parts/", "--scheduler", running.address)
        result = run(*arguments, status=1)
    assert result.stderr.count("\n") == 1 and "has no workers" in result.stderr

    running.workers(1)
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 3)  # as long again, the client tries to mend it
    results = cluster.map_on_cluster(running.address, time.sleep, [0, 60, 60, 60])
    next(results)
    running.scheduler.kill()
    with pytest.raises(trafficfsl.TrafficError, match="was lost"):
        next(results)
    assert capfd.readouterr().err == ""
