import gzip
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from trafficfsl import TrafficError, TrafficWarning, UsageError, import_flows
from trafficfsl.extract.importers import text_tables

ROW = {"sizes": [100, 0, 1000], "directions": [1, -1, -1]}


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
        ({"sizes": "1 two 3"}, "sizes must hold"),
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


@pytest.mark.parametrize("series", ["payload", "all"])
def test_padding_is_no_packet(imported, shared, series):
    source = shared / "captures/more-reported/padded_series.jsonl"
    flows = imported("sequences", source, "--series", series)
    assert (
        flows.select("sizes", "packets_up", "packets_down").rows() == [([517, 1400, 80], 2, 1)] * 2
    )


SIGNED = np.array([[517, -1400, 80, 0], [0, 0, 90, -60]], np.int16)


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame({"sizes": SIGNED}),
        pl.DataFrame({"sizes": SIGNED, "directions": np.sign(SIGNED)}),
        pl.DataFrame({"sizes": np.abs(SIGNED), "directions": np.sign(SIGNED)}).lazy(),
        pl.DataFrame({"sizes": SIGNED}).to_arrow(),
    ],
)
def test_frames_in_memory_may_be_signed_and_padded_at_either_end(table):
    assert import_flows(table, series="all").select("sizes", "directions").rows() == [
        ([517, 1400, 80], [1, -1, 1]),
        ([90, 60], [1, -1]),
    ]


def test_a_pandas_frame_may_hold_arrays():
    table = pytest.importorskip("pandas").DataFrame({"Sizes": list(SIGNED)})
    assert import_flows(table)["sizes"].to_list() == [[517, 1400, 80], [90, 60]]


def test_sizes_that_tell_no_direction_are_refused():
    with pytest.raises(TrafficError, match="no column 'directions', and no size is negative"):
        import_flows(pl.DataFrame({"sizes": [[5, 6]], "dirs": [[1, -1]]}))


CSV = """label,start_time,protocol,sizes,gaps,mine
007,2024-03-01 10:00:00,6,"[517, -1400]","[0, 0.25]",1
café,2024-03-01 10:00:01,17,"[]","[]",2
"""


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "My flows\n\n" + CSV + "  \n,,,,,\n",
        CSV.replace("label,start_time", "Label ,Start time"),
        CSV.replace(", ", "|").replace(",", ";"),
        CSV.replace(", ", " ").replace(",", "\t").replace('"', ""),
        CSV.replace(", ", " ").replace(",", ", "),
        CSV.replace(", ", "\n  "),
        CSV.replace("\n", ",\n"),
        CSV.replace(",6,", ",TCP,").replace(",17,", ",17.0,").replace("é", "e\u0301"),
        CSV.replace("2024-03-01 10:00:00", "1709287200"),
        CSV.replace("2024-03-01 10:00:00", "1 Mar 2024 11:00 +01:00"),
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_a_csv_as_people_save_it(saved, monkeypatch, text, block):
    monkeypatch.setattr(text_tables, "BLOCK_CHARACTERS", block)
    monkeypatch.setattr(text_tables, "LINES_ABOVE_HEADER", 2)
    flows = import_flows(saved(text))
    seconds = pl.col("start_time").dt.epoch("s")
    assert flows.select("label", seconds, "protocol", "sizes", "gaps", "mine").rows() == [
        ("007", 1709287200, 6, [517, 1400], [0, 0.25], 1),
        ("café", 1709287201, 17, [], [], 2),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace('"', ""), "6 headings, but 8 cells .* put each list in quotes"),
        (
            CSV.replace("2024-03-01", "01/03/2024"),
            "row 1: in start_time, .* day or the month first",
        ),
        (CSV.replace("2024-03-01 10:00:0", "45352.4"), "start_time .* a spreadsheet's days"),
        (CSV.replace(",17,", ",17.5,"), "row 2: protocol must be a whole number"),
        (CSV.replace("517, ", "517 ... "), "sizes must hold .*, not a null or other text"),
        (CSV.replace("mine", "gaps"), "two columns 'gaps'"),
        (CSV.encode("latin-1"), "Save it as 'CSV UTF-8'"),
        (CSV.splitlines()[0], "holds no flows"),
        ("", "holds no flows"),
    ],
)
def test_a_csv_that_cannot_be_read_says_why(saved, text, message):
    with pytest.raises(TrafficError, match=message):
        import_flows(saved(text))


def test_a_folder_names_captures_and_labels_and_its_files_may_differ(saved, tmp_path):
    saved("sizes,gaps\n1 -2,0 0.5\n", "in/mail/a.csv")
    saved(gzip.compress(b'{"sizes": [3, -4], "mine": true}'), "in/web/b.jsonl.gz")
    saved("no table", "in/web/.hidden.csv")
    with pytest.warns(TrafficWarning, match="1 of 2 flows have no gaps"):
        flows = import_flows(tmp_path / "in")
    assert flows.select("capture", "label", "gaps", "mine").rows() == [
        ("mail/a.csv", "mail", [0, 0.5], None),
        ("web/b.jsonl.gz", "web", [0, 0], True),
    ]


def test_labels_come_from_a_name_or_a_column(imported, saved):
    source = saved("App name,sizes\n01,1 -2\n")
    assert imported("sequences", source, "--label", "web")["label"].to_list() == ["web"]
    assert imported("sequences", source, "--label-column", "App name")["label"].to_list() == ["01"]
    assert "no column 'ap'" in imported("sequences", source, "--label-column", "ap", status=1)


def test_a_column_for_each_packet(saved):
    text = "label;size_10;size_2;size_1;gap_1;gap_2;gap_10\n01;7;-6;5;0;0.25;0.5\n02;;-9;8;0;1;\n"
    assert import_flows(saved(text)).select("label", "sizes", "gaps").rows() == [
        ("01", [5, 6, 7], [0, 0.25, 0.5]),
        ("02", [8, 9], [0, 1]),
    ]
    with pytest.raises(TrafficError, match="row 2: sizes must hold"):
        import_flows(saved(text.replace("-9", "nine")))


def test_gaps_may_be_those_between_packets():
    flows = pl.DataFrame({"sizes": [[5, -6, 7], [], [8]], "gaps": [[0.25, 0.5], [], []]})
    assert import_flows(flows)["gaps"].to_list() == [[0, 0.25, 0.5], [], [0]]


def test_gaps_must_fit_the_duration_in_their_stated_unit():
    flows = pl.DataFrame({"sizes": [[5, -6, 7]], "gaps": [[0, 250, 500]], "duration": 0.75})
    assert import_flows(flows, gap_unit="ms")["gaps"].to_list() == [[0, 0.25, 0.5]]
    with pytest.raises(TrafficError, match=r"add up to 750 s, but the duration is 0\.75 s"):
        import_flows(flows)
    with pytest.raises(TrafficError, match="State their unit"):
        import_flows(flows.drop("duration"))
    assert import_flows(flows.drop("duration"), gap_unit="s")["gaps"].to_list() == [[0, 250, 500]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "nfstrem"}, "Did you mean 'nfstream'"),
        ({"format": "traces"}, "needs a path"),
        ({"format": "ppi", "gap_unit": "ms"}, "applies only to sequences"),
        ({"gap_unit": "h"}, "one of s, ms"),
        ({"gap_units": "s"}, "Did you mean 'gap_unit'"),
        ({"packets": 0}, "from 1 to 1024"),
    ],
)
def test_a_wrong_call_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        import_flows(pl.DataFrame([ROW]), **options)


def test_the_program_in_the_docs():
    page = (Path(__file__).parents[3] / "docs/importing.md").read_text()
    names = {}
    exec(page.split("```python\n")[1].partition("```")[0], names)
    assert names["features"].select("size_2", "gap_1").row(0) == (-1400, pytest.approx(0.02))


def test_the_series_of_a_flow_table_come_back_as_they_were(sample):
    again = import_flows(sample.drop("number"))
    unchanged = [name for name in again.columns if not name.endswith(("view", "flags", "settings"))]
    assert again.select(unchanged).equals(sample.select(unchanged))


@pytest.mark.parametrize("value", [{}, [{}], {"a": {}, "b": 1}])
def test_an_empty_object_is_kept_as_text(imported, tmp_path, value):
    flows = imported("sequences", json_lines(tmp_path, ROW | {"mine": value}, ROW))
    assert flows["mine"].to_list() == [json.dumps(value), None]


@pytest.mark.parametrize(
    "value", ["\ud800", json.loads("[" * 200 + "1" + "]" * 200)], ids=["text", "deep"]
)
def test_what_no_table_can_hold_is_an_error(imported, tmp_path, value):
    path = json_lines(tmp_path, ROW | {"mine": value})
    assert "has a column that cannot be kept" in imported("sequences", path, status=1)


def test_other_columns_of_a_csv_keep_their_digits(imported, saved):
    long = "12345678901234567890123"
    text = f"sizes,protocol,padded,long,whole,real,flag\n1;-2,GRE,007,{long}, 7,0.5,True\n"
    (flow,) = imported("sequences", saved(text)).rows(named=True)
    names = ("protocol", "padded", "long", "whole", "real", "flag")
    assert [flow[name] for name in names] == [47, "007", long, 7, 0.5, True]


def test_a_missing_label_does_not_change_the_spelling_of_the_others():
    pd = pytest.importorskip("pandas")
    table = pd.DataFrame({"sizes": [[1, -2]] * 3, "label": [10, None, 1.5]})
    assert import_flows(table)["label"].to_list() == ["10", None, "1.5"]


def test_an_output_never_becomes_part_of_its_input(imported, saved):
    folder = saved("sizes\n1;-2\n").parent
    assert "Put it outside" in imported("sequences", folder, status=2)
