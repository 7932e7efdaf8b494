import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run
from trafficfsl.table.schema import VIEW_COLUMNS


def test_each_feature_is_a_named_column_in_the_order_of_the_views(sample):
    features = trafficfsl.feature_frame(sample)
    assert len({*features.columns}) == 128
    assert {*features.dtypes} == {pl.Float32}
    views = np.hstack([sample[name].to_numpy() for name in VIEW_COLUMNS])
    np.testing.assert_array_equal(features.to_numpy(), views)
    assert features["packets_down"].to_list() == sample["packets_down"].to_list()
    assert trafficfsl.feature_frame(sample.to_pandas()).equals(features)
    assert trafficfsl.feature_frame(sample.clear()).schema == features.schema


@pytest.mark.parametrize(("name", "read"), [("f.csv", pl.read_csv), ("f.parquet", pl.read_parquet)])
def test_export_writes_them_after_the_capture_and_label(sample, tmp_path, name, read):
    sample.write_parquet(table := tmp_path / "flows.parquet")
    output = tmp_path / name
    run("export", table, output)
    assert read(output).columns[:3] == ["capture", "label", "size_1"]
    run("export", table, output, "--columns", "server_port", "--where", "label = 'ssh'")
    features = trafficfsl.feature_frame(sample.filter(label="ssh"))
    exported = read(output)
    assert exported.columns[2] == "server_port"
    assert exported.select(features.columns).cast(pl.Float32).equals(features)


def test_export_replaces_nothing_but_an_export(sample, tmp_path):
    sample.write_parquet(table := tmp_path / "flows.parquet")
    (rules := tmp_path / "rules.csv").write_text("label,port\nweb,443\n")
    for other in (table, rules):
        assert "holds something else" in run("export", table, other, status=1).stderr
    misspelled = run("export", table, tmp_path / "f.csv", "--columns", "server_prot", status=2)
    assert "Did you mean 'server_port'?" in misspelled.stderr
    assert not (tmp_path / "f.csv").exists()


@pytest.mark.parametrize("name", ["*", "^a.*$"])
def test_a_columns_name_is_no_pattern(sample, model, name):
    flows = sample.hstack([pl.Series(name, range(len(sample)))])
    assert trafficfsl.read_flows(flows).columns == flows.columns
    assert len(trafficfsl.feature_frame(flows)) == len(flows)
    assert model.predict(flows).get_column(name).to_list() == list(range(len(sample)))
