import json
import tarfile

import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run

ROW = {"sizes": [100, 0, 1000], "directions": [1, -1, -1]}


@pytest.fixture
def imported(tmp_path):
    def imported(kind, source, *options, status=0):
        result = run("import", kind, source, tmp_path / "out.parquet", *options, status=status)
        return result.stderr if status else trafficfsl.read_flows(tmp_path / "out.parquet")

    return imported


def json_lines(tmp_path, *rows):
    (path := tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_sequences_keep_their_order_and_other_columns(imported, tmp_path):
    first = ROW | {"gaps": [9, 0.5, 0.25], "label": " 7", "start_time": 1.5e9, "mine": "b"}
    second = {"sizes": [5, 6], "directions": [-1, 1], "gaps": [0, -3], "mine": "a"}
    flows = imported("sequences", json_lines(tmp_path, first, second))
    assert flows.select("mine", "label", "sizes", "gaps", "packets_down", "duration").rows() == [
        ("b", "7", [100, 1000], [0, 0.75], 2, 0.75),
        ("a", None, [5, 6], [0, 0], 1, 0),
    ]
    assert flows["start_time"][0].timestamp() == 1.5e9
    assert flows["flow_view"][1][:3].to_list() == [-5, 6, 0]


def test_what_a_source_cannot_tell_is_listed_null_and_zero(imported, tmp_path):
    pl.DataFrame([ROW]).write_parquet(tmp_path / "in.parquet")
    (flow,) = imported(
        "sequences", tmp_path / "in.parquet", "--series", "all", "--packets", 2
    ).to_dicts()
    settings = json.loads(flow["settings"])
    assert settings["view_scope"] == "series" and {"times", "tcp_flags"} < {*settings["unknown"]}
    assert (flow["sizes"], flow["gaps"], flow["tcp_flags"]) == ([100, 0], None, None)
    assert not any(flow["temporal_view"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"directions": [1, -1]}, "directions and sizes differ in length"),
        ({"directions": [1, 0, 0]}, "directions must hold"),
        ({"sizes": [1, -5, 3]}, "sizes must hold"),
        ({"sizes": [1, 2.5, 3]}, "sizes must hold"),
        ({"sizes": "1 2 3"}, "sizes must be a list"),
        ({"sizes": None}, "sizes is missing"),
        ({"gaps": [0, float("nan"), 1]}, "gaps must hold"),
        ({"start_time": 1.7e12}, "start_time must be"),
        ({"protocol": "sixish"}, "protocol must be"),
    ],
)
def test_a_wrong_value_is_named_by_row(imported, tmp_path, change, message):
    assert f"row 2: {message}" in imported(
        "sequences", json_lines(tmp_path, ROW, ROW | change), status=1
    )
    assert not (tmp_path / "out.parquet").exists()


def test_a_missing_column_gets_a_suggestion(imported, tmp_path):
    source = json_lines(tmp_path, {"size": [1], "directions": [1]})
    assert "no column 'sizes'. Did you mean 'size'?" in imported("sequences", source, status=1)


def test_mirage_as_an_archive(imported, tmp_path):
    packets = {
        "packet_dir": [0, 1, 1],
        "L4_payload_bytes": [31, 0, 9],
        "iat": [0, 1, 2],
        "TCP_win_size": [1, 2, 3],
    }
    flow = {
        "packet_data": packets,
        "flow_features": {"skew": np.nan},
        "flow_metadata": {"BF_label": "b.app"},
    }
    (tmp_path / "f.json").write_text(json.dumps({"192.0.2.1,5000,198.51.100.2,443,6": flow}))
    with tarfile.open(tmp_path / "m.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "f.json", "phone/1543251985_a.app_MIRAGE.json")
    flows = imported("mirage", tmp_path / "m.tar.gz")
    found = flows.select(
        "label", "server_port", "sizes", "directions", "gaps", "tcp_windows"
    ).rows()
    assert found == [("b.app", 443, [31, 9], [1, -1], [0, 3], [1, 3])]


def test_real_mirage_files(imported, shared):
    flows = imported("mirage", shared / "data/mirage19-sample")
    assert (len(flows), flows["label"].n_unique(), flows["capture"].n_unique()) == (49, 3, 3)


def test_appclassnet(imported, tmp_path):
    (tmp_path / "top200").mkdir()
    np.save(tmp_path / "top200/train_x.npy", np.array([[0.1, -0.5] + [0] * 18] * 2, np.float32))
    np.save(tmp_path / "top200/train_y.npy", np.array([3, 199]))
    flows = imported("appclassnet", tmp_path / "top200")
    assert flows.select("label", "split", "sizes", "directions").row(1) == (
        "199",
        "train",
        [300, 1500],
        [1, -1],
    )
