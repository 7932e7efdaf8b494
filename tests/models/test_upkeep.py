import dataclasses

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import trafficfsl
from tests.support.commands import run
from trafficfsl.demo import SAMPLE
from trafficfsl.models.data.support import NOBODY

KNOWN = ["https", "redis", "ssh"]
IS_KNOWN = pl.col("label").is_in(KNOWN)
SSH = SAMPLE / "ssh/ssh-1.pcap.gz"


@pytest.fixture(scope="module")
def known(sample):
    return sample.filter(IS_KNOWN, pl.col("number") <= 2)


@pytest.fixture(scope="module")
def small(known):
    return trafficfsl.fit(known)


def assert_same_verdicts(first, second, flows):
    assert_frame_equal(first.predict(flows), second.predict(flows), abs_tol=0.02)


def test_flows_that_are_enrolled_already_are_skipped_and_counted(small, known, sample, caplog):
    with caplog.at_level("INFO"):
        again = small.enroll(known).enroll(SSH, label="ssh")
    assert "Skipped 48 of 48 flows" in caplog.text
    assert "Skipped 8 of 8 flows" in caplog.text
    assert again.predict(sample).equals(small.predict(sample))
    assert trafficfsl.fit([known, known]).predict(sample).equals(small.predict(sample))


def test_an_enrolled_flow_under_another_label_is_an_error(small):
    with pytest.raises(trafficfsl.TrafficError, match=r"8 of these.*'ssh' and not 'shell'"):
        small.enroll(SSH, label="shell")


def test_short_flows_that_are_merely_alike_are_all_kept():
    rows = {"sizes": [[40, 90]] * 6, "directions": [[1, -1]] * 6, "label": [*"aaabbb"]}
    flows = trafficfsl.import_flows(pl.DataFrame(rows | {"capture": [*"112111"]}))
    model = trafficfsl.fit(flows.filter(label="a"), label="a").enroll(flows)
    assert model.state.enrolled.counts.tolist() == [3, 3]


def test_a_model_does_not_depend_on_the_steps_in_which_its_flows_came(small, sample):
    quic = sample.filter(pl.col("number") <= 3, label="quic")
    stepwise = small
    for step in quic.iter_slices(4):
        stepwise = stepwise.enroll(step)
    assert_same_verdicts(stepwise, small.enroll(quic), sample)


def test_flows_without_times_do_not_strip_them_from_the_model(small, sample):
    untimed = sample.filter(label="quic").head(5).select("label", "sizes", "directions")
    model = small.enroll(trafficfsl.import_flows(untimed))
    old = small.state.enrolled.flows
    assert model.state.settings == small.state.settings
    assert np.array_equal(model.state.enrolled.flows.gaps[: len(old.gaps)], old.gaps)
    assert {*model.predict(sample.filter(label="quic"))["nearest"]} == {"quic"}


def test_forgetting_a_class_or_a_batch_undoes_its_enrolment(small, sample):
    larger = small.enroll(sample.filter(label="quic", number=1))
    assert [(each.number, each.flows) for each in larger.enrolments] == [(1, 48), (2, 8)]
    for model in (larger.forget("quic"), larger.forget(batch=2)):
        assert model.enrolments == small.enrolments
        assert model.predict(sample).equals(small.predict(sample))
    assert larger.forget(batch=1).classes == ["quic"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": ["shh"]}, "Did you mean 'ssh'"),
        ({"labels": KNOWN}, "no class"),
        ({"batch": 7}, "no batch 7"),
        ({}, "Name the classes"),
    ],
)
def test_forget_refuses_what_it_cannot_do(small, arguments, message):
    with pytest.raises(trafficfsl.TrafficError, match=message):
        small.forget(**arguments)


def test_renaming_swaps_and_merges(small, known, sample):
    swapped = small.rename({"ssh": "redis", "redis": "ssh"})
    assert {*swapped.predict(sample.filter(label="ssh"))["nearest"]} == {"redis"}
    merged = known.with_columns(pl.col("label").replace("ssh", "redis"))
    assert_same_verdicts(small.rename({"ssh": "redis"}), trafficfsl.fit(merged), sample)


def test_labels_that_look_alike_are_one_class_or_an_error(small, sample):
    later = sample.filter(label="quic")
    model = small.enroll(later.head(4), label="caf\u00e9 ").enroll(
        later.tail(4), label="cafe\u0301"
    )
    assert model.classes == [*KNOWN, "caf\u00e9"]
    for change in (
        lambda: small.enroll(later, label="SSH"),
        lambda: small.rename({"redis": "SSH"}),
    ):
        with pytest.raises(trafficfsl.TrafficError, match="differ only in case"):
            change()
    assert small.rename({"ssh": "SSH"}).classes[-1] == "SSH"


def test_nan_is_no_label(known):
    numbers = {"https": 1.0, "redis": 2.0, "ssh": float("nan")}
    flows = known.with_columns(pl.col("label").replace_strict(numbers))
    assert trafficfsl.fit(flows).classes == ["1.0", "2.0"]


def test_background_is_kept_for_later_and_never_holds_what_is_enrolled(known, sample, tmp_path):
    early = sample.filter(pl.col("number") <= 2)
    given = trafficfsl.fit(known, background=early)
    taken = trafficfsl.fit(early, background_where="label NOT IN ('https', 'redis', 'ssh')")
    assert given.predict(sample).equals(taken.predict(sample))
    given.save(tmp_path / "m.safetensors")
    later = trafficfsl.load_model(tmp_path / "m.safetensors").enroll(early.filter(label="quic"))
    assert given.enrolments[0].background_flows == 7 * 16
    assert later.enrolments[0].background_flows == 6 * 16


def test_replaced_base_classes_stay_as_negatives_until_they_are_enrolled_again(sample, small_base):
    model = trafficfsl.fit(sample.filter(pl.col("label") != "quic"))
    replaced = model.enroll(sample.filter(label="quic"), replace=True)
    assert replaced.state.support.retired == model.classes
    assert "ssh" not in replaced.enroll(SSH, label="ssh").state.support.retired


def test_the_commands_keep_a_model_up(small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small.save(path := "m.safetensors")
    quic = SAMPLE / "quic/quic-1.pcap.gz"
    replacing = ("enroll", path, quic, "--label", "quic", "--replace", "-o")
    assert "would drop https, redis, ssh" in run(*replacing, f"./{path}", status=1).stderr
    assert "classes: https, redis, ssh" in run(*replacing, "other.safetensors").stderr
    run("enroll", path, quic, "--label", "quic", "-o", path)
    run("enroll", path, "--background", SAMPLE / "git", "-o", path)
    run("rename", path, "quic", "http3", "-o", path)
    run("forget", path, "redis", "-o", path)
    assert trafficfsl.inspect(path).to_dict()["Enrolments"][1:] == [
        {"Batch": 2, "By": "enroll", "Flows": 8, "Background flows": 0, "Classes": "http3"},
        {"Batch": 3, "By": "enroll", "Flows": 0, "Background flows": 32, "Classes": ""},
    ]
    run("forget", path, "--batch", 2, "-o", path)
    assert trafficfsl.load_model(path).classes == ["https", "ssh"]


def test_rules_label_tables_and_frames(sample, tmp_path):
    (rules := tmp_path / "rules.csv").write_text("label,protocol\nstream,tcp\ndatagram,udp\n")
    sample.head(200).write_parquet(table := tmp_path / "flows.parquet")
    for flows in (table, sample.head(200)):
        assert trafficfsl.fit(flows, labels=rules, epochs=0).classes == ["datagram", "stream"]


def test_a_background_without_clients_gives_way_to_the_same_with_them(known, sample):
    background = sample.filter(label="quic")
    old = trafficfsl.fit(known, background=background).state
    nobody = np.full(len(background), NOBODY)
    stored = dataclasses.replace(old.support.background, clients=nobody, starts=nobody, ends=nobody)
    support = dataclasses.replace(old.support, background=stored)
    model = trafficfsl.Model(dataclasses.replace(old, support=support)).enroll(
        background=background
    )
    assert [each.background_flows for each in model.enrolments] == [0, len(background)]
    assert model.expectation == old.calibration.expectation
