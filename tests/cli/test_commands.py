import csv
import json
import os
import pty
import resource
import signal
import subprocess
import sys

import polars as pl
import pytest

import trafficfsl
from tests.support.captures import many_flows, pcap, udp
from tests.support.commands import run, start, wait_until
from trafficfsl.cli import COMMANDS
from trafficfsl.demo import SAMPLE

CAPTURE = SAMPLE / "ssh/ssh-4.pcap.gz"


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "trafficfsl", *map(str, arguments)]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in listed.splitlines()}


def test_nothing_heavy_is_imported_without_need(tmp_path, model_path):
    assert not imported_by("--help") & {"numpy", "pyarrow", "rich"}
    extracting = imported_by("extract", SAMPLE, tmp_path / "o.parquet")
    assert "pyarrow" in extracting and not extracting & {"torch", "numba", "polars", "pandas"}
    assert not imported_by("predict", model_path, CAPTURE) & {"torch", "sklearn"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_shows_an_example(command):
    assert f"trafficfsl {command}" in run(command, "--help").stdout.partition("Example")[2]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["extrct"], 2, "Did you mean 'extract'?"),
        (["extract", "a.pcap", "b.pcap"], 2, "must end in .parquet"),
        (["extract", "absent", "o.parquet"], 1, "absent does not exist"),
        (["extract", ".", "o.parquet"], 1, "Found no capture"),
        (["extract", SAMPLE, "o.parquet", "--idle-timeout", "0"], 2, "more than 0"),
        (["extract", SAMPLE, "o.parquet", "--labels", "filenames"], 2, "Did you mean 'filename'?"),
        (["fit", SAMPLE, "--method", "cl-metaflo"], 2, "Did you mean 'cl-metaflow'?"),
        (["fit", SAMPLE, "--where", "lable = 'a'"], 2, "Did you mean 'label'?"),
        (["fit", SAMPLE, "--where", "label ="], 2, "fails"),
        (["fit", SAMPLE, "--epochs", "many"], 2, "whole number"),
        (["fit", CAPTURE], 1, "no labels"),
        (["evaluate", SAMPLE, "--ways", "11"], 1, "Lower --ways"),
        (["predict", CAPTURE, CAPTURE], 1, "is no model"),
        (["predict", "m", CAPTURE, "-o", "out.txt"], 2, "must end in"),
    ],
)
def test_a_mistake_gets_a_message_and_writes_nothing(
    tmp_path, monkeypatch, arguments, status, message
):
    monkeypatch.chdir(tmp_path)
    assert message in run(*arguments, status=status).stderr and not os.listdir()


def test_no_output_replaces_a_file_of_another_kind(tmp_path, monkeypatch, model_path):
    monkeypatch.chdir(tmp_path)
    run("extract", SAMPLE, "flows.parquet")
    run("fit", "flows.parquet")
    (tmp_path / "capture.parquet").write_bytes(pcap([udp()]))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run("fit", "flows.parquet", status=1)
    run("fit", "flows.parquet", "-o", "flows.parquet", status=1)
    run("predict", model_path, "flows.parquet", "-o", "flows.parquet", status=1)
    run("extract", SAMPLE, "capture.parquet", status=1)
    run("extract", "model.safetensors", "flows.parquet", status=1)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_bad_capture_spoils_only_itself(tmp_path, model_path):
    (bad := tmp_path / "bad.pcap").write_bytes(b"no capture")
    result = run("extract", bad, CAPTURE, tmp_path / "o.parquet", "--json", status=1)
    summary = json.loads(result.stdout)
    assert (summary["files"]["done"], summary["files"]["failed"], summary["flows"]) == (1, 1, 8)
    assert (
        "bad.pcap is not a capture" in result.stderr
        and len(pl.read_parquet(tmp_path / "o.parquet")) == 8
    )
    assert len(run("predict", model_path, bad, CAPTURE, status=1).stdout.splitlines()) == 8
    with pytest.warns(trafficfsl.TrafficWarning, match="bad.pcap"):
        assert len(trafficfsl.extract_flows([bad, CAPTURE], keep_going=True)) == 8


@pytest.mark.parametrize("mishap", ["full disk", "interrupt"])
def test_a_mishap_leaves_the_previous_output_alone(tmp_path, mishap):
    (tmp_path / "big.pcap").write_bytes(many_flows(400_000))
    run("extract", CAPTURE, output := tmp_path / "out/o.parquet")
    before = output.read_bytes()
    process = start("extract", tmp_path / "big.pcap", output)
    if mishap == "full disk":
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (10**6, 10**6))
    else:
        wait_until(lambda: len(os.listdir(output.parent)) > 1)
        process.send_signal(signal.SIGINT)
    assert process.communicate()[1].decode().startswith("Error: ") and process.returncode in (
        1,
        130,
    )
    assert os.listdir(output.parent) == ["o.parquet"] and output.read_bytes() == before


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_each_kind_of_prediction_file(tmp_path, model_path, suffix):
    run("predict", model_path, CAPTURE, "--explain", "-o", path := tmp_path / f"p.{suffix}")
    read = {"parquet": pl.read_parquet, "csv": pl.read_csv, "jsonl": pl.read_ndjson}[suffix]
    assert read(path)["nearest"].to_list() == ["ssh"] * 8


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    process = start(
        *arguments,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"COLUMNS": "200", "TERM": "xterm"},
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # at its end
        while True:
            shown += terminal.read(4096)
    assert process.wait() == 0, shown
    return shown.decode()


def test_a_hostile_label_stays_text(tmp_path, model_path):
    label = "=cmd|[blink]\x1b]0;x\x07\x9b"
    run(
        "enroll",
        model_path,
        CAPTURE,
        "--replace",
        "--label",
        label,
        "-o",
        model := tmp_path / "m.safetensors",
    )
    run("predict", model, CAPTURE, "-o", tmp_path / "p.csv")
    with (tmp_path / "p.csv").open() as file:
        assert next(csv.DictReader(file))["nearest"] == "'" + label
    lines = run("predict", model, CAPTURE).stdout
    assert json.loads(lines.split("\n")[0])["nearest"] == label and "\x9b" not in lines
    for shown in (on_a_terminal("predict", model, CAPTURE), run("inspect", model).stdout):
        assert r"=cmd|[blink]\x1b]0;x\x07\x9b" in shown


def test_progress_shows_only_on_a_terminal(tmp_path):
    assert "Extracting" in on_a_terminal("extract", SAMPLE, tmp_path / "o.parquet")
    assert start("extract", SAMPLE, tmp_path / "o.parquet").communicate()[1] == b""


def test_a_label_prints_in_an_ascii_locale(tmp_path, model_path):
    arguments = "enroll", model_path, CAPTURE, "--label", "café", "-o", tmp_path / "m.safetensors"
    assert (
        rb"caf\xe9"
        in start(*arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"}).communicate()[0]
    )


def test_file_names_need_not_be_text(tmp_path, model_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    (folder / os.fsdecode(b"\xff.pcap")).write_bytes(CAPTURE.read_bytes())
    verdict = json.loads(run("predict", model_path, folder, "--by", "capture").stdout)
    assert (verdict["capture"], verdict["prediction"]) == (r"\udcff.pcap", "ssh")


@pytest.mark.parametrize("name", ["flows.parquet", "parts/"])
def test_python_writes_what_the_command_writes(tmp_path, name):
    printed = run("extract", SAMPLE / "ssh", f"{tmp_path}/command-{name}", "--json").stdout
    summary = trafficfsl.extract_table(SAMPLE / "ssh", f"{tmp_path}/python-{name}")
    assert summary == json.loads(printed)
    written = trafficfsl.read_flows(f"{tmp_path}/python-{name}")
    assert len(written) == 32
    assert written.equals(trafficfsl.read_flows(f"{tmp_path}/command-{name}"))
