"""A folder that the second release wrote is added to, with no row doubled or lost."""

import json
import shutil
from pathlib import Path

import polars as pl

import trafficfsl
from tests.support.commands import run
from trafficfsl.demo import SAMPLE
from trafficfsl.table.schema import SCHEMA

RELEASED = Path(__file__).parents[1] / "released/format-2/parts"


def test_its_captures_are_known_again_and_its_rows_mix_with_new_ones(tmp_path):
    parts = shutil.copytree(RELEASED, tmp_path / "parts")
    before = trafficfsl.read_flows(parts)
    for name in (*before["capture"].unique(), "ssh/ssh-1.pcap.gz"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SAMPLE / name, tmp_path / "in" / name)

    files = json.loads(run("extract", tmp_path / "in", f"{parts}/", "--json").stdout)["files"]

    assert (files["done"], files["unchanged"]) == (1, 5)
    after = pl.read_parquet(parts)  # which other tools can do only if all parts have one schema
    assert after.columns == SCHEMA.names
    assert len(after) == 48
    assert after.head(40).equals(before)
