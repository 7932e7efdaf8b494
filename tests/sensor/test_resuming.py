import contextlib
import errno
import itertools
import os
import random
import subprocess
import sys
import time

import pytest

import trafficfsl
from tests.support.commands import run, wait_until
from tests.support.sensing import (
    MORNING,
    SECOND,
    events_in,
    of_action,
    pieces,
    timeless,
    write,
)
from trafficfsl.sensor import storing, watching

# Checkpoints all the time, so that a kill can fall before, inside and after one.
RESTLESS = (
    "import trafficfsl.sensor.watching as w, trafficfsl.cli as c; "
    "w.FIRST_CHECKPOINT_SECONDS = w.SOONEST_CHECKPOINT_SECONDS = 0.05; "
    "w.CHECKPOINT_SHARE = 1; c.main()"
)


@pytest.fixture(scope="module")
def site(model_path, tmp_path_factory):
    """A folder with eight busy turns of the hour, and the events of an undisturbed run."""
    folder = tmp_path_factory.mktemp("site")
    shifts = [(3600 * hour - 150) * SECOND for hour in range(1, 9)]
    records = [(time + shift, rest) for shift in shifts for time, rest in MORNING()]
    for number, piece in enumerate(pieces(records, 150)):
        write(folder / f"{number}.pcap", piece)
    events = timeless(trafficfsl.watch(model_path, folder, once=True))
    assert len(of_action(events, "activity-ended")) == 8 * 12
    return folder, events


@pytest.fixture
def restless(monkeypatch):
    monkeypatch.setattr(watching, "FIRST_CHECKPOINT_SECONDS", 0.05)
    monkeypatch.setattr(watching, "SOONEST_CHECKPOINT_SECONDS", 0.05)
    monkeypatch.setattr(watching, "CHECKPOINT_SHARE", 1)


def test_kills_at_random_points_change_no_event(model_path, site, tmp_path):
    folder, expected = site
    output = tmp_path / "events.jsonl"
    options = ["--input", folder, "--state", tmp_path / "state", "-o", output, "--once"]
    command = [sys.executable, "-c", RESTLESS, "watch", model_path, *options]
    chance = random.Random(os.environ.get("TRAFFICFSL_TEST_SEEDS"))
    kills = 0
    for _ in range(4):
        goal = len(events_in(output)) + chance.randrange(1, 30)
        with subprocess.Popen(command) as process:
            wait_until(lambda: len(events_in(output)) >= goal or process.poll() is not None)  # noqa: B023
            time.sleep(chance.random() / 20)
            process.kill()
        kills += process.returncode == -9 and len(events_in(output)) < len(expected)
    with output.open("ab") as file:
        file.write(b'{"@timestamp":"2024-')  # as a power cut leaves it
    for _ in range(2):
        run("watch", model_path, *options)
        assert timeless(events_in(output)) == expected
    assert kills


def test_a_loop_that_breaks_goes_on_after_its_last_event(model_path, site, tmp_path, restless):
    folder, expected = site
    found = []
    for count in (1, 70, 90, None):
        with contextlib.closing(trafficfsl.watch(model_path, folder, tmp_path, True)) as events:
            found += itertools.islice(events, count)
    assert timeless(found) == expected
    assert not (tmp_path / storing.GIVEN_NAME).exists()


@pytest.mark.parametrize("failing", ["events.jsonl", "checkpoint"])
def test_a_full_disk_loses_nothing(model_path, site, tmp_path, monkeypatch, restless, failing):
    folder, expected = site
    output = tmp_path / "events.jsonl"
    options = ["--input", folder, "--state", tmp_path / "state", "-o", output, "--once"]
    naming_the_cure = storing._naming_the_cure

    @contextlib.contextmanager
    def filling_up(path):
        with naming_the_cure(path):
            if path.name == failing and len(events_in(output)) > 50:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            yield

    with monkeypatch.context() as patch:
        patch.setattr(storing, "_naming_the_cure", filling_up)
        assert "No space left" in run("watch", model_path, *options, status=1).stderr
    run("watch", model_path, *options)
    assert timeless(events_in(output)) == expected


def test_a_checkpoint_of_another_version_still_keeps_the_place(model_path, morning, tmp_path):
    options = ["watch", model_path, "--input", morning, "--state", tmp_path, "--once"]
    assert run(*options).stdout
    content = (tmp_path / "checkpoint").read_bytes()
    (tmp_path / "checkpoint").write_bytes(content.replace(b'"layout": "', b'"layout": "x', 1))
    result = run(*options)
    assert "another version" in result.stderr and result.stdout == ""


def test_a_checkpoint_that_others_may_write_is_not_opened(model_path, morning, tmp_path):
    options = ["watch", model_path, "--input", morning, "--state", tmp_path, "--once"]
    run(*options)
    (tmp_path / "checkpoint").chmod(0o666)
    assert "others may write" in run(*options, status=1).stderr


def test_a_second_sensor_is_kept_out(model_path, morning, tmp_path):
    with contextlib.closing(trafficfsl.watch(model_path, morning, tmp_path)) as first:
        next(first)
        with pytest.raises(trafficfsl.TrafficError, match="Another sensor"):
            next(trafficfsl.watch(model_path, morning, tmp_path))


def test_events_are_added_to_no_other_kind_of_file(model_path, morning, tmp_path):
    (notes := tmp_path / "notes.jsonl").write_text('{"mine": 1}')
    result = run("watch", model_path, "--input", morning, "-o", notes, "--once", status=1)
    assert "other than events" in result.stderr and notes.read_text() == '{"mine": 1}'
