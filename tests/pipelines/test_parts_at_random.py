"""Whatever befalls the captures and the runs, a folder of parts has each packet once."""

import contextlib
import functools
import gzip
import os
import random
import shutil
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest

from tests.support.captures import START, many_flows
from trafficfsl import storage
from trafficfsl.api.extracting import write_output
from trafficfsl.extract import plan
from trafficfsl.extract.parts import ledger
from trafficfsl.storage import Location

SEEDS = int(os.environ.get("TRAFFICFSL_TEST_SEEDS", "4"))
STEPS = 60
CLASSES = ("camera", "tv")
NAMES = (
    "c.pcap.2",
    "c.pcap.3",
    "c.pcap",
    "c.pcap.1",
    "c.pcap-20240301",
    "c.pcap.part",
    "c.pcap.gz",
    "d.pcap",
    "e",
)
MOST_PACKETS = 256  # packet N of recording R comes from 10.0.R.N, and is a flow of its own


class Held(NamedTuple):
    """What a file holds: the first packets of a recording."""

    recording: int
    packets: int
    is_compressed: bool = False
    is_unfinished: bool = False  # gzip is still at work


class Killed(BaseException):
    pass


@functools.cache
def bytes_of(held):
    start = START + held.recording * 60_000  # so that one of 60 packets runs into the next
    content = many_flows(held.packets, start, held.recording * MOST_PACKETS)
    content = gzip.compress(content) if held.is_compressed else content
    return content[: len(content) * 2 // 3] if held.is_unfinished else content


class Site:
    def __init__(self, folder, seed, join):
        self.random = random.Random(seed)
        self.join = join
        self.captures = folder / "in"
        self.parts = folder / "parts"
        self.files = {}
        self.recordings = 0
        self.seen = {}  # the most packets that a finished run saw, by recording
        self.labels = {}  # the labels that its files had in the last one
        for name in CLASSES:
            (self.captures / name).mkdir(parents=True)

    def write(self, path, held):
        self.files[path] = held
        (self.captures / path).write_bytes(bytes_of(held))

    def any_path(self):
        return f"{self.random.choice(CLASSES)}/{self.random.choice(NAMES)}"

    def record(self, path=None):
        """Start a new capture, perhaps over an old one."""
        self.recordings += 1
        self.write(
            path or self.any_path(), Held(self.recordings, self.random.choice([0, 1, 3, 60]))
        )

    def grow(self, path):
        held = self.files[path]
        packets = min(held.packets + self.random.choice([0, 1, 40]), MOST_PACKETS)
        self.write(path, held._replace(packets=packets, is_unfinished=False))

    def cut(self, path):
        self.write(path, self.files[path]._replace(packets=self.files[path].packets // 2))

    def move(self, path):
        os.replace(self.captures / path, self.captures / (target := self.any_path()))
        self.files[target] = self.files.pop(path)

    def copy(self, path):
        self.write(self.any_path(), self.files[path])

    def compress(self, path):
        is_unfinished = self.random.random() < 0.5
        held = self.files[path]._replace(is_compressed=True, is_unfinished=is_unfinished)
        self.write(f"{path}.gz", held)
        if not is_unfinished:
            self.delete(path)

    def delete(self, path):
        del self.files[path]
        os.remove(self.captures / path)

    def change_a_file(self):
        changes = [self.grow, self.grow, self.move, self.move, self.compress]
        changes += [self.record, self.copy, self.cut, self.delete]
        if not self.files or self.random.random() < 0.2:
            self.record()
        else:
            self.random.choice(changes)(self.random.choice(sorted(self.files)))

    def plan(self):
        (latest := self.captures / "latest.pcap").unlink(missing_ok=True)
        if self.files:
            latest.symlink_to(self.random.choice(sorted(self.files)))
        return plan.plan_extraction([self.captures], join=self.join, jobs=1)

    def run(self):
        planned = self.plan()
        files = dict(self.files)
        if files and self.random.random() < 0.3:  # a ring comes round between listing and reading
            self.record(overwritten := self.random.choice(sorted(files)))
            unsure = {files.pop(overwritten).recording, self.recordings}
        else:
            unsure = set()
        report = write_output(planned, f"{self.parts}/")
        assert all("cannot be parted" in failure for failure in report.failures.values())
        if self.join is not False:  # where the packets that no file has any more may go either way
            self.labels = {}
        at_hand = {}
        for held in files.values():
            if held.packets and not held.is_unfinished:
                self.seen[held.recording] = max(self.seen.get(held.recording, 0), held.packets)
                at_hand[held.recording] = max(at_hand.get(held.recording, 0), held.packets)
        for recording, packets in at_hand.items():
            is_whole = packets == self.seen[recording]
            self.labels[recording] = set() if is_whole or self.join is False else set(CLASSES)
        for path, held in files.items():
            self.labels.get(held.recording, set()).add(path.partition("/")[0])
        for recording in self.labels.keys() if report.failures else unsure:
            self.labels[recording] = set(CLASSES)

    def run_until_killed(self, monkeypatch):
        """Keep the folder as it is before some write, just as `kill -9` would leave it."""
        steps = iter(range(self.random.randrange(4)))
        left_behind = self.parts.with_name("left-behind")

        def or_die(operation):
            def step(*arguments):
                if next(steps, None) is None and not left_behind.exists():
                    shutil.copytree(self.parts, left_behind)
                    raise Killed
                return operation(*arguments)

            return step

        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            for module in (storage, ledger):
                patch.setattr(module, "publish", or_die(module.publish))
            patch.setattr(Location, "delete", or_die(Location.delete))
            write_output(self.plan(), f"{self.parts}/")
        if left_behind.exists():
            shutil.rmtree(self.parts)
            left_behind.rename(self.parts)
        if self.join is not False:
            self.labels = {}
        for path, held in self.files.items():  # it may have got as far as the labels
            self.labels.get(held.recording, set()).add(path.partition("/")[0])

    def check(self):
        """Read the parts as any other tool would, with no help from their footers."""
        found = {}
        for part in self.parts.glob("*.parquet"):
            for row in pq.read_table(
                part, columns=["client_ip", "label", "packets_up"]
            ).to_pylist():
                packet = tuple(map(int, row["client_ip"].split(".")[2:]))
                assert packet not in found and row["packets_up"] == 1, f"{packet} is there twice"
                found[packet] = row["label"]
        for recording, packets in self.seen.items():
            labels = {found.get((recording, number), "lost") for number in range(packets)}
            assert labels <= self.labels.get(recording, set(CLASSES)), recording


@pytest.mark.parametrize("join", [False, None, True])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_packet_that_a_run_saw_is_there_once_with_its_label(tmp_path, monkeypatch, seed, join):
    monkeypatch.setattr(plan, "TASK_BYTES", 10_000)
    site = Site(tmp_path, seed, join)
    for _ in range(STEPS):
        site.change_a_file()
        if (chance := site.random.random()) < 0.3:
            site.run()
            site.check()
        elif chance < 0.45:
            site.run_until_killed(monkeypatch)
            site.check()
    write_output(site.plan(), f"{site.parts}/")
    parts = {part: part.stat().st_ino for part in site.parts.iterdir()}
    assert write_output(site.plan(), f"{site.parts}/").flows == 0
    assert {part: part.stat().st_ino for part in site.parts.iterdir()} == parts
