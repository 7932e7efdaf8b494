import json

import numpy as np
import pytest

import trafficfsl
from tests.support import synthetic
from trafficfsl.evaluation.open_set_scores import UNKNOWN, OpenSetAnswers, open_set_score


def test_known_flows_are_a_mean_over_classes_and_must_be_named_right():
    answers = OpenSetAnswers(
        truth=np.array([0, 0, 0, 0, 1, UNKNOWN, UNKNOWN]),
        nearest=np.array([0, 0, 1, 0, 1, 0, 1]),
        chance=np.array([0.01, 0.02, 0.01, 0.5, 0.01, 0.01, 0.5]),
    )
    assert answers.known_named(0.02) == (2 / 4 + 1) / 2
    assert answers.unknown_named(0.02) == 1 / 2


def test_an_interval_stays_within_0_and_1_and_is_over_the_class_splits():
    def episode(chance):
        return OpenSetAnswers(np.array([0, UNKNOWN]), np.zeros(2, int), np.array([0.01, chance]))

    episodes = [episode(0.01)] + [episode(0.5)] * 9
    assert open_set_score("m", 1, 0.02, episodes, splits=1).unknown_named_interval == (
        pytest.approx([0, 0.326], abs=0.001)
    )
    score = open_set_score("m", 1, 0.02, episodes * 2, splits=2)
    assert score.unknown_named_interval == pytest.approx([0.1, 0.1])
    assert score.known_named_interval == [1, 1]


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
