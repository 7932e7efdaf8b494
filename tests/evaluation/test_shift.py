import json
from datetime import UTC, datetime

import polars as pl
import pytest
from sklearn.metrics import f1_score

import trafficfsl
from tests.support import synthetic
from tests.support.commands import run

METHOD = "bag-of-sizes"
MONTH = pl.col("start_time").dt.month()


@pytest.fixture(scope="module")
def year():
    """Four apps in twelve monthly captures. From October, all sizes are others."""
    flows = synthetic.applications(classes=4, flows=120, captures=12)
    month = pl.col("capture").str.extract(r"/(\d+)").cast(pl.Int32) + 1
    minute = pl.int_range(pl.len()) % 60
    return flows.with_columns(
        start_time=pl.datetime(2024, month, 15, 0, minute, time_zone="UTC"),
        sizes=pl.when(month >= 10).then(pl.col("sizes").list.reverse() + 1200).otherwise("sizes"),
        user=(pl.int_range(pl.len()) // 12 % 5),
    )


def sides(flows, result):
    for episode in result.episodes().iter_rows(named=True):
        yield flows[episode["support_rows"]], flows[episode["query_rows"]]


def test_a_test_table_gets_the_score_of_fit_and_predict(year):
    early, late = year.filter(MONTH <= 2), year.filter(MONTH > 7)
    tests = {"late": late, "near": year.filter(MONTH == 3)}
    result = trafficfsl.evaluate(early, "fingerprint", test=tests)
    model = trafficfsl.fit(early)
    by_hand = f1_score(late["label"], model.predict(late)["nearest"], average="macro")
    assert [(one.test, one.flows) for one in result.scores] == [("late", 200), ("near", 40)]
    assert result.scores[0].macro_f1 == pytest.approx(by_hand)
    for saved in ({"flows": None, "test": late}, {"flows": late, "closed_set": True}):
        assert trafficfsl.evaluate(methods=model, **saved).scores[0].macro_f1 == pytest.approx(
            by_hand
        )
    marked = trafficfsl.evaluate(
        pl.concat([early, late]), "fingerprint", test_where="start_time > '2024-06-01'"
    )
    assert marked.scores[0].macro_f1 == pytest.approx(by_hand)


def test_a_split_by_time_learns_nothing_from_the_future_and_shows_the_decay(year):
    result = trafficfsl.evaluate(year, METHOD, split="time", train_until="2024-04-01", period="3mo")
    for support, queries in sides(year, result):
        assert support["start_time"].max() < datetime(2024, 4, 1, tzinfo=UTC)
        assert queries["start_time"].min() > datetime(2024, 4, 1, tzinfo=UTC)
    later, *periods = result.scores
    assert [one.test for one in periods] == [
        "from 2024-04-01",
        "from 2024-07-01",
        "from 2024-10-01",
    ]
    assert [one.flows for one in (later, *periods)] == [360, 120, 120, 120]
    assert [round(one.age_days) for one in periods] == [44, 136, 228]
    assert periods[1].macro_f1 > 0.95 and periods[2].macro_f1 < 0.4
    assert result.classes().filter(test="all later")["flows"].to_list() == [90] * 4


def test_with_shots_a_shift_lies_between_support_and_queries(year):
    result = trafficfsl.evaluate(year, METHOD, split="time", ways=3, shots=2, episodes=5)
    for support, queries in sides(year, result):
        assert (len(support), len(queries)) == (6, 60)
        assert support["start_time"].max() < queries["start_time"].min()


@pytest.mark.parametrize("protocol", [{"closed_set": True}, {"ways": 2, "episodes": 5}])
def test_a_group_stays_on_one_side(year, protocol):
    for support, queries in sides(
        year, trafficfsl.evaluate(year, METHOD, group="user", **protocol)
    ):
        assert not {*support.select("label", "user").rows()} & {
            *queries.select("label", "user").rows()
        }


def test_later_flows_of_a_group_that_was_learned_from_are_not_tested(year):
    flows = year.with_columns(certificate=(MONTH + 1) // 3)
    result = trafficfsl.evaluate(
        flows, METHOD, split="time", train_until="2024-06-01", group="certificate"
    )
    assert result.scores[0].flows == 200
    assert "80 of 280 flows, which share their certificate" in result.notes[0]


def test_flows_that_were_learned_from_are_never_tested(year):
    early = year.filter(MONTH <= 2)
    model = trafficfsl.fit(early, METHOD)
    for arguments in ((early, METHOD), (None, model)):
        assert trafficfsl.evaluate(*arguments, test=year).scores[0].flows == 400
        with pytest.raises(trafficfsl.TrafficError, match="No flow is left to test: all 80"):
            trafficfsl.evaluate(*arguments, test=early)


def test_a_class_that_was_not_learned_is_left_out_and_named(year):
    early = year.filter(MONTH <= 2, pl.col("label") != "app03")
    result = trafficfsl.evaluate(early, METHOD, test=year.filter(MONTH == 3))
    assert (result.scores[0].flows, result.scores[0].classes) == (30, 3)
    assert "not learned (app03)" in result.notes[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--group", "usr"], "no column 'usr' to group by. Did you mean"),
        (["--group", "sizes"], "a name or a number"),
        (["--split", "time", "--train-until", "2030-01-01"], "leaves one side empty"),
        (["--split", "time", "--train-until", "2024"], "train_until"),
        (["--split", "time", "--period", "1s"], "at most 200 periods"),
        (["--split", "time", "--period", "soon"], "a length such as"),
        (["--train-until", "2024-03-01"], "Add --split time"),
        (["--shots", "1.5"], "whole numbers"),
        (["--test-where", "protocol = 99"], "No labelled flow meets"),
        (["--test-where", "label LIKE 'app%'"], "none is left to learn from"),
        (["--method", "fingerprint:read_name=true"], "no option 'read_name'"),
        (["--method", "fingerprint:read_names=no,input-nn"], "True or False, not 'no'."),
    ],
)
def test_a_slip_is_named(year, tmp_path, options, words):
    year.write_parquet(table := tmp_path / "t.parquet")
    status = 1 if words.split()[0] in ("leaves", "No", "none") else 2
    assert words in run("evaluate", table, *options, status=status).stderr


def test_a_split_by_time_needs_times(applications):
    with pytest.raises(trafficfsl.TrafficError, match="needs each flow's start_time"):
        trafficfsl.evaluate(applications, split="time")


def test_predict_says_how_it_did_only_where_the_labels_are_the_models(year, tmp_path):
    model = trafficfsl.fit(year.filter(MONTH <= 3, pl.col("label") != "app03"))
    model.save(path := tmp_path / "model.safetensors")
    later = year.filter(MONTH > 3)
    later.write_parquet(table := tmp_path / "t.parquet")
    shown = run("predict", path, table, "-o", tmp_path / "out.csv", "--json")
    named = model.predict(later).drop_nulls("prediction")
    right = len(named.filter(prediction=pl.col("label")))
    strangers = len(named.filter(label="app03"))
    assert json.loads(shown.stdout)["labelled"] == {
        "known": 270,
        "right": right,
        "wrong": len(named) - right - strangers,
        "unknown": 90,
        "unknown_named": strangers,
    }
    assert f"Of 270 labelled as one of the model's classes, {right / 270:.1%}" in shown.stderr
    assert run("predict", path, table, "--where", "label = 'app03'").stderr == ""
