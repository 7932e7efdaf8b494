import gzip
import json
import os
import subprocess
import sys

import duckdb
import filelock
import polars as pl
import pytest

import trafficfsl
from tests.support.captures import (
    START,
    Connection,
    block,
    interface,
    many_flows,
    packet_block,
    pcap,
    section,
    spaced,
    udp,
)
from tests.support.commands import run, wait_until
from trafficfsl.demo import SAMPLE
from trafficfsl.extract.parts import footer
from trafficfsl.extract.parts.content import CaptureContent, content_of
from trafficfsl.extract.reading.sources import CaptureFile

DAY = 86_400 * 10**9
# Small tasks, so that a kill can fall between parts as well as inside one.
IN_SMALL_TASKS = (
    "import trafficfsl.extract.plan as p, trafficfsl.cli as c; p.TASK_BYTES = 10**6; c.main()"
)


class Spool:
    def __init__(self, folder):
        self.source = folder / "in"
        self.parts = folder / "parts"
        self.source.mkdir()

    def put(self, name, content):
        (self.source / name).parent.mkdir(parents=True, exist_ok=True)
        (self.source / name).write_bytes(content)

    def move(self, name, new_name):
        os.renames(self.source / name, self.source / new_name)

    def update(self, *options, status=0):
        result = run("extract", self.source, f"{self.parts}/", "--json", *options, status=status)
        return json.loads(result.stdout)["files"] if result.stdout else result.stderr

    def counts(self):
        return dict(trafficfsl.read_flows(self.parts)["capture"].value_counts().rows())

    def labels(self):
        return dict(trafficfsl.read_flows(self.parts)["label"].value_counts().rows())


@pytest.fixture
def spool(tmp_path):
    spool = Spool(tmp_path)
    spool.put("a.pcap", many_flows(50))
    spool.put("b.pcap", many_flows(60, first=100))
    spool.update()
    return spool


def test_small_captures_share_a_part_that_other_tools_read(spool):
    assert len([*spool.parts.glob("*.parquet")]) == 1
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
        (["--duplicates", "keep"], "duplicates drop, not keep"),
        (["--tunnel-port", "geneve=7081"], "tunnel ports none, not geneve=7081"),
    ],
)
def test_other_settings_are_refused_by_name(spool, options, message):
    assert message in spool.update(*options, status=1)


def test_joined_pieces_are_read_again_when_one_is_added(tmp_path):
    spool = Spool(tmp_path)
    packets = Connection().whole()
    times = spaced(8)
    for name, part in (("1.pcap", slice(4)), ("2.pcap", slice(4, 8))):
        spool.put(name, pcap(packets[part], times[part]))
        spool.update("--join")
    assert trafficfsl.read_flows(spool.parts)["sizes"].to_list() == [[100, 1000]]
    os.remove(spool.source / "1.pcap")
    spool.put("3.pcap", many_flows(4, START + DAY))
    spool.update("--join")
    assert spool.counts() == {"1.pcap": 1, "3.pcap": 4}


def test_a_joined_piece_grows_after_the_others_are_gone(tmp_path):
    spool = Spool(tmp_path)
    spool.put("1.pcap", many_flows(10))
    for flows in (5, 8, 20):
        spool.put("2.pcap", many_flows(flows, START + DAY, first=100))
        spool.update("--join")
        (spool.source / "1.pcap").unlink(missing_ok=True)
    assert spool.counts() == {"1.pcap": 15, "2.pcap": 15}
    assert spool.update("--join")["unchanged"] == 1


def test_a_capture_takes_the_label_and_the_name_of_the_class_that_it_moves_to(spool):
    spool.move("a.pcap", "tv/a.pcap")
    for _ in range(2):
        assert spool.update()["unchanged"] == 2
        assert spool.labels() == {"tv": 50, None: 60}
    assert spool.counts() == {"tv/a.pcap": 50, "b.pcap": 60}


def test_under_rules_it_is_labelled_anew_when_it_moves_but_not_when_it_rotates(tmp_path):
    spool = Spool(tmp_path)
    (rules := tmp_path / "rules.csv").write_text("label,capture\ntv,tv/*.pcap\ncam,cam/*.pcap\n")
    spool.put("tv/a.pcap", many_flows(5))
    spool.update("--labels", rules)
    spool.move("tv/a.pcap", "tv/a.pcap.1")
    spool.put("tv/a.pcap", many_flows(3, START + DAY))
    spool.update("--labels", rules)
    assert spool.labels() == {"tv": 8}
    spool.move("tv/a.pcap.1", "cam/b.pcap")
    spool.update("--labels", rules)
    assert spool.labels() == {"tv": 3, "cam": 5}


def test_another_label_is_for_other_captures_only(tmp_path):
    camera = Spool(tmp_path)
    camera.put("cap.pcap", pcap([]))
    camera.update("--label", "camera")
    (tv := tmp_path / "cap.pcap").write_bytes(many_flows(5))
    run("extract", tv, f"{camera.parts}/", "--label", "tv")
    for flows in (5, 9):
        tv.write_bytes(many_flows(flows))
        result = run("extract", tv, f"{camera.parts}/", "--label", "camera", status=1)
        assert "with the label tv, not camera" in result.stderr
        assert camera.labels() == {"tv": flows}
    rotated = tv.rename(tmp_path / "cap.pcap.1")
    run("extract", rotated, f"{camera.parts}/", "--label", "camera", status=1)
    run("extract", rotated, f"{camera.parts}/", "--label", "tv")
    rotated.rename(camera.source / "cap.pcap")
    camera.update("--label", "camera")
    assert camera.labels() == {"camera": 9}


def test_a_file_name_gives_a_new_label_unless_it_has_only_rotated(spool, tmp_path):
    spool.parts = tmp_path / "by-name"
    spool.update("--labels", "filename")
    spool.move("a.pcap", "a.pcap-20240301")
    spool.move("b.pcap", "tv.pcap")
    spool.update("--labels", "filename")
    assert spool.labels() == {"a": 50, "tv": 60}


def test_a_copy_in_another_class_is_stored_once_and_told_of(tmp_path):
    spool = Spool(tmp_path)
    for name in ("cam/a.pcap", "tv/a.pcap"):
        spool.put(name, many_flows(5))
    assert "copy of cam/a.pcap" in run("extract", spool.source, f"{spool.parts}/").stderr
    assert spool.labels() == {"cam": 5}
    os.remove(spool.source / "cam/a.pcap")
    spool.update()
    assert spool.labels() == {"tv": 5}


@pytest.mark.parametrize("other_end", [1, 2, 3])
def test_captures_that_differ_only_at_their_ends_are_both_kept(tmp_path, other_end):
    spool = Spool(tmp_path)
    for name, count, first in (("a.pcap", 2, 7000), ("b.pcap", other_end, 8000)):
        end = many_flows(count, START + DAY, first)[len(pcap([])) :]
        spool.put(name, many_flows(2000) + end)
        spool.update()
    os.remove(spool.source / "a.pcap")
    spool.move("b.pcap", "tv/b.pcap")
    spool.update()
    assert spool.counts() == {"a.pcap": 2002, "tv/b.pcap": 2000 + other_end}


def test_a_long_header_does_not_make_captures_one(tmp_path):
    spool = Spool(tmp_path)
    for port in (1, 2):
        header = section() + block(0x0BAD, bytes(9000)) + interface()
        spool.put("a.pcapng", header + packet_block(udp(ports=(port, 9)), START))
        spool.update()
    assert spool.counts() == {"a.pcapng": 1, "a.pcapng#2": 1}


def test_new_content_is_noticed_behind_an_old_size_and_time(spool):
    before = os.stat(spool.source / "a.pcap")
    spool.put("a.pcap", many_flows(50, START + DAY))
    os.utime(spool.source / "a.pcap", ns=(before.st_atime_ns, before.st_mtime_ns))
    spool.update()
    assert spool.counts() == {"a.pcap": 50, "a.pcap#2": 50, "b.pcap": 60}


def test_files_that_share_a_stem_and_a_first_packet_are_not_compared_in_pairs(spool, monkeypatch):
    compared = []
    may_begin = CaptureContent.may_begin
    monkeypatch.setattr(
        CaptureContent, "may_begin", lambda *two: compared.append(1) or may_begin(*two)
    )
    for numbers in (range(100), range(100, 200)):
        for number in numbers:
            own = many_flows(2, START + DAY, first=number * 2)[len(pcap([])) :]
            spool.put(f"log.pcap.{1_700_000_000 + number}", many_flows(1, first=999) + own)
        assert spool.update()["done"] == 100
    assert len(compared) < 5 * 200


def test_the_digests_are_those_that_folders_have_stored():
    source = CaptureFile("", "", content=pcap([b"abc", udp(b"x"), udp()]))
    marks = bytes.fromhex("b93d4ddb864974e7 7cfdd774 ef79e978")
    assert content_of(source) == (3, 6521986430316149231, START + 20_000_000, marks)


def test_a_run_imports_no_library_of_frames(spool):
    spool.put("a.pcap", many_flows(80))
    command = [sys.executable, "-X", "importtime", "-m", "trafficfsl", "extract"]
    done = subprocess.run([*command, spool.source, f"{spool.parts}/"], capture_output=True)
    assert done.returncode == 0 and b"pyarrow" in done.stderr
    assert b" polars" not in done.stderr and b" pandas" not in done.stderr


def test_a_newer_folder_is_refused(spool, monkeypatch):
    spool.put("c.pcap", many_flows(5, START + DAY))
    with monkeypatch.context() as patch:
        patch.setattr(footer, "FORMAT_VERSION", 99)
        spool.update()
    assert "format version 99" in spool.update(status=1)


def test_a_second_run_is_kept_out(spool):
    with filelock.FileLock(spool.parts / ".lock"):
        assert "Another run" in spool.update(status=1)


def test_after_kills_a_rerun_gives_the_rows_of_a_clean_run(spool):
    for number in range(16):
        spool.put(f"{number}.pcap", many_flows(8000, first=(number + 1) << 16))
    spool.put("a.pcap", many_flows(80))
    command = [sys.executable, "-c", IN_SMALL_TASKS, "extract", spool.source, f"{spool.parts}/"]
    for more in (1, 2, 4):
        parts = {*spool.parts.glob("part-*.parquet")}
        process = subprocess.Popen(command)
        wait_until(lambda: len({*spool.parts.glob("part-*.parquet")} - parts) >= more)  # noqa: B023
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
