import json
import tarfile

import numpy as np
import pytest

from trafficfsl import TrafficError, TrafficWarning, import_flows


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


@pytest.mark.parametrize("series", ["payload", "all"])
def test_appclassnet_is_padded_with_zeros(imported, tmp_path, series):
    (tmp_path / "top200").mkdir()
    np.save(tmp_path / "top200/train_x.npy", np.array([[0.1, -0.5] + [0] * 18] * 2, np.float32))
    np.save(tmp_path / "top200/train_y.npy", np.array([3, 199]))
    flows = imported("appclassnet", tmp_path / "top200", "--series", series)
    found = flows.select("label", "split", "sizes", "directions", "packets_up").row(1)
    assert found == ("199", "train", [300, 1500], [1, -1], 1)


@pytest.fixture
def traces(tmp_path):
    def traces(**arrays):
        np.savez_compressed(tmp_path / "sites.npz", **arrays)
        return import_flows(tmp_path / "sites.npz", "traces")

    return traces


@pytest.mark.parametrize("order", ["C", "F"])
def test_traces_of_directions_are_cells(traces, order):
    data = np.array([[1, -1, -1, 0], [1, 1, 0, 0]], np.int8, order=order)
    flows = traces(data=data, labels=np.array(["a.org", "b.org"]))
    assert flows.select("capture", "label", "sizes", "directions", "gaps").rows() == [
        ("sites.npz#1", "a.org", [512] * 3, [1, -1, -1], None),
        ("sites.npz#2", "b.org", [512] * 2, [1, 1], None),
    ]


def test_traces_of_times_keep_the_cell_at_time_zero(traces):
    flows = traces(X=np.array([[[0, -0.5, 0.75, 0]], [[0.25, -1.5, 0, 0]]]), y=np.array([3.0, 0]))
    assert flows.select("label", "directions", "gaps").rows() == [
        ("3", [1, -1, 1], [0, 0.5, 0.25]),
        ("0", [1, -1], [0, 1.25]),
    ]


def test_traces_of_sizes_with_one_column_a_site(traces):
    flows = traces(X=np.array([[517, -1400, 80, 0]]), y=np.array([[0, 0, 1]]))
    assert flows.select("label", "sizes", "directions").rows() == [
        ("2", [517, 1400, 80], [1, -1, 1])
    ]


def test_long_traces_are_cut_and_counted_whole(traces):
    data = np.ones((300, 5000), np.int8)
    data[:100, 1000:] = 0
    with pytest.warns(TrafficWarning, match="200 of 300 flows were cut at 1,024"):
        flows = traces(X=data, y=np.arange(300))
    assert flows["label"].to_list() == [str(number) for number in range(300)]
    assert (len(flows["sizes"][-1]), flows["packets_up"][-1]) == (1024, 5000)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": [[1, -1]], "y": np.array(["a"], object)}, "y is pickled"),
        ({"X": [[1, -1]], "y": [[1, 1, 0]]}, "row 1: a flow has one label"),
        ({"X": [[1, -1]], "y": [1, 2]}, "1 traces, but 2 labels"),
        ({"X": [[0.5, -0.1, 0.3, -0.2]]}, "neither times in seconds nor sizes"),
        ({"X": [[1, -20, 300, -4000]]}, "neither times in seconds nor sizes"),
        ({"X": [[1, np.nan]]}, "finite"),
        ({"X": np.ones((1, 2, 5))}, "not a row"),
        ({"mine": [[1]]}, "holds the arrays mine"),
    ],
)
def test_traces_that_cannot_be_read_say_why(traces, arrays, message):
    with pytest.raises(TrafficError, match=message):
        traces(**arrays)
