import copy
import gzip
import json
import logging
import warnings

import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run
from tests.support.sensing import MORNING, launch, of_action, write
from trafficfsl import TrafficError, TrafficWarning, UsageError
from trafficfsl.sensor.events import as_line

pytestmark = pytest.mark.filterwarnings("ignore:The wrong flows no longer")


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    return write(tmp_path_factory.mktemp("morning") / "morning.pcap", MORNING())


@pytest.fixture(scope="module")
def events(model, morning):
    return list(trafficfsl.watch(model, morning, once=True))


def ids_of(events, name):
    ends = of_action(events, "activity-ended")
    return [event["event"]["id"] for event in ends if event["rule"]["name"] == name]


def flow_ids(events, ids):
    own = [event for event in events if event["event"]["id"] in ids]
    return [flow for event in own for flow in event["network"]["community_id"]]


@pytest.fixture(scope="module")
def cured(model, events):
    return model.feedback(events, wrong=ids_of(events, "ssh"))


def test_wrong_flows_raise_their_class_in_no_grouping(model, cured, events, morning, tmp_path):
    cured.save(tmp_path / "cured.safetensors")
    cured = trafficfsl.load_model(tmp_path / "cured.safetensors")
    flows = trafficfsl.extract_flows(morning)
    wrong = flows.filter(pl.col("community_id").is_in(flow_ids(events, ids_of(events, "ssh"))))
    asked = [{"by": by} for by in (None, "activity", "client", "host", "capture")]
    for options in [*asked, {"context": True}]:
        assert "ssh" in model.predict(wrong, **options)["prediction"]
        assert "ssh" not in cured.predict(wrong, **options)["prediction"]


@pytest.mark.parametrize("name", ["ssh", "https", "quic"])
def test_nor_does_any_opening_of_them_that_a_sensor_may_judge(model, events, morning, name):
    ids = ids_of(events, name)
    flows = trafficfsl.extract_flows(morning)
    wrong = flows.filter(pl.col("community_id").is_in(flow_ids(events, ids)))
    series = pl.col("sizes", "directions", "gaps", "tcp_windows", "tcp_flags")
    openings = pl.concat(wrong.with_columns(series.list.head(count)) for count in range(1, 65))
    cured = model.feedback(events, wrong=ids)
    for by in (None, "activity"):
        assert name in model.predict(openings, by)["prediction"]
        assert name not in cured.predict(openings, by)["prediction"]


def test_the_sensor_is_silent_on_them_and_tells_all_else_as_before(cured, events, morning):
    later = of_action(trafficfsl.watch(cured, morning, once=True), "activity")
    assert later == [e for e in of_action(events, "activity") if e["rule"]["name"] != "ssh"]


def test_other_classes_stay_exactly_as_they_were(sample, morning):
    is_known = pl.col("label").is_in(["ssh", "git", "mqtt"])
    taught = sample.filter(pl.col("number") <= 2)
    background = taught.filter(pl.col("label").is_in(["quic", "http2", "postgresql"]))
    model = trafficfsl.fit(taught.filter(is_known), background=background)
    events = list(trafficfsl.watch(model, morning, once=True))
    first = model.feedback(events, wrong=ids_of(events, "ssh"))
    for by in (None, "activity"):
        before, after = (
            each.predict(morning, by).filter(pl.col("nearest") != "ssh") for each in (model, first)
        )
        assert before["prediction"].count()
        assert after.equals(before)
    second = first.feedback(events, wrong=ids_of(events, "git"))
    assert second.forget(batch=3).predict(morning).equals(first.predict(morning))
    assert first.forget(batch=2).predict(morning).equals(model.predict(morning))


def test_a_wrong_flow_wins_over_an_enrolled_copy_and_the_cost_is_told(tmp_path):
    capture = write(tmp_path / "redis.pcap", launch("redis"))
    model = trafficfsl.fit(capture, label="redis")
    events = list(trafficfsl.watch(model, capture, once=True))
    count = model.enrolments[0].flows
    with pytest.warns(TrafficWarning, match=f"{count} of its {count} enrolled .* --batch 2"):
        cured = model.feedback(events, wrong=ids_of(events, "redis"))
    assert cured.predict(capture)["prediction"].count() == 0
    assert cured.expectation.known_named == 0 < model.expectation.known_named


def test_the_guarantee_outlasts_later_enrolments(cured, events, morning, sample):
    later = cured.enroll(sample.filter(pl.col("number") == 4)).rename({"ssh": "shell"})
    is_wrong = pl.col("community_id").is_in(flow_ids(events, ids_of(events, "ssh")))
    assert "shell" not in later.predict(morning).filter(is_wrong)["prediction"]


def test_right_flows_are_enrolled_once_and_can_be_forgotten(model, events, morning, caplog):
    ids = ids_of(events, "mqtt")
    taught = model.feedback(events, right=ids)
    flows = trafficfsl.extract_flows(morning)
    flows = flows.filter(pl.col("community_id").is_in(flow_ids(events, ids)))
    assert taught.enrolments[-1] == (2, "feedback", ["mqtt"], len(flows), 0)
    sizes = taught.state.support.members.flows.take(slice(-len(flows), None)).sizes
    assert np.abs(sizes).sum() == flows["sizes"].list.sum().sum()
    with caplog.at_level(logging.INFO):
        assert taught.feedback(events, right=ids).enrolments == taught.enrolments
    assert "enrolled already" in caplog.text
    assert taught.forget(batch=2).predict(morning).equals(model.predict(morning))


def test_feedback_twice_adds_nothing_and_a_contradiction_is_refused(cured, events):
    ids = ids_of(events, "ssh")
    assert cured.feedback(events, wrong=ids).enrolments == cured.enrolments
    with pytest.raises(TrafficError, match="forget --batch 2"):
        cured.feedback(events, right=ids[0])
    with pytest.raises(UsageError, match="both wrong and right"):
        cured.feedback(events, wrong=ids, right=ids)


def test_the_command_and_inspect(model_path, events, tmp_path):
    warnings.simplefilter("default", TrafficWarning)
    path = tmp_path / "events.jsonl"
    path.write_text("".join(map(as_line, events)))
    output = tmp_path / "new.safetensors"
    verdicts = ("--wrong", ids_of(events, "ssh")[0], "--right", ids_of(events, "git")[0])
    said = run("feedback", model_path, path, *verdicts, "-o", output).output
    assert "no longer raise ssh. The cost:" in said
    assert "flows of git; `forget --batch 2`" in said
    assert "wrong flows; `forget --batch 3`" in said
    assert "against ssh" in run("inspect", output).output
    assert "--wrong ID" in run("feedback", model_path, path, "-o", output, status=2).output


FORMS = {
    "windows.jsonl": lambda events: "\ufeff" + "\r\n\r\n".join(map(json.dumps, events)),
    "jq.json": lambda events: "\n".join(json.dumps(event, indent=2) for event in events),
    "array.json": lambda events: json.dumps(events, indent=2),
    "reversed.jsonl": lambda events: "".join(map(as_line, events[::-1] * 2)),
    "cut.jsonl": lambda events: "".join(map(as_line, events)) + as_line(events[0])[:200],
    "events.jsonl.gz": lambda events: "".join(map(as_line, events)),
}


@pytest.mark.parametrize("name", FORMS)
def test_events_as_users_keep_them(model, cured, events, tmp_path, name):
    content = FORMS[name](events).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    found = model.feedback(tmp_path / name, wrong=ids_of(events, "ssh"))
    assert found.state.support.refuted.keys.equals(cured.state.support.refuted.keys)


def test_what_cannot_be_used_is_named(model, model_path, events, tmp_path):
    wrong = ids_of(events, "ssh")[0]
    start, end = (event for event in events if event["event"]["id"] == wrong)

    def refused(given, match, event_id=wrong, by=model):
        with pytest.raises(TrafficError, match=match):
            by.feedback(given, wrong=event_id)

    refused(events, "No event among these has the id 'abc'", "abc")
    refused(events, "host-new event", of_action(events, "host-new")[0]["event"]["id"])
    refused(events, "about 'ssh', a class of model 1", by=model.forget("ssh"))
    refused(model_path, "is a model")
    refused(tmp_path / "absent.jsonl", "There is no file")
    refused([end | {"trafficfsl": {}}], "lacks rule.name, trafficfsl.flows")
    edited = copy.deepcopy(end)
    edited["trafficfsl"]["flows"][0]["sizes"][0] = -4
    refused([edited], "row 1: sizes must hold whole numbers")
    (tmp_path / "cut.jsonl").write_text(as_line(start) + as_line(end)[:900])
    refused(tmp_path / "cut.jsonl", f"line 2: the event {wrong} is cut short")
    with pytest.warns(TrafficWarning, match="again with its activity-ended"):
        model.feedback([start], wrong=wrong)
