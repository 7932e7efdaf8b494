import json
import subprocess
import sys

import polars as pl
import pytest
from distributed import Client

import trafficfsl
from tests.support.captures import many_flows
from tests.support.commands import run, wait_until
from trafficfsl.demo import SAMPLE
from trafficfsl.extract import plan

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Yield the address of a real scheduler, and its two workers' processes by name."""
    monkeypatch.setattr(plan, "TASK_BYTES", 200_000)
    address_file = tmp_path / "scheduler.json"

    def dask(*arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            *LOOPBACK,
            "--scheduler-file",
            address_file,
        ]
        return subprocess.Popen(
            command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    scheduler = dask("scheduler", "--port", "0")
    workers = {
        name: dask("worker", "--no-nanny", "--nthreads", "1", "--name", name) for name in "ab"
    }
    try:
        wait_until(lambda: address_file.exists() and address_file.read_text().endswith("}"))
        with Client(address := json.loads(address_file.read_text())["address"]) as client:
            client.wait_for_workers(2, timeout=60)
            yield address, workers
    finally:
        for process in (scheduler, *workers.values()):
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_result_even_if_a_worker_dies(
    cluster, model, model_path, tmp_path, monkeypatch
):
    address, workers = cluster
    run("extract", SAMPLE, tmp_path / "one.parquet", "--scheduler", address)
    flows = trafficfsl.read_flows(tmp_path / "one.parquet")
    assert flows.equals(trafficfsl.extract_flows(SAMPLE))
    run("predict", model_path, SAMPLE, "-o", tmp_path / "p.parquet", "--scheduler", address)
    assert pl.read_parquet(tmp_path / "p.parquet").equals(model.predict(flows))

    (source := tmp_path / "in").mkdir()
    for number in range(20):
        (source / f"{number:02}.pcap").write_bytes(many_flows(6000, first=number << 16))
    add = plan.Report.add

    def add_and_kill(report, other):  # called as each task's result arrives
        add(report, other)
        workers["a"].kill()

    with monkeypatch.context() as patch:
        patch.setattr(plan.Report, "add", add_and_kill)
        run("extract", source, f"{tmp_path}/parts/", "--scheduler", address)
    assert workers["a"].poll() == -9
    assert pl.read_parquet(tmp_path / "parts").equals(trafficfsl.extract_flows(source))
    out = run(
        "predict", model_path, tmp_path / "parts", "--by", "capture", "--scheduler", address
    ).stdout
    assert [json.loads(line)["flows"] for line in out.splitlines()] == [6000] * 20
