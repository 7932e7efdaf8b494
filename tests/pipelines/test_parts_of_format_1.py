"""A folder that the first release wrote is added to, with no row doubled or lost."""

import gzip
import json
import os
import shutil
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
import pytest

import trafficfsl
from tests.support.captures import START, many_flows, pcap
from tests.support.commands import run
from trafficfsl.demo import SAMPLE
from trafficfsl.extract.parts.footer import LEDGER_KEY, short_hash

(RELEASED,) = (Path(__file__).parents[1] / "released/format-1/parts").glob("*.parquet")
CLASSES = ("https", "mqtt", "postgresql", "quic", "ssh")
EACH = dict.fromkeys(CLASSES, 8)


class OldFolder:
    def __init__(self, folder):
        self.captures = folder / "in"
        self.parts = folder / "parts"
        self.parts.mkdir()
        shutil.copy(RELEASED, self.parts)
        self.ledger = json.loads(pq.read_metadata(RELEASED).metadata[LEDGER_KEY.encode()])
        for name in CLASSES:
            (self.captures / name).mkdir(parents=True)
            shutil.copy(SAMPLE / name / f"{name}-4.pcap.gz", self.file(name))

    def file(self, name):
        return self.captures / name / f"{name}-4.pcap.gz"

    def as_if_written_here(self, name=RELEASED.name, **changed_columns):
        """Make the footer speak of these very files, with whatever a test has changed in it."""
        for entry in self.ledger["entries"]:
            for piece in entry["pieces"]:
                path = self.captures / piece["below"]
                piece["place"] = short_hash(os.fsencode(path))
                piece["modified"] = path.stat().st_mtime_ns
        rows = pl.read_parquet(RELEASED).with_columns(**changed_columns)
        rows.write_parquet(self.parts / name, metadata={LEDGER_KEY: json.dumps(self.ledger)})

    def grow(self, name, flows):
        whole = gzip.decompress(self.file(name).read_bytes())
        header = whole[:24]
        ethernet = bytes(12) + b"\x08\x00"
        raw_ip = many_flows(1)[40:]
        frames = [ethernet + raw_ip[:15] + bytes([n]) + raw_ip[16:] for n in range(flows)]
        more = pcap(
            frames, [START * 2] * flows, link_type=1, magic=int.from_bytes(header[:4], "little")
        )
        self.file(name).write_bytes(gzip.compress(whole + more[24:]))

    def update(self, *options):
        result = run("extract", self.captures, f"{self.parts}/", "--json", *options)
        return json.loads(result.stdout)["files"]

    def labels(self):
        return dict(pl.read_parquet(self.parts)["label"].value_counts().rows())


@pytest.fixture
def old(tmp_path):
    return OldFolder(tmp_path)


@pytest.mark.parametrize("has_moved", [False, True])
def test_its_captures_are_known_again_and_its_rows_mix_with_new_ones(old, has_moved):
    if not has_moved:
        old.as_if_written_here()
    before = trafficfsl.read_flows(old.parts)
    shutil.copy(SAMPLE / "ssh/ssh-1.pcap.gz", old.captures / "ssh")
    assert (old.update()["done"], old.update()["unchanged"]) == (1, 6)
    assert old.labels() == EACH | {"ssh": 16}
    assert pl.read_parquet(old.parts).head(40).equals(before)


def test_captures_that_come_back_later_changed_or_in_copies_are_there_once(old, tmp_path):
    old.as_if_written_here()
    os.rename(old.captures / "quic", tmp_path / "away")
    old.update()
    os.rename(tmp_path / "away", old.captures / "h3")
    old.grow("ssh", 3)
    (old.captures / "https/unfinished.gz").write_bytes(old.file("https").read_bytes()[:9000])
    (old.captures / "mqtt/plain").write_bytes(gzip.decompress(old.file("mqtt").read_bytes()))
    old.file("mqtt").unlink()
    old.file("postgresql").write_bytes(many_flows(2))
    for _ in range(2):
        old.update()
        assert old.labels() == {"https": 8, "mqtt": 8, "postgresql": 10, "h3": 8, "ssh": 11}


def test_rows_that_a_killed_run_left_twice_are_there_once(old):
    old.as_if_written_here("part-0000002-00000000.parquet")
    old.update()
    assert old.labels() == EACH


def test_a_joined_capture_takes_a_new_piece(old):
    old.ledger["recipe"]["join"] = True
    old.as_if_written_here()
    shutil.copy(SAMPLE / "ssh/ssh-1.pcap.gz", old.captures / "ssh")
    old.update("--join")
    assert old.labels() == EACH | {"ssh": 16}
    assert pl.read_parquet(old.parts)["capture"].n_unique() == len(CLASSES)


def test_its_rules_are_known_again(old, tmp_path):
    (rules := tmp_path / "rules.csv").write_text(
        "label,capture,server_name,address,port,protocol,start,end\n"
        "web,a b/*.pcap,*.Example.com,,,,,\n"
        "six,,,2001:db8::/32,,,2023-11-14 23:00,\n"
        "dns,,,192.0.2.0/24,50-53,udp,,2023-11-15\n"
        "rest,*,,,,,,\n"
    )
    old.ledger["recipe"]["labels"] = "by rules 44b0479b"  # what that release made of these
    for entry in old.ledger["entries"]:
        entry["labels"] = [None]
    old.as_if_written_here(label=pl.lit("rest"))
    assert old.update("--labels", rules)["unchanged"] == len(CLASSES)
    rules.write_text("label,port\nweb,443\n")
    result = run("extract", old.captures, f"{old.parts}/", "--labels", rules, status=1)
    assert "other settings" in result.stderr


def test_other_settings_are_refused_before_anything_is_migrated(old):
    run("extract", old.captures, f"{old.parts}/", "--packets", 9, status=1)
    assert (old.parts / RELEASED.name).read_bytes() == RELEASED.read_bytes()
