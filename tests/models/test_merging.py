import polars as pl
import pytest

import trafficfsl
from tests.support.commands import run
from tests.support.sensing import launch, of_action, write
from trafficfsl import TrafficError, UsageError
from trafficfsl.demo import SAMPLE

pytestmark = pytest.mark.filterwarnings("ignore:Several captures have the client")


@pytest.fixture(scope="module")
def of(sample):
    def of(*labels, number=(1, 2)):
        return sample.filter(pl.col("label").is_in(labels), pl.col("number").is_in(number))

    return of


def named(model, flows):
    return {*model.predict(flows, by="activity")["prediction"]}


def test_it_equals_enrolling_both_sets_of_flows(of, sample):
    first = trafficfsl.fit(of("ssh", "git"), background=of("redis"))
    second = trafficfsl.fit(of("mqtt", "quic"), background=of("postgresql"))
    second = second.enroll(of("git", number=[2, 3]))
    merged = first.merge(second)
    enrolled = first.enroll(of("mqtt", "quic"), background=of("postgresql"))
    enrolled = enrolled.enroll(of("git", number=[2, 3]))
    assert merged.predict(sample).equals(enrolled.predict(sample))
    assert merged.expectation == enrolled.expectation
    assert [each.origin for each in merged.enrolments] == ["fit", "merge", "merge"]
    assert [each[2:] for each in merged.enrolments] == [each[2:] for each in enrolled.enrolments]
    undone = merged.forget(batch=3).forget(batch=2)
    assert undone.predict(sample).equals(first.predict(sample))


def test_detectors_give_what_one_fit_would(of, sample, tmp_path):
    labels = ("git", "mqtt", "redis")
    paths = [tmp_path / f"{label}.safetensors" for label in labels]
    for label, path in zip(labels, paths):
        trafficfsl.fit(of(label), label=label).save(path)
    output = tmp_path / "all.safetensors"
    assert "3 classes" in run("merge", *paths, paths[0], "-o", output).output
    expected = trafficfsl.fit(of(*labels)).predict(sample)
    assert trafficfsl.load_model(output).predict(sample).equals(expected)
    run("merge", paths[0], "-o", output, status=2)


def test_one_models_background_does_not_blind_the_others_class(of):
    redis = trafficfsl.fit(of("redis"), background=of("mqtt", "git", number=[3]))
    mqtt = trafficfsl.fit(of("mqtt"), background=of("redis", "git", number=[3]))
    for merged in (redis.merge(mqtt), mqtt.merge(redis)):
        assert named(merged, of("redis", "mqtt", "git", number=[4])) == {"redis", "mqtt"}
        assert merged.expectation.background_flows >= len(of("git", number=[3]))


@pytest.mark.filterwarnings("ignore:The background looks like")
def test_a_shared_background_still_counts_against_the_class_that_it_came_with(of):
    background = of("mqtt", "git", number=[3])
    redis = trafficfsl.fit(of("redis"), background=background)
    mqtt = trafficfsl.fit(of("mqtt"), background=background)
    for merged in (redis.merge(mqtt), mqtt.merge(redis)):
        assert merged.expectation.background_flows == mqtt.expectation.background_flows
        assert named(merged, background) == set()


@pytest.mark.filterwarnings("ignore:The wrong flows no longer")
def test_feedback_and_replaced_base_classes_are_kept(of, applications, tmp_path):
    capture = write(tmp_path / "redis.pcap", launch("redis"))
    redis = trafficfsl.fit(of("redis"), label="redis")
    events = of_action(trafficfsl.watch(redis, capture, once=True), "activity")
    cured = redis.feedback(events, wrong=events[0]["event"]["id"])
    git = trafficfsl.fit(of("git"), label="git")
    assert named(git.merge(redis), capture) == {"redis"}
    assert named(git.merge(cured), capture) == set()
    taught = redis.feedback(events, right=events[0]["event"]["id"])
    assert [each.origin for each in git.merge(taught).enrolments] == ["fit", "merge", "feedback"]

    base = trafficfsl.fit(applications, epochs=1)
    replaced = base.enroll(of("mqtt"), replace=True)
    git.merge(replaced).save(tmp_path / "merged.safetensors")
    merged = trafficfsl.load_model(tmp_path / "merged.safetensors").state
    assert merged.support.retired == replaced.state.support.retired != []
    assert merged.base.trained_on == base.state.base.trained_on


def test_longer_series_are_cut_to_the_shortest(of):
    short = trafficfsl.fit(trafficfsl.extract_flows(SAMPLE / "git", packets=32), label="git")
    merged = trafficfsl.fit(of("ssh"), label="ssh").merge(short)
    assert merged.extraction_options["packets"] == 32
    assert named(merged, of("ssh", "git", number=[3])) == {"ssh", "git"}


def test_what_cannot_be_joined_is_named(of):
    flows = of("ssh", "git")
    first = trafficfsl.fit(flows)
    other_series = trafficfsl.extract_flows(SAMPLE / "mqtt", series="all")
    others = {
        "method is bag-of-sizes, not fingerprint": trafficfsl.fit(flows, "bag-of-sizes"),
        "read_names True, not False": trafficfsl.fit(flows, read_names=True),
        "series all, not payload": trafficfsl.fit(other_series, label="mqtt"),
        "under another label, such as 'ssh' and not 'shell'": first.rename({"ssh": "shell"}),
        "differ only in case": trafficfsl.fit(of("mqtt"), label="Git"),
    }
    for reason, other in others.items():
        with pytest.raises(TrafficError, match=f"Model 2 .* cannot be merged .*{reason}"):
            first.merge(other)
    with pytest.raises(UsageError, match="load_model"):
        first.merge("other.safetensors")


def test_networks_merge_only_on_one_encoder(of):
    first, second = (
        trafficfsl.fit(flows, "cl-metaflow", epochs=1)
        for flows in (of("ssh", "git"), of("mqtt", "redis"))
    )
    with pytest.raises(TrafficError, match="trained encoder of its own"):
        first.merge(second)
    merged = first.merge(first.enroll(of("mqtt", "redis"), replace=True))
    assert merged.classes == ["git", "ssh", "mqtt", "redis"]
