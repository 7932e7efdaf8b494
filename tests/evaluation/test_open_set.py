import json
import logging

import numpy as np
import polars as pl
import pytest
from sklearn import metrics as reference

import trafficfsl
from tests.support import synthetic
from trafficfsl.evaluation import trainer
from trafficfsl.evaluation.open_set_scores import open_set_score


def score_of(labels, nearest, p_values, units=0, scores=0.0):
    flows = pl.DataFrame({"label": labels, "nearest": nearest, "p_value": p_values}).with_columns(
        row=pl.int_range(pl.len()),
        is_known=pl.col("label") != "?",
        score=scores,
        episode=units,
        unit=units,
    )
    return open_set_score(flows, 0.02, method="m", shots=1, test=None, unknown="other classes")


def test_known_flows_are_a_mean_over_classes_and_must_be_named_right():
    score = score_of([*"aaaab??"], [*"aababab"], [0.01, 0.02, 0.01, 0.5, 0.01, 0.01, 0.5])
    assert score.known_named == score.recall == (2 / 4 + 1) / 2
    assert score.unknown_named == 1 / 2
    assert score.precision == 3 / 5
    assert score.tpr_at_1_percent is None  # two unknown flows cannot tell


def test_an_interval_stays_within_0_and_1_and_is_that_of_the_mean_over_units():
    p_values = [0.01, 0.01] + [0.01, 0.5] * 9
    score = score_of([*"a?" * 10], ["a"] * 20, p_values, units=np.arange(20) // 2)
    assert score.unknown_named_interval == pytest.approx([0, 0.326], abs=0.001)
    assert score.known_named_interval == [1, 1]


def test_the_roc_agrees_with_scikit_learn_and_the_score_breaks_ties():
    random = np.random.default_rng(0)
    is_known = np.arange(4000) < 1000
    scores = (random.normal(size=4000) + 2 * is_known).round(1)
    p_values = 1 / (1 + np.exp(scores.clip(max=1)))  # which has a floor, as a p-value has
    score = score_of(np.where(is_known, "a", "?"), ["a"] * 4000, p_values, scores=scores)
    false, true, _ = reference.roc_curve(is_known, scores, drop_intermediate=False)
    assert score.auroc == pytest.approx(reference.roc_auc_score(is_known, scores))
    assert score.tpr_at_1_percent == true[false <= 0.01].max()
    assert score.tpr_at_0_1_percent == true[false <= 0.001].max()


@pytest.fixture(scope="module")
def apps():
    return synthetic.applications(classes=12, flows=30)


def test_an_open_set_has_both_shares_and_their_curve(apps, tmp_path):
    result = trafficfsl.evaluate(
        apps,
        ["fingerprint", "bag-of-sizes"],
        open_set=True,
        ways=4,
        shots=8,
        queries=10,
        episodes=3,
        false_alarms=0.1,
        report=tmp_path / "report.html",
    )
    for score in json.loads(json.dumps(result.to_dict()))["results"]:
        assert score["known_named"] > 0.3
        assert score["unknown_named"] < 0.04
        assert score["curve_unknown_named"] == sorted(score["curve_unknown_named"])
        assert score["curve_unknown_named"][-1] > 0.05
    assert "against unknown flows named" in (tmp_path / "report.html").read_text()


def test_an_open_set_needs_a_class_to_be_unknown(apps):
    with pytest.raises(trafficfsl.TrafficError, match="Lower --ways"):
        trafficfsl.evaluate(apps, open_set=True, ways=12, shots=5)


def test_half_of_a_background_is_tested_and_each_flows_score_is_written(apps, tmp_path):
    background = synthetic.applications(classes=8, flows=30, seed=1)
    methods = ["fingerprint", "fingerprint:series_only=true"]
    options = {"open_set": True, "ways": 2, "shots": 8, "queries": 10, "episodes": 2}
    output = tmp_path / "episodes.parquet"
    result = trafficfsl.evaluate(
        apps, methods, background=background, episodes_out=output, **options
    )
    assert [result.record["options"][name]["series_only"] for name in methods] == [False, True]
    table = result.table()
    assert table["unknown"].to_list() == ["other classes", "background"] * 2
    episodes = pl.read_parquet(output).filter(method="fingerprint")
    labels = pl.concat([apps["label"], background["label"].clear(len(background))])
    for episode in episodes.iter_rows(named=True):
        assert labels[episode["query_rows"]].to_list() == episode["label"]
        assert {*labels[episode["support_rows"]]} == {*episode["classes"]} >= {*episode["nearest"]}
        assert episode["label"].count(None) == len(background) / 2
    flows = episodes.explode("label", "predicted", "p_value").filter(pl.col("label").is_null())
    assert table["unknown_named"][1] == pytest.approx((flows["p_value"] <= 0.02).mean())
    assert flows["predicted"].count() == (flows["p_value"] <= 0.02).sum()


def test_a_saved_detector_meets_a_table_with_classes_that_it_does_not_know(apps):
    is_early = pl.col("capture").str.contains("/[012]")
    model = trafficfsl.fit(apps.filter(is_early, pl.col("label") < "app04"))
    later = apps.filter(~is_early)
    (score,) = trafficfsl.evaluate(None, model, test=later, open_set=True).open_set_scores
    named = model.predict(later).with_columns(is_known=pl.col("label") < "app04")
    assert (score.known_flows, score.unknown_flows) == (60, 120)
    right = named.filter("is_known", pl.col("prediction") == pl.col("label"))
    assert score.recall == pytest.approx(len(right) / 60)
    assert score.auroc > 0.9


def test_a_background_is_for_an_open_set(apps):
    with pytest.raises(trafficfsl.UsageError, match="needs open_set"):
        trafficfsl.evaluate(apps, background=apps)


BRIEF = {"open_set": True, "ways": 2, "shots": 8, "queries": 10, "episodes": 2}


def test_a_labelled_flow_is_never_counted_as_background(apps):
    others = synthetic.applications(classes=8, flows=30, seed=1)
    alone = trafficfsl.evaluate(apps, background=others, **BRIEF)
    mixed = trafficfsl.evaluate(apps, background=[others, apps], **BRIEF)
    assert mixed.open_set_scores == alone.open_set_scores
    assert "360 of 600 flows, which are in the background" in mixed.notes[0]
    with pytest.raises(trafficfsl.TrafficError, match="all 360 are in the background"):
        trafficfsl.evaluate(apps, background=apps, **BRIEF)


def test_episodes_do_not_repeat_an_enrolments_remarks(apps, caplog, monkeypatch):
    caplog.set_level("INFO", "trafficfsl")
    state_of = trainer.state_of

    def remarking(*arguments):
        logging.getLogger("trafficfsl.models.state").info("A remark.")
        return state_of(*arguments)

    monkeypatch.setattr(trainer, "state_of", remarking)
    trafficfsl.evaluate(apps, **BRIEF)
    assert "A remark." not in caplog.text
    trafficfsl.evaluate(apps, closed_set=True)
    assert caplog.text.count("A remark.") == 1
