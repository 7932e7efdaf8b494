"""An output appears whole, is never lost, and replaces only its own kind."""

import csv
import json
import multiprocessing
import os
from datetime import timedelta

import polars as pl
import pytest
from pyarrow import fs

import trafficfsl
from tests.support.captures import START, many_flows
from tests.support.commands import run
from tests.support.s3 import Refusing
from trafficfsl.api import extracting
from trafficfsl.api.outputs import as_csv, as_json_lines
from trafficfsl.demo import SAMPLE
from trafficfsl.storage import Location, whole_or_nothing

CAPTURE = SAMPLE / "ssh/ssh-1.pcap.gz"


def in_a_store(path, **refusals):
    return Location(Refusing(fs.LocalFileSystem(), **refusals), str(path), f"store://{path.name}")


TOO_LARGE = {"move": OSError("larger than the maximum size for a copy source")}
NO_RENAME = {"move": NotImplementedError("no hierarchical namespace")}
NO_DELETE = dict.fromkeys(("move", "delete_file"), PermissionError("access denied"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.stat().st_size}


@pytest.mark.parametrize("refusals", [TOO_LARGE, NO_RENAME, NO_DELETE])
def test_a_store_that_cannot_move_gets_the_output(tmp_path, refusals):
    (tmp_path / "out").write_bytes(b"earlier")
    with whole_or_nothing(in_a_store(tmp_path / "out", **refusals)) as file:
        file.write(b"finished")
    assert contents(tmp_path) == {"out": b"finished"}


def test_an_output_that_cannot_be_copied_either_is_kept_and_named(tmp_path):
    target = in_a_store(
        tmp_path / "out", open_input_file=PermissionError("access denied"), **NO_DELETE
    )
    with (
        pytest.raises(trafficfsl.TrafficError, match="is whole in") as error,
        whole_or_nothing(target) as file,
    ):
        file.write(b"finished")
    ((name, content),) = contents(tmp_path).items()
    assert name in str(error.value) and content == b"finished"


def test_a_role_that_may_not_delete_keeps_a_folder_of_parts(tmp_path, monkeypatch):
    (parts := tmp_path / "parts").mkdir()
    monkeypatch.setattr(extracting, "locate", lambda _: in_a_store(parts, **NO_DELETE))
    for flows in (5, 9):
        (tmp_path / "a.pcap").write_bytes(many_flows(flows, START))
        run("extract", tmp_path / "a.pcap", "parts/")
    assert len(pl.read_parquet(parts)) == 9


def test_a_file_is_on_the_disk_before_it_replaces_another(tmp_path, monkeypatch):
    (target := tmp_path / "out").write_bytes(b"earlier")
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file), target.read_bytes()))
    )
    with whole_or_nothing(target) as file:
        file.write(b"finished")
    assert [(status.st_ino, there) for status, there in synced] == [
        (target.stat().st_ino, b"earlier"),
        (tmp_path.stat().st_ino, b"finished"),
    ]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_predictions_replace_only_predictions(model_path, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    for by in ((), ("--by", "capture"), ()):
        run("predict", model_path, CAPTURE, "-o", path, *by)
    mine = pl.DataFrame({"label": ["prediction"], "port": [443]})
    {"csv": mine.write_csv, "jsonl": mine.write_ndjson, "parquet": mine.write_parquet}[suffix](path)
    before = path.read_bytes()
    assert "Choose another" in run("predict", model_path, CAPTURE, "-o", path, status=1).stderr
    assert path.read_bytes() == before


def test_columns_of_any_type_reach_a_csv_file_as_harmless_text():
    own = {
        "=sum": pl.Series(["=1+1"], dtype=pl.Categorical),
        "pair": pl.Series([[1, 2]], dtype=pl.Array(pl.Int8, 2)),
        "record": [{"a": [1]}],
        "span": [timedelta(seconds=90)],
    }
    assert list(csv.reader(as_csv(pl.DataFrame(own), with_header=True).decode().splitlines())) == [
        ["'=sum", "pair", "record", "span"],
        ["'=1+1", "1 | 2", "{'a': [1]}", "0:01:30"],
    ]


def test_bytes_are_written_in_hex():
    frame = pl.DataFrame({"raw": [b"\xff"], "deep": [{"all": [b"\x01"]}]})
    assert json.loads(as_json_lines(frame)) == {"raw": "ff", "deep": {"all": ["01"]}}
    assert as_csv(frame.select("raw"), with_header=False) == b'"ff"\n'


def test_flows_replace_no_other_table(tmp_path):
    pl.DataFrame({"sizes": [[1]]}).write_parquet(path := tmp_path / "mine.parquet")
    assert "no flow table" in run("extract", CAPTURE, path, status=1).stderr


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_says_why_it_cannot_work(sample):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        result = pool.apply_async(trafficfsl.extract_flows, [CAPTURE])
        with pytest.raises(trafficfsl.TrafficError, match="spawn"):
            result.get(timeout=60)
