"""Outputs that are closed, full or cannot be made."""

import os
import resource
import subprocess

import pytest

import trafficfsl
from tests.support.commands import COMMAND
from trafficfsl.demo import SAMPLE
from trafficfsl.storage import shown

CAPTURE = SAMPLE / "ssh/ssh-4.pcap.gz"


def finished(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run([*COMMAND, *map(str, arguments)], **options)


def test_a_closed_standard_output_is_the_null_device():
    done = finished("hosts", CAPTURE, preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (0, "")


def test_errors_stay_out_of_the_results_when_standard_error_is_closed():
    done = finished("extract", "a.pcap", "b.pcap", preexec_fn=lambda: os.close(2))
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("arguments", [["--version"], ["methods"], ["hosts", CAPTURE]])
def test_a_full_standard_output_is_named(arguments):
    with open("/dev/full", "w") as full:
        done = finished(*arguments, stdout=full)
    message = "Error: Cannot write to standard output: No space left on device.\n"
    assert (done.returncode, done.stderr) == (1, message)


def test_a_reader_that_has_left_gets_no_traceback(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    done = finished("extract", CAPTURE, tmp_path / "o.parquet", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (1, "")


WRITERS = {
    "flows.parquet": lambda flows, model, path: trafficfsl.extract_table(SAMPLE, path),
    "parts": lambda flows, model, path: trafficfsl.extract_table(SAMPLE, f"{path}/"),
    "features.csv": lambda flows, model, path: trafficfsl.export_features(flows, path),
    "model.safetensors": lambda flows, model, path: model.save(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_failed_write_names_its_file_and_leaves_nothing(tmp_path, sample, model, name):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(trafficfsl.TrafficError) as failure:
            WRITERS[name](sample, model, tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert str(failure.value) == f"Cannot write {tmp_path / name}: File too large."
    assert isinstance(failure.value, OSError)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]


def test_an_output_below_a_file_is_named(tmp_path, model):
    (tmp_path / "file").touch()
    with pytest.raises(trafficfsl.TrafficError, match=r"file/m\.safetensors: A part of its path"):
        model.save(tmp_path / "file/m.safetensors")


@pytest.mark.parametrize(
    ("uri", "printed"),
    [
        ("abfss://pcaps@account.example/a.pcap?sig=secret", "abfss://pcaps@account.example/a.pcap"),
        ("abfs://pcaps:secret@account.example/a.pcap", "abfs://pcaps@account.example/a.pcap"),
        ("abfs://:secret@account.example/pcaps/a.pcap", "abfs://account.example/pcaps/a.pcap"),
        ("s3://key:se/cret@bucket/a.pcap?region=here", "s3://bucket/a.pcap"),
        ("s3://bucket/a@b.pcap", "s3://bucket/a@b.pcap"),
    ],
)
def test_a_uri_is_printed_whole_but_for_its_secrets(uri, printed):
    assert shown(uri) == printed
