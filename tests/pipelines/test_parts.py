import fcntl
import gzip
import json
import os
import subprocess
import sys

import duckdb
import polars as pl
import pytest

import trafficfsl
from tests.support.captures import START, Connection, many_flows, pcap, spaced
from tests.support.commands import run, wait_until
from trafficfsl.demo import SAMPLE
from trafficfsl.extract.parts.ledger import Ledger

DAY = 86_400 * 10**9
# Small tasks, so that a kill can fall between parts as well as inside one.
IN_SMALL_TASKS = (
    "import trafficfsl.extract.plan as p, trafficfsl.cli as c; p.TASK_BYTES = 10**6; c.main()"
)


class Spool:
    def __init__(self, folder):
        self.source, self.parts = folder / "in", folder / "parts"
        self.source.mkdir()

    def put(self, name, content):
        (self.source / name).write_bytes(content)

    def update(self, *options, status=0):
        result = run("extract", self.source, f"{self.parts}/", "--json", *options, status=status)
        return json.loads(result.stdout)["files"] if result.stdout else result.stderr

    def counts(self):
        return dict(trafficfsl.read_flows(self.parts)["capture"].value_counts().rows())


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path)
    spool.put("a.pcap", many_flows(50))
    spool.put("b.pcap", many_flows(60, first=100))
    spool.update()
    return spool


def test_small_captures_share_a_part_that_other_tools_read(spool):
    assert len(os.listdir(spool.parts)) == 1
    assert pl.read_parquet(spool.parts).equals(trafficfsl.extract_flows(spool.source))
    assert duckdb.sql(f"select count(*) from '{spool.parts}/*.parquet'").fetchall() == [(110,)]


def test_only_new_captures_are_read(spool):
    spool.put("notes.txt", b"no capture")
    before = os.listdir(spool.parts)
    assert (spool.update()["unchanged"], os.listdir(spool.parts)) == (2, before)
    spool.put("c.pcap", many_flows(7, first=900))
    assert spool.update()["done"] == 1 and spool.counts() == {
        "a.pcap": 50,
        "b.pcap": 60,
        "c.pcap": 7,
    }


def test_a_file_that_grew_replaces_its_rows(spool):
    spool.put("a.pcap", many_flows(80))
    spool.update()
    assert spool.counts() == {"a.pcap": 80, "b.pcap": 60}
    assert trafficfsl.inspect(spool.parts).facts["Frames"] == "140 read, 140 used"


def test_rows_outlive_their_capture_and_a_reused_name_is_a_new_capture(spool):
    os.remove(spool.source / "b.pcap")
    for day, flows in ((1, 50), (2, 9), (2, 12)):
        spool.put("a.pcap", many_flows(flows, START + day * DAY))
        spool.update()
    assert spool.counts() == {"a.pcap": 50, "a.pcap#2": 50, "a.pcap#3": 12, "b.pcap": 60}


def test_a_capture_that_rotation_renamed_or_compressed_is_not_added_again(spool):
    os.rename(spool.source / "a.pcap", spool.source / "a.pcap.1")
    spool.put("a.pcap", many_flows(5, START + DAY))
    spool.put("b.pcap.gz", gzip.compress(many_flows(61, first=100)))
    os.remove(spool.source / "b.pcap")
    spool.update()
    assert spool.counts() == {"a.pcap": 50, "a.pcap#2": 5, "b.pcap": 61}
    assert spool.update()["unchanged"] == 3


def test_a_bad_capture_is_tried_again_and_never_costs_rows(spool):
    spool.put("a.pcap", many_flows(40) + b"\xff" * 9000)
    for _ in range(2):
        assert spool.update(status=1)["failed"] == 1
        assert spool.counts() == {"a.pcap": 50, "b.pcap": 60}
    spool.put("a.pcap", many_flows(70))
    spool.update()
    assert spool.counts() == {"a.pcap": 70, "b.pcap": 60}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--packets", 9], "packets 64, not 9"),
        (["--labels", "filename"], "labels folder, not filename"),
        (["--join"], "join off"),
    ],
)
def test_other_settings_are_refused_by_name(spool, options, message):
    assert message in spool.update(*options, status=1)


def test_joined_pieces_are_read_again_when_one_is_added(tmp_path):
    spool, packets, times = Spool(tmp_path), Connection().whole(), spaced(8)
    for name, part in (("1.pcap", slice(4)), ("2.pcap", slice(4, 8))):
        spool.put(name, pcap(packets[part], times[part]))
        spool.update("--join")
    assert trafficfsl.read_flows(spool.parts)["sizes"].to_list() == [[100, 1000]]
    os.remove(spool.source / "1.pcap")
    spool.put("3.pcap", many_flows(4, START + DAY))
    spool.update("--join")
    assert spool.counts() == {"1.pcap": 1, "3.pcap": 4}


def test_a_second_run_is_kept_out(spool):
    descriptor = os.open(spool.parts, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    assert "Another run" in spool.update(status=1)
    os.close(descriptor)


def test_a_crash_before_old_rows_are_dropped_is_mended(spool, monkeypatch):
    spool.put("a.pcap", many_flows(80))
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "_keep_only", lambda *_: sys.exit(9))
        spool.update(status=9)
    os.remove(spool.source / "a.pcap")
    spool.update()
    assert spool.counts() == {"a.pcap": 80, "b.pcap": 60}


def test_after_kills_a_rerun_gives_the_rows_of_a_clean_run(spool):
    for number in range(16):
        spool.put(f"{number}.pcap", many_flows(8000, first=number << 16))
    spool.put("a.pcap", many_flows(80))
    command = [sys.executable, "-c", IN_SMALL_TASKS, "extract", spool.source, f"{spool.parts}/"]
    for more in (1, 2, 4):
        files, process = {*os.listdir(spool.parts)}, subprocess.Popen(command)
        wait_until(lambda: len({*os.listdir(spool.parts)} - files) >= more)  # noqa: B023
        process.kill()
        assert process.wait() == -9
    assert 0 < spool.update()["done"] < 17
    order = ["capture", "client_ip"]
    assert (
        pl.read_parquet(spool.parts)
        .sort(order)
        .equals(trafficfsl.extract_flows(spool.source).sort(order))
    )


def test_the_nightly_pipeline(tmp_path, model_path, request):
    (tmp_path / "in").mkdir()
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    command = [
        request.config.rootpath / "extract/nightly.sh",
        tmp_path / "in",
        tmp_path / "out",
        model_path,
    ]
    for night, name in enumerate(("git", "quic")):
        os.symlink(SAMPLE / f"{name}/{name}-4.pcap.gz", tmp_path / f"in/{night}.pcap")
        subprocess.run(command, env=os.environ | {"PATH": path}, check=True)
    assert json.loads((tmp_path / "out/summary.json").read_text())["files"]["unchanged"] == 1
    assert pl.read_csv(tmp_path / "out/verdicts.csv")["prediction"].to_list() == ["git", "quic"]
