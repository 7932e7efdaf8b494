import pytest

import trafficfsl
from tests.support.days import day, unlabelled
from trafficfsl.models.unlabelled import drift


@pytest.fixture(scope="module")
def model():
    return trafficfsl.fit(day(range(3), launches=2))


@pytest.fixture(scope="module")
def traffic():
    return unlabelled(day([0, 1, 5, 6], launches=12, seed=1, updated=[1]))


def test_it_tells_the_same_from_the_changed_and_the_absent(model, traffic):
    found = trafficfsl.drift(model, traffic)
    assert found["status"].to_list() == ["as enrolled", "changed", "not seen"]
    assert found["likeness"][0] > 0.85
    assert found["likeness"][2] is None


def test_one_launch_is_enough_to_see_a_class(model):
    found = trafficfsl.drift(model, day([2], launches=1, seed=1))
    assert found["status"].to_list() == ["not seen", "not seen", "as enrolled"]


@pytest.mark.parametrize("count", [0, 1])
def test_nothing_is_seen_in_next_to_no_flows(model, traffic, count):
    assert {*trafficfsl.drift(model, traffic.head(count))["status"]} == {"not seen"}


def test_a_stream_is_held_in_bounded_memory_however_it_is_cut(model, traffic, monkeypatch):
    monkeypatch.setattr(drift, "MOST_WATCHED", 150)
    whole = drift.DriftWatch(model.state)
    whole.add(drift.drift_sample(traffic))
    in_pieces = drift.DriftWatch(model.state)
    for piece in traffic.sample(fraction=1, shuffle=True, seed=0).iter_slices(50):
        in_pieces.add(piece)
    assert in_pieces.result().equals(whole.result())
    assert len(drift.drift_sample(traffic)) == 150
    assert whole.result()["likeness"].count() > 0
