import json

import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run
from tests.support.days import day, unlabelled
from trafficfsl.models import state
from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.unlabelled import adaptation, pseudo_labels, survey

KNOWN = range(3)
APPS = range(7)
IS_KNOWN = pl.col("label").is_in([f"app{app}" for app in KNOWN])


@pytest.fixture(scope="module")
def later():
    return day(APPS, launches=6, seed=100)


@pytest.fixture(scope="module")
def traffic():
    return unlabelled(day(APPS, launches=10, seed=1))


@pytest.fixture(scope="module")
def model():
    """It has not seen one of each app's servers."""
    return trafficfsl.fit(day(KNOWN, launches=1).filter(pl.int_range(pl.len()) % 8 != 3))


@pytest.fixture(scope="module")
def adapted(model, traffic):
    return model.adapt(traffic)


def accuracy(model, flows):
    flows = flows.filter(pl.col("label").is_in(model.classes))
    return (model.predict(flows)["nearest"] == flows["label"]).mean()


def named_right(model, flows):
    known = flows.filter(IS_KNOWN)
    return model.predict(known)["prediction"].eq_missing(known["label"]).mean()


def false_alarms(model, flows):
    return model.predict(flows.filter(~IS_KNOWN))["prediction"].is_not_null().mean()


def learned_counts(model):
    support = model.state.support
    return np.bincount(support.members.labels[support.is_adapted], minlength=len(model.classes))


def test_one_flow_of_each_class_is_enough_where_all_is_known(traffic, later):
    one_each = day(APPS, launches=1).gather_every(8, offset=1)
    model = trafficfsl.fit(one_each)
    assert accuracy(model, later) < 0.6
    assert accuracy(model.adapt(traffic, all_known=True), later) > 0.85


def test_by_default_it_gains_among_unknown_apps_and_names_few_of_those(model, adapted, later):
    assert named_right(adapted, later) > named_right(model, later) + 0.1
    assert false_alarms(adapted, later) <= 0.03


def test_traffic_of_strangers_changes_nothing(model):
    adaptation = trafficfsl.adapt(model, unlabelled(day(range(3, 7), launches=10, seed=1)))
    assert adaptation.model.state is model.state
    assert {*adaptation.classes["status"]} == {"not seen"}


def test_a_class_that_did_not_run_learns_nothing(model):
    adaptation = trafficfsl.adapt(model, unlabelled(day(range(1, 7), launches=10, seed=1)))
    assert (adaptation.classes["learned"] > 0).to_list() == [False, True, True]
    assert (learned_counts(adaptation.model) > 0).tolist() == [False, True, True]


def test_a_detector_adapts_where_nothing_else_runs(later):
    detector = trafficfsl.fit(day([0], launches=2), label="app0")
    adapted = detector.adapt(unlabelled(day([0], launches=12, seed=1)))
    own = later.filter(label="app0")
    assert named_right(adapted, own) >= named_right(detector, own)
    assert learned_counts(detector.adapt(day([0], launches=2, seed=1), all_known=True)) == [16]


def test_the_check_refuses_wrong_labels(model, traffic, monkeypatch):
    claimed_flows = pseudo_labels.claimed_flows

    def with_two_classes_swapped(surveyed):
        return np.array([1, 0, 2, -1])[claimed_flows(surveyed)]

    monkeypatch.setattr(pseudo_labels, "claimed_flows", with_two_classes_swapped)
    assert (learned_counts(model.adapt(traffic)) > 0).tolist() == [False, False, True]


@pytest.mark.parametrize(("strange_launches", "expected"), [(2, 80), (10, 0)])
def test_a_stranger_that_a_group_has_swallowed_is_not_learned(
    model, monkeypatch, strange_launches, expected
):
    flows = pl.concat([day([0], launches=10, seed=1), day([5], strange_launches, seed=2)])
    one_group = survey.survey_of(model.state, flows, groups=np.zeros(len(flows), int))
    monkeypatch.setattr(pseudo_labels, "claims", lambda _: np.array([0]))
    learned = one_group.frame.filter(pseudo_labels.claimed_flows(one_group) == 0)
    assert learned["label"].to_list() == ["app0"] * expected


def test_what_was_learned_is_listed_apart_and_can_be_forgotten(model, adapted, later, tmp_path):
    adapted.save(path := tmp_path / "adapted.safetensors")
    loaded = trafficfsl.load_model(path)
    fitted, learned = loaded.enrolments
    assert fitted == model.enrolments[0]
    assert learned.origin == "adapt"
    assert learned.flows > 0
    assert learned.background_flows > 0
    assert "adapt" in run("inspect", path).stdout
    assert loaded.forget(batch=learned.number).predict(later).equals(model.predict(later))


def test_flows_that_come_again_are_kept_once(adapted, traffic):
    flows = adapted.adapt(traffic).state.enrolled.flows
    assert len(np.unique(digests_of(flows))) == len(flows)


class PassingCheck:
    def __init__(self, state, survey, is_unknown):
        pass

    def failures(self, adapted, is_changed):
        return np.zeros_like(is_changed)


@pytest.mark.parametrize("all_known", [False, True])
def test_thirty_nights_neither_move_a_class_nor_grow_the_model(
    model, later, all_known, monkeypatch
):
    monkeypatch.setattr(adaptation, "MOST_A_CLASS", 60)
    monkeypatch.setattr(adaptation, "MOST_BACKGROUND", 120)

    def after_night(model, night):
        # On every third night one class does not run, and must not take another's flows.
        apps = [app for app in (KNOWN if all_known else APPS) if night % 3 or app != night // 3 % 3]
        return model.adapt(unlabelled(day(apps, launches=5, seed=night)), all_known)

    first = model = after_night(model, 1)
    calibrated = first.state.calibration
    with monkeypatch.context() as patch:
        # A class must stay put even if the check passes everything; and these two take the time.
        patch.setattr(adaptation, "GainCheck", PassingCheck)
        patch.setattr(state, "calibrate", lambda *_: calibrated)
        for night in range(2, 30):
            model = after_night(model, night)
    model = after_night(model, 30)

    assert accuracy(model, later) > max(accuracy(first, later) - 0.03, 0.85)
    assert named_right(model, later) > max(named_right(first, later), 0.6)
    assert all_known or false_alarms(model, later) <= 0.03
    assert learned_counts(model).tolist() == [60, 60, 60]
    assert [enrolment.origin for enrolment in model.enrolments] == ["fit", "adapt"]
    assert model.enrolments[-1].background_flows == (0 if all_known else 120)


def test_traffic_that_tells_less_leaves_the_models_own_flows_whole(model, later):
    rows = day(KNOWN, launches=10, seed=1)
    without_times = trafficfsl.import_flows(rows.select("sizes", "directions"))
    adapted = model.adapt(without_times.with_columns(rows["client_ip", "start_time"]), True)
    assert adapted.state.settings == model.state.settings
    assert accuracy(adapted, later) > accuracy(model, later)


def test_another_method_adapts_too(traffic, later):
    model = trafficfsl.fit(day(APPS, launches=1).gather_every(4, offset=1), method="bag-of-sizes")
    assert accuracy(model.adapt(traffic, all_known=True), later) > accuracy(model, later)


@pytest.mark.parametrize("all_known", [False, True])
def test_little_traffic_does_no_harm_and_none_is_an_error(model, traffic, later, all_known):
    assert accuracy(model.adapt(traffic.head(1), all_known), later) > accuracy(model, later) - 0.05
    with pytest.raises(trafficfsl.TrafficError, match="no flow with a payload"):
        model.adapt(traffic.clear(), all_known)


def test_the_command_says_what_it_learned_and_what_to_enrol_again(model, tmp_path):
    model.save(path := tmp_path / "model.safetensors")
    unlabelled(day(APPS, 10, seed=1, updated=[1])).write_parquet(table := tmp_path / "day.parquet")
    arguments = ("adapt", path, table, "-o", tmp_path / "new.safetensors", "--all-known", "--json")
    classes = json.loads(run(*arguments).stdout)
    assert [row["status"] for row in classes] == ["as enrolled", "changed", "as enrolled"]
    shown = run("adapt", path, table, "-o", path).stdout
    assert "their traffic has changed: app1" in shown.replace("'", "")
    assert "forget --batch 2" in shown
    assert trafficfsl.load_model(path).enrolments[-1].origin == "adapt"
