from pathlib import Path

import pandas
import polars as pl
import pyarrow.parquet as pq
import pytest

import trafficfsl
from trafficfsl.table.reading import migrated
from trafficfsl.table.settings import FORMAT_VERSION, Settings, format_version_of

RELEASED = Path(__file__).parents[1] / "released/format-1/flows.parquet"


def test_an_old_table_gets_the_columns_of_a_new_one(sample):
    old = trafficfsl.read_flows(RELEASED)
    assert old.schema == sample.drop("number").schema
    (settings,) = old["settings"].unique()
    assert format_version_of(settings) == FORMAT_VERSION
    assert Settings.from_json(settings).duplicates == "keep"
    assert len(pl.concat([old, sample.drop("number")])) == 40 + len(sample)


@pytest.mark.parametrize("read", [pl.read_parquet, pandas.read_parquet, pq.read_table])
def test_so_does_a_frame_that_another_tool_read(read):
    expected = trafficfsl.read_flows(RELEASED)
    found = migrated(pl.DataFrame(read(RELEASED)))
    assert found.columns == expected.columns
    assert found["start_time", "settings", "vlan"].equals(
        expected["start_time", "settings", "vlan"]
    )


def test_new_columns_can_be_asked_of_an_old_table_even_if_it_is_empty(tmp_path):
    assert trafficfsl.read_flows(RELEASED, ["vlan"], "dns_name IS NULL").shape == (40, 1)
    pl.read_parquet(RELEASED).clear().write_parquet(tmp_path / "empty.parquet")
    assert trafficfsl.read_flows(tmp_path / "empty.parquet", ["vlan"]).shape == (0, 1)


def test_columns_that_a_user_dropped_from_new_flows_stay_away(sample):
    assert migrated(sample.drop("client_mac")).equals(sample.drop("client_mac"))


def test_each_format_gets_only_the_columns_that_came_after_it(sample):
    second = pl.read_parquet(RELEASED.parents[1] / "format-2/flows.parquet")
    assert migrated(second).schema == sample.drop("number").schema
    assert migrated(second)["process"].null_count() == 40
    assert "vlan" not in migrated(second.drop("vlan")).columns
