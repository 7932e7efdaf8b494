import json
import random

import duckdb
import pandas
import polars as pl
import pyarrow.parquet as pq
import pytest

import trafficfsl
from tests.support.commands import run
from trafficfsl.demo import SAMPLE
from trafficfsl.table.sampling import sample_classes


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    run("extract", SAMPLE, path := tmp_path_factory.mktemp("table") / "flows [1].parquet")
    return path


def test_the_command_and_python_give_one_table(table, sample):
    assert trafficfsl.read_flows(table).equals(sample.drop("number"))
    assert sum(batch.num_rows for batch in trafficfsl.iter_flows(table)) == len(sample)


def test_other_tools_read_it_alone(table, sample):
    assert pandas.read_parquet(table)["flow_view"][0].shape == (32,)
    assert pl.read_parquet(table, glob=False).schema["flow_view"] == pl.Array(pl.Float32, 32)
    total = duckdb.execute(
        "select sum(list_sum(sizes)) from read_parquet(?)", [str(table)]
    ).fetchone()
    assert total == (sample["sizes"].list.sum().sum(),)


def test_its_metadata_names_the_features_and_counts_the_frames(table, sample):
    metadata = pq.read_metadata(table).metadata
    names = [
        name for view in json.loads(metadata[b"trafficfsl.features"]).values() for name in view
    ]
    assert len({*names}) == 128
    used = (sample["packets_up"] + sample["packets_down"]).sum()
    assert json.loads(metadata[b"trafficfsl.frames"]) == {"read": used, "used": used, "skipped": {}}


def test_where_may_use_columns_that_are_not_kept(table):
    flows = trafficfsl.read_flows(table, ["label"], "server_port = 5432")
    assert flows.columns == ["label"] and {*flows["label"]} == {"postgresql"}
    with pytest.raises(trafficfsl.UsageError, match="Did you mean 'server_port'"):
        trafficfsl.read_flows(table, ["label"], "serverport = 5432")


def test_captures_of_two_tables_stay_apart(table, sample, tmp_path):
    sample.write_parquet(tmp_path / "other.parquet")
    assert trafficfsl.read_flows([table, tmp_path / "other.parquet"])["capture"].n_unique() == 80


def test_damaged_foreign_and_newer_tables_are_told_apart(table, sample, tmp_path):
    (tmp_path / "cut.parquet").write_bytes(table.read_bytes()[:5000])
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "foreign.parquet")
    sample.with_columns(settings=pl.lit('{"format_version": 99}')).write_parquet(
        tmp_path / "new.parquet"
    )
    for name, message in (
        ("cut", "damaged"),
        ("foreign", "no flow table"),
        ("new", "Upgrade"),
        ("absent", "not exist"),
    ):
        with pytest.raises(trafficfsl.TrafficError, match=message):
            trafficfsl.read_flows(tmp_path / f"{name}.parquet")


def test_no_flipped_bit_is_read_as_other_data(tmp_path):
    run("extract", SAMPLE / "ssh/ssh-1.pcap.gz", path := tmp_path / "flows.parquet")
    whole = path.read_bytes()
    expected = trafficfsl.read_flows(path)
    refused = 0
    for bit in random.Random(0).sample(range(8 * len(whole)), 300):
        damaged = bytearray(whole)
        damaged[bit // 8] ^= 1 << bit % 8
        path.write_bytes(damaged)
        try:
            assert trafficfsl.read_flows(path).equals(expected), bit
        except trafficfsl.TrafficError:
            refused += 1
    assert refused > 200


def test_a_table_that_a_user_has_changed_with_pyarrow_is_not_damaged(table, tmp_path):
    for rows in (pq.read_table(table), pq.ParquetFile(table).read()):
        pq.write_table(rows.drop_columns("ja4")[:5], tmp_path / "mine.parquet")
        assert len(trafficfsl.read_flows(tmp_path / "mine.parquet")) == 5


def test_sampling_is_even_and_keeps_small_classes_and_rare_payloads_whole():
    frame = pl.DataFrame({"label": ["big"] * 50_000 + ["small"] * 7}).with_row_index()
    frame = frame.with_columns(sizes=pl.when(pl.col("index") % 10_000 == 1).then([9]).otherwise([]))
    sample = sample_classes(frame.iter_slices(1000), 500, seed=0)
    assert dict(sample["label"].value_counts().rows()) == {"big": 505, "small": 7}
    assert sample["index"].is_sorted() and 22_000 < sample["index"].mean() < 28_000


def test_a_table_saved_among_captures_does_not_hide_them(table, model, tmp_path):
    (tmp_path / "flows.parquet").write_bytes(table.read_bytes())
    (tmp_path / "ssh").symlink_to(SAMPLE / "ssh")
    assert sum(map(len, trafficfsl.iter_predictions(model, tmp_path))) == 32


def test_frames_are_read_like_tables_and_one_column_needs_no_list(table):
    flows = trafficfsl.read_flows(table)
    assert trafficfsl.read_flows(flows, columns="label").equals(flows.select("label"))


def test_an_empty_path_is_not_the_current_folder(tmp_path):
    assert "A path is empty" in run("extract", "", tmp_path / "o.parquet", status=2).stderr
