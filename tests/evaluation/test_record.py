import hashlib
import json

import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run

OPTIONS = ("--method", "bag-of-sizes", "--shots", 2, "--episodes", 5, "--seed", 3)
HOSTILE = "=1&{\\input x}%_"


@pytest.fixture
def table(applications, tmp_path):
    flows = applications.filter(pl.col("label") < "app05")
    flows.with_columns(pl.col("label").replace("app00", HOSTILE)).write_parquet(
        tmp_path / "t.parquet"
    )
    return tmp_path / "t.parquet"


def test_a_record_states_all_that_a_result_came_from_and_repeats_it(table, tmp_path):
    chosen = ("--max-flows", 50, "--where", "capture NOT LIKE '%/0'")
    episodes = tmp_path / "episodes.parquet"
    shown = run("evaluate", table, *OPTIONS, *chosen, "--json", "--episodes-out", episodes).stdout
    record = json.loads(shown)["record"]
    assert record["inputs"]["flows"][0]["sha256"] == [
        hashlib.sha256(table.read_bytes()).hexdigest()
    ]
    assert (record["version"], record["seed"]) == (trafficfsl.__version__, 3)
    assert record["sampling"] == {"flows": {"usable": 500, "used": 250}}
    assert record["options"]["bag-of-sizes"]["max_flows"] == 50
    (saved := tmp_path / "run.json").write_text(shown)
    for source in (saved, episodes):
        again = run("evaluate", "--repeat", source, "--json")
        assert json.loads(again.stdout)["results"] == json.loads(shown)["results"]
        assert "Every number is the same" in again.stderr
    moved = table.rename(tmp_path / "moved.parquet")
    assert "is the same" in run("evaluate", moved, "--repeat", saved).stderr
    assert "Leave out seed" in run("evaluate", "--repeat", saved, "--seed", 1, status=2).stderr
    saved.write_text(shown.replace('"seed": 3', '"seed": 4'))
    assert "The numbers differ" in run("evaluate", moved, "--repeat", saved).stderr
    pl.read_parquet(moved).head(599).write_parquet(table)
    assert "its checksum differs" in run("evaluate", "--repeat", saved, status=1).stderr
    assert "holds no record" in run("evaluate", "--repeat", table, status=1).stderr


def test_a_frame_is_summed_by_its_content_and_must_be_given_again(table, tmp_path):
    flows = pl.read_parquet(table)
    first = trafficfsl.evaluate(flows, {"mine": "input-nn"}, shots=range(1, 3), episodes=3)
    (saved := tmp_path / "run.json").write_text(json.dumps(first.to_dict()))
    with pytest.raises(trafficfsl.UsageError, match="flows as Python objects"):
        trafficfsl.evaluate(repeat=saved)
    assert (
        trafficfsl.evaluate(pl.concat([flows[:7], flows[7:]]), repeat=saved).scores == first.scores
    )
    with pytest.raises(trafficfsl.TrafficError, match="checksum differs"):
        trafficfsl.evaluate(flows.reverse(), repeat=saved)


def test_an_export_has_tables_and_figures_and_replaces_only_its_own_files(table, tmp_path):
    folder = tmp_path / "out"
    run("evaluate", table, *OPTIONS, "--export", folder)
    result = json.loads((folder / "record.json").read_text())
    assert {path.name for path in folder.iterdir()} == {*result["files"]}
    assert pl.read_csv(folder / "scores.csv")["macro_f1"][0] == result["results"][0]["macro_f1"]
    classes = pl.read_csv(folder / "classes.csv")
    assert classes["label"][0] == f"'{HOSTILE}" and classes["flows"].is_between(20, 100).all()
    assert r"=1\&\{\textbackslash{}input x\}\%\_ & " in (folder / "classes.tex").read_text()
    figure = (folder / "shots.pdf").read_bytes()
    assert figure.startswith(b"%PDF") and b"/Type3" not in figure and b"seed 3" in figure
    (folder / "notes.txt").write_text("mine")
    run(
        "evaluate",
        table,
        "--open-set",
        "--ways",
        2,
        "--shots",
        5,
        "--episodes",
        2,
        "--export",
        folder,
    )
    assert (folder / "notes.txt").exists() and (folder / "roc-1-other-classes.pdf").exists()
    assert not (folder / "shots.pdf").exists()
    assert "holds something else" in run("evaluate", table, "--export", tmp_path, status=1).stderr


def test_the_improved_method_is_told_from_the_papers(applications, tmp_path):
    methods = ["cl-metaflow", "cl-metaflow-paper"]
    result = trafficfsl.evaluate(applications, methods, epochs=0, episodes=2)
    options = [result.record["options"][name] for name in methods]
    assert [(one["view_encoder"], one["supcon_views"]) for one in options] == [
        ("waves", "each"),
        ("plain", "pooled"),
    ]
    assert "do not test that paper" in result.notes[0] and "as its paper" in result.notes[1]
    trafficfsl.fit(applications.head(240), "cl-metaflow", epochs=0).save(tmp_path / "m.safetensors")
    assert "cl-metaflow-paper" in trafficfsl.inspect(tmp_path / "m.safetensors").facts["Note"]
