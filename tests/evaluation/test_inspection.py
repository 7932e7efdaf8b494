import shlex

import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run
from trafficfsl.demo import SAMPLE


def pitfalls(flows, tmp_path, where=None):
    flows.write_parquet(tmp_path / "t.parquet")
    return trafficfsl.inspect(tmp_path / "t.parquet", where=where).pitfalls


def test_a_table_and_a_model_are_described(sample, model_path, tmp_path):
    sample.write_parquet(tmp_path / "t.parquet")
    shown = " ".join(run("inspect", tmp_path / "t.parquet").stdout.split())
    assert all(
        text in shown for text in ("Flows: 320", "TCP 288, UDP 32", "redis 32 32 4", "localhost")
    )
    shown = " ".join(run("inspect", model_path).stdout.split())
    assert all(text in shown for text in ("Method: fingerprint", "packets 64", "redis 16 2"))


def test_captures_are_described_as_their_table_is(model_path):
    assert trafficfsl.inspect(SAMPLE / "redis").facts["Flows"] == "32"
    assert "Leave out --where" in run("inspect", model_path, "--where", "x = 1", status=2).stderr


def test_a_clean_table_has_no_pitfalls(applications, tmp_path):
    assert pitfalls(applications, tmp_path) == []


IS_ONE = pl.col("label") == "app01"
IS_SOME = pl.int_range(pl.len()) % 4 == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"server_port": pl.when(IS_SOME).then(5353)}, "25% of the flows are LAN chatter"),
        ({"server_ip": pl.when(IS_SOME).then(pl.lit("ff02::fb"))}, "LAN chatter"),
        (
            {
                name: pl.when(IS_SOME).then([1]).otherwise(name)
                for name in ("sizes", "directions", "gaps")
            },
            "also occurs under another label",
        ),
    ],
)
def test_each_pitfall_is_found_and_its_filter_mends_it(applications, tmp_path, change, words):
    flows = applications.with_columns(**change)
    (found,) = pitfalls(flows, tmp_path)
    assert words in found.finding and shlex.split(found.option) == ["--where", found.where]
    assert pitfalls(flows, tmp_path, found.where) == []
    assert len(trafficfsl.read_flows(tmp_path / "t.parquet", where=found.where)) == 1800
    assert "keeps 1,800 of 2,400 usable flows (75%), and at least 75% of each" in found.keeps


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"server_port": pl.when(IS_ONE | IS_SOME).then(53)}, "too little of app01 (0.0%)"),
        (
            {
                name: pl.when(IS_ONE | IS_SOME).then([1]).otherwise(name)
                for name in ("sizes", "directions", "gaps")
            },
            "too little of app01 (0.0%)",
        ),
        (
            {"capture": pl.when(IS_ONE).then(pl.lit("x")).otherwise("capture")},
            "one capture each: app01",
        ),
        (
            {"protocol": 6, "sizes": pl.col("sizes") * pl.when(IS_ONE).then(9).otherwise(1)},
            "1 of 20 have segments merged by offload: app01",
        ),
    ],
)
def test_no_filter_is_proposed_that_destroys_a_class(applications, tmp_path, change, words):
    found, *_ = pitfalls(applications.with_columns(**change), tmp_path)
    assert words in found.finding + found.remedy
    assert found.where is None
