import polars as pl
import pytest

import trafficfsl
from tests.support.mixed import at, joined, placed
from trafficfsl import TrafficError

VERDICT = ["prediction", "nearest", "confidence", "novelty"]


def spans(activities):
    return activities.select("client_ip", "prediction", "first_seen").rows()


def test_activities_may_overlap_and_a_pause_ends_one(apps_model, launch):
    flows = joined(
        placed(launch(0), start=0),
        placed(launch(1), start=10),
        placed(launch(9), start=40),
        placed(launch(0, 3), start=100),
        placed(launch(0, 4), "10.0.0.6", start=105),
    )
    found = apps_model.predict(flows, by="activity")
    facts = ["client_ip", "first_seen", "last_seen", "flows", "payload_bytes"]
    evidence = ["coverage", "mac", "vlan", "tunnel_id", "servers", "community_ids", "id"]
    assert found.columns == facts + evidence + VERDICT
    assert spans(found) == [
        ("10.0.0.5", "app00", at(0)),
        ("10.0.0.5", "app01", at(10)),
        ("10.0.0.5", "app00", at(100)),
        ("10.0.0.6", "app00", at(105)),
    ]
    first = found.row(0, named=True)
    assert 17 <= first["flows"] <= 20
    assert first["payload_bytes"] == pytest.approx(launch(0)["sizes"].explode().sum(), 0.15)
    assert at(17) < first["last_seen"] < at(21)


def test_one_flow_however_often_repeated_is_no_activity(apps_model, launch):
    best = launch(0)[apps_model.predict(launch(0))["novelty"].arg_min()]
    flows = placed(joined(*[best] * 30))
    assert apps_model.predict(flows)["prediction"].to_list() == ["app00"] * 30
    assert apps_model.predict(flows, by="activity").is_empty()


def test_an_activity_lasts_as_long_as_its_flows_are_busy(apps_model, launch):
    calls = placed(launch(0), pace=0, duration=600.0, packets_up=9000, packets_down=9000)
    assert apps_model.predict(calls, by="activity")["last_seen"].to_list() == [at(600)]
    idle = calls.with_columns(packets_up=5, packets_down=5)
    assert apps_model.predict(idle, by="activity")["last_seen"].to_list() == [at(20)]


def test_no_length_makes_an_activity_of_a_flow_that_has_no_name(apps_model, launch):
    calls = placed(launch(0), duration=9000.0, packets_up=9000, packets_down=9000)
    calls = calls.with_columns(client_ip=pl.int_range(pl.len()).cast(pl.String))
    for share in (0.001, 0.005):
        named = apps_model.predict(calls, false_alarms=share).drop_nulls("prediction")
        active = apps_model.predict(calls, by="activity", false_alarms=share)
        assert len(named) < len(calls)
        assert {*active["client_ip"]} <= {*named["client_ip"]}


def test_a_class_of_one_flow_needs_only_one(launch):
    detector = trafficfsl.fit(launch(0).head(1), label="tunnel")
    found = detector.predict(placed(joined(launch(0).head(1), launch(7))), by="activity")
    assert found.select("prediction", "confidence").rows() == [("tunnel", None)]


def test_false_alarms_set_what_counts_as_an_activity(apps_model, launch):
    flows = placed(launch(0))
    assert len(apps_model.predict(flows, by="activity", false_alarms=0.01)) == 1
    assert apps_model.predict(flows, by="activity", false_alarms=1e-9).is_empty()


def test_a_client_keeps_a_rare_app_and_lists_none_that_never_ran(apps_model, applications, launch):
    unknown = applications.filter(pl.col("label") >= "app05")
    runs = [placed(launch(1, capture), start=500 * capture) for capture in (2, 3, 4)]
    flows = joined(placed(unknown, pace=2), *runs, placed(unknown, "10.0.0.10"))
    found = apps_model.predict(flows, by="client")
    assert found.select("client_ip", "prediction", "activities", "flows").rows() == [
        ("10.0.0.5", None, 0, len(unknown) + 60 - found["flows"][1]),
        ("10.0.0.5", "app01", 3, pytest.approx(60, abs=3)),
        ("10.0.0.10", None, 0, len(unknown)),
    ]
    assert found["share"][1] < 0.04
    assert found["share"].sum() == pytest.approx(2)
    assert at(985) <= found["first_seen"][1] <= at(1000)


def test_clients_need_no_times_but_activities_do(apps_model, launch):
    flows = placed(launch(0)).drop("start_time")
    found = apps_model.predict(flows, by="client")
    assert found.select("prediction", "first_seen").row(0) == ("app00", None)
    with pytest.raises(TrafficError, match="no start_time, which --by activity needs"):
        apps_model.predict(flows, by="activity")
    with pytest.raises(TrafficError, match="no client_ip, which --context needs"):
        apps_model.predict(launch(0), context=True)
