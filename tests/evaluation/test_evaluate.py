import json

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics as reference

import trafficfsl
from tests.support import synthetic
from tests.support.commands import run
from trafficfsl.evaluation import metrics
from trafficfsl.evaluation.closed_set import closed_split
from trafficfsl.evaluation.episodes import class_splits
from trafficfsl.evaluation.protocol import Protocol
from trafficfsl.models.data.episodes import ClassSampler
from trafficfsl.models.scoring import each_episodes_logits

QUICK = {"episodes": 20, "shots": 5}


def test_scores_agree_with_scikit_learn():
    truth, predicted = np.random.default_rng(0).integers(4, size=(2, 50))
    f1, recall = metrics.scores_of(metrics.confusions(truth, predicted, 4))
    assert f1.mean() == pytest.approx(reference.f1_score(truth, predicted, average="macro"))
    assert recall.mean() == pytest.approx(reference.balanced_accuracy_score(truth, predicted))
    assert metrics.margin(np.array([1.0, 2, 3])) == pytest.approx(4.303 / 3**0.5, rel=1e-3)
    assert metrics.calibration_error(np.array([0.95] * 4), np.array([1, 1, 1, 0])) == pytest.approx(
        0.2
    )


@pytest.mark.parametrize("captures", [np.arange(60) % 7, np.arange(60) // 54, np.zeros(60, int)])
def test_support_and_queries_never_share_a_capture_or_else_a_period(captures):
    sampler = ClassSampler(np.arange(60), captures, 5, 20, np.random.default_rng(0))
    assert sampler.by_time == (captures.max() == 0)
    for support, queries in (sampler.draw() for _ in range(50)):
        assert (len({*support}), len({*queries})) == (5, 20)
        if sampler.by_time:
            assert support.max() < queries.min() or queries.max() < support.min()
        else:
            assert not {*captures[support]} & {*captures[queries]}


def test_a_closed_set_holds_out_whole_captures_even_if_classes_share_them():
    labels = np.arange(300) % 3
    captures = np.arange(300) // 30
    held, by_time = closed_split(labels, captures, True, seed=0)
    assert held.sum() == 60
    assert not {*captures[held]} & {*captures[~held]}
    assert not by_time


def test_classes_split_by_popularity_at_random_or_by_name():
    counts = {f"c{number:02}": 1000 - number for number in range(40)}
    names = list(counts)

    def split(**options):
        return class_splits(counts, (), True, Protocol(**options), seed=0)

    assert split() == [(names[:24], names[32:])]
    assert split(on="validation") == [(names[:24], names[24:32])]
    assert split(test_classes=names[:5]) == [(names[5:], names[:5])]
    drawn = split(class_splits=3, class_counts=(12, 0, 5))
    assert len({tuple(tested) for _, tested in drawn}) == 3
    assert all(len(base) == 12 and not {*base} & {*tested} for base, tested in drawn)


def test_a_class_that_is_only_its_capture_scores_at_chance_unless_flows_are_mixed():
    flows = synthetic.applications(classes=30, flows=40, servers=1)
    disguised = flows.with_columns(
        capture="label", label=(pl.col("label").rank("dense") % 5).cast(pl.String)
    )
    honest, fooled = (
        trafficfsl.evaluate(disguised, split=s, episodes=30, shots=20) for s in ("capture", "flow")
    )
    assert honest.scores[0].macro_f1 < 0.3
    assert fooled.scores[0].macro_f1 > 0.9
    assert "too few classes" in honest.notes[0]


def test_every_method_gets_the_same_episodes(applications):
    alone = trafficfsl.evaluate(applications, "input-nn", **QUICK).scores[0]
    assert (
        trafficfsl.evaluate(applications, ["protonet", "input-nn"], epochs=0, **QUICK).scores[1]
        == alone
    )


@pytest.mark.parametrize("method", ["input-nn", "baseline", "maml"])
def test_batched_episodes_equal_one_at_a_time(applications, method):
    model = trafficfsl.fit(applications.head(240), method, epochs=0)
    support, queries = np.split(np.random.default_rng(0).integers(240, size=(3, 10)), [6], axis=1)
    arguments = model.state.enrolled.flows, support, queries, 2
    np.testing.assert_allclose(
        model.state.learner.episode_logits(*arguments),
        each_episodes_logits(model.state.learner, *arguments),
        atol=0.02,
    )


def test_a_class_that_a_model_trained_on_is_never_called_unseen(applications):
    model = trafficfsl.fit(applications.filter(pl.col("label") < "app09"))  # enough to train on
    assert trafficfsl.evaluate(applications, model, **QUICK).splits[0].tested[0] == "app09"
    with pytest.raises(trafficfsl.TrafficError, match="trained on app00, so they are not unseen"):
        trafficfsl.evaluate(applications, model, test_classes="app00,app10", ways=2)
    with pytest.raises(trafficfsl.TrafficError, match="not unseen"):
        trafficfsl.evaluate(applications.filter(pl.col("label") < "app10"), model, ways=3)


def test_the_notes_name_what_was_left_out_or_split_by_time(applications):
    flows = applications.filter((pl.col("label") != "app19") | (pl.int_range(pl.len()) % 20 == 0))
    flows = flows.with_columns(
        capture=pl.when(label="app18").then(pl.lit("one")).otherwise("capture")
    )
    small, by_time = trafficfsl.evaluate(flows, "input-nn", **QUICK).notes
    assert small.endswith("25 flows: app19.")
    assert by_time.endswith("time instead: app18.")


def test_labels_with_stray_spaces_are_the_same_classes(applications):
    is_odd = pl.int_range(pl.len()) % 2 == 1
    spaced = applications.with_columns(
        label=pl.when(is_odd).then(pl.col("label") + " ").otherwise("label")
    )
    clean, typed = (trafficfsl.evaluate(f, "bag-of-sizes", **QUICK) for f in (applications, spaced))
    assert typed.to_dict() | {"record": None} == clean.to_dict() | {"record": None}
    assert repr(clean).startswith("5-way, 20 queries") and len(repr(clean)) < 2000


def test_repeated_series_are_reported(applications):
    same = applications.with_columns(pl.col("sizes").first().over("label"))
    shares = [
        trafficfsl.evaluate(f, "input-nn", **QUICK).scores[0].repeated_share
        for f in (applications, same)
    ]
    assert shares == [0, 1]


def test_the_command_takes_several_methods_and_falls_back_without_base_classes(
    applications, tmp_path
):
    applications.filter(pl.col("label") < "app05").write_parquet(table := tmp_path / "t.parquet")
    result = run(
        "evaluate", "--method", "cl-metaflow", "input-nn", table, "--episodes", 9, "--json"
    )
    rows = json.loads(result.stdout)["results"]
    assert [(row["method"], row["shots"]) for row in rows] == [("input-nn", 1), ("input-nn", 5)]
    assert "and not cl-metaflow" in result.stderr
    (closed,) = json.loads(run("evaluate", table, "--closed-set", "--json").stdout)["results"]
    assert closed["macro_f1"] > 0.95
    assert closed["capture_accuracy"] == 1


def test_the_limit_on_flows_does_not_change_which_classes_are_tested(applications, tmp_path):
    number = pl.col("label").rank("dense")
    first_are_rarest = applications.filter(pl.int_range(pl.len()).over("label") < 40 + number)
    first_are_rarest.write_parquet(table := tmp_path / "flows.parquet")
    for flows in (first_are_rarest, table):
        (split,) = trafficfsl.evaluate(flows, "input-nn", max_flows=30, **QUICK).splits
        assert split.tested == ["app00", "app01", "app02", "app03", "app04"]
    with pytest.raises(trafficfsl.UsageError, match="needs 25 flows of a class"):
        trafficfsl.evaluate(table, "input-nn", max_flows=10, **QUICK)


@pytest.mark.parametrize(
    "protocol", [["--shots", 2, "--episodes", 6], ["--closed-set"]], ids=["few-shot", "closed"]
)
def test_the_episodes_file_lets_anyone_score_them_again(applications, tmp_path, protocol):
    flows = applications.sample(fraction=0.5, shuffle=True, seed=0).with_row_index("mine")
    flows.write_parquet(table := tmp_path / "flows.parquet")
    output = tmp_path / "episodes.parquet"
    options = ["--where", "mine >= 100", "--max-flows", 45]
    methods = ["--method", "input-nn", "random-forest"]
    shown = run(
        "evaluate", table, *methods, *options, *protocol, "--episodes-out", output, "--json"
    )
    episodes = pl.read_parquet(output)
    for episode in episodes.iter_rows(named=True):
        support = flows[episode["support_rows"]]
        queries = flows[episode["query_rows"]]
        assert {*support["label"]} == {*queries["label"]} == {*episode["classes"]}
        assert not {*support["capture"]} & {*queries["capture"]}
        assert min(episode["support_rows"] + episode["query_rows"]) >= 100
        f1 = reference.f1_score(queries["label"], episode["predicted"], average="macro")
        assert episode["macro_f1"] == pytest.approx(f1)
    for row in json.loads(shown.stdout)["results"]:
        assert row["macro_f1"] == pytest.approx(
            episodes.filter(method=row["method"])["macro_f1"].mean()
        )
    assert "something else" in run("evaluate", table, "--episodes-out", table, status=1).stderr


def test_differences_from_the_best_are_paired(applications):
    methods = {"once": "fingerprint", "again": "fingerprint", "weaker": "input-nn"}
    unseen = applications.filter(pl.col("label") < "app05")
    result = trafficfsl.evaluate(unseen, methods, shots=2, episodes=20)
    once, again, weaker = result.scores
    assert once.macro_f1_margin > 0
    assert (again.difference, again.difference_margin) == (0, 0)
    f1 = result.episodes().pivot("method", index="episode", values="macro_f1")
    interval = stats.ttest_rel(f1["weaker"], f1["once"]).confidence_interval()
    assert weaker.difference + weaker.difference_margin == pytest.approx(interval.high)
    assert weaker.difference - weaker.difference_margin == pytest.approx(interval.low)
    header, cells = result.rows()
    assert [row[header.index("From the best")][:4] for row in cells[:2]] == ["best", "best"]
