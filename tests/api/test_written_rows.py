import polars as pl
import pytest

import trafficfsl
from trafficfsl.api.outputs import write_rows
from trafficfsl.storage import locate


def written(path, *frames):
    write_rows(map(pl.DataFrame, frames), locate(path))
    read = {".csv": pl.read_csv, ".jsonl": pl.read_ndjson, ".parquet": pl.read_parquet}
    return read[path.suffix](path).to_dict(as_series=False)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_a_later_inputs_values_are_not_cut_to_the_first_ones_type(tmp_path, name):
    assert written(tmp_path / name, {"mine": [1]}, {"mine": [1.5]}) == {"mine": [1, 1.5]}


@pytest.mark.parametrize("value", [1.5, "text"])
def test_parquet_takes_another_type_only_where_no_value_changes(tmp_path, value):
    path = tmp_path / "out.parquet"
    assert written(path, {"mine": [1]}, {"mine": [2.0]}, {"mine": [None]}) == {"mine": [1, 2, None]}
    with pytest.raises(trafficfsl.TrafficError, match="'mine' is Int64 in one input"):
        written(path, {"mine": [1]}, {"mine": [value]})


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_column_that_only_a_later_input_has_is_missed_aloud(tmp_path, name, caplog):
    found = written(tmp_path / name, {"both": [1], "first": ["a"]}, {"later": [3], "both": [2]})
    assert found == {"both": [1, 2], "first": ["a", None]}
    assert "Left out later" in caplog.text


def test_json_lines_keep_the_columns_of_every_input(tmp_path):
    found = written(tmp_path / "out.jsonl", {"first": [1]}, {"later": [2]})
    assert found == {"first": [1, None], "later": [None, 2]}
