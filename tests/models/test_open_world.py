"""Unknown traffic gets no name, and known traffic still does."""

import logging

import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support import synthetic

NUMBER = pl.col("number")
SSH_FAMILY = ("git", "rsync", "sftp", "ssh")


def named(predictions):
    return predictions["prediction"].is_not_null().mean()


def named_right(predictions):
    return predictions["prediction"].eq_missing(predictions["label"]).mean()


def of(flows, *labels):
    return flows.filter(pl.col("label").is_in(labels))


def flows_of(series, label, capture="one"):
    rows = [
        {
            "label": label,
            "capture": capture,
            "sizes": np.abs(sizes).tolist(),
            "directions": np.sign(sizes).tolist(),
            "gaps": [0.0] + [0.01 + number / 1e5] * (len(sizes) - 1),
        }
        for number, sizes in enumerate(series)
    ]
    return trafficfsl.import_flows(pl.DataFrame(rows))


def test_the_samples_programs_are_named_and_made_up_ones_are_not(model, sample, applications):
    known = model.predict(sample.filter(NUMBER > 2))
    assert named_right(known) > 0.85
    assert named_right(of(known, *SSH_FAMILY)) > 0.75
    assert named(model.predict(applications)) < 0.02
    assert named_right(model.predict(sample.filter(NUMBER > 2), by="capture")) >= 0.9
    assert named(model.predict(applications, by="capture")) == 0


def test_the_recall_that_fit_tells_is_that_of_a_model_without_the_held_out_capture(model, sample):
    later = sample.filter(NUMBER > 2)
    of_one_capture = named_right(trafficfsl.fit(sample.filter(number=1)).predict(later))
    low, high = model.expectation.known_range
    assert low < of_one_capture < high
    assert model.expectation.known_named == pytest.approx(of_one_capture, abs=0.15)
    assert named_right(model.predict(later)) > model.expectation.known_named


@pytest.mark.parametrize("label", ["ssh", "https", "quic"])
def test_a_detector_from_five_flows_names_only_its_own(sample, label):
    model = trafficfsl.fit(of(sample, label).head(5), label=label)
    own = model.predict(of(sample, label).filter(NUMBER > 1))
    others = sample.filter(pl.col("label") != label)
    assert named_right(own) > 0.25
    assert named(model.predict(others)) < 0.03
    assert own["confidence"].is_null().all()
    assert model.predict(others, by="capture")["confidence"].is_null().all()


def test_the_share_asked_for_changes_verdicts_without_a_refit(applications):
    model = trafficfsl.fit(applications.filter(pl.col("label") < "app12").gather_every(11))
    others = applications.filter(pl.col("label") >= "app12").with_columns(label=None)
    unknown = others.gather_every(2)
    # The shipped null only bounds the share. A background also lets it come near what was asked.
    for least, own in ((0, model), (0.05, model.enroll(background=others.gather_every(2, 1)))):
        shares = [named(own.predict(unknown, false_alarms=share)) for share in (0.002, 0.02, 0.2)]
        assert shares[0] < 0.01
        assert shares[1] < 0.03
        assert least < shares[2] < 0.3
    verdicts = model.predict(applications)
    assert (verdicts["prediction"].is_null() == (verdicts["novelty"] > 0)).all()


def test_short_flows_and_shared_ones_prove_nothing():
    apps = synthetic.applications(classes=3, flows=20)
    shared = [[40, -120], [48, -48], [517, -3100, 93, -258, 701, -1400, 31]]
    extras = [flows_of(shared, label) for label in apps["label"].unique()]
    model = trafficfsl.fit(pl.concat([apps, *extras, flows_of([[333], [300] * 9], "app00")]))
    assert named(model.predict(flows_of([*shared, [333], [300] * 9], "app00"))) == 0
    assert named_right(model.predict(apps)) > 0.9


def never_repeating(classes, flows, seed):
    """Each class has its own range of sizes in each direction, too wide for any size to recur."""
    random = np.random.default_rng(seed)
    frames = []
    for label in classes:
        usual = np.tile([3000 * 1.6 ** (label % 4), -3000 * 1.6 ** (label // 4)], 30)
        series = (usual * random.uniform(0.9, 1.1, (flows, 60))).astype(int)
        frames += [
            flows_of(series[part::4], f"c{label}", f"{seed}/{label}/{part}") for part in range(4)
        ]
    return pl.concat(frames)


def test_with_negatives_traffic_whose_sizes_never_repeat_is_named():
    model = trafficfsl.fit(never_repeating(range(0, 16, 2), 12, seed=0))
    assert named_right(model.predict(never_repeating(range(0, 16, 2), 12, seed=1))) > 0.7
    assert named(model.predict(never_repeating(range(1, 16, 2), 12, seed=1))) < 0.03


def test_a_background_turns_away_what_it_shares_with_a_class():
    apps = synthetic.applications(classes=8, flows=30)
    advert = [517, -3100, 93, -258, 701, -1400, 31]
    own = pl.concat([of(apps, "app00"), flows_of([advert], "app00")])
    adverts = flows_of([advert] * 13, "other")[1:].with_columns(capture=apps["capture"][30:42])
    background = pl.concat([apps.filter(pl.col("label") != "app00"), adverts])
    alone = trafficfsl.fit(own, label="app00")
    aided = trafficfsl.fit(own, label="app00", background=background)
    assert named(alone.predict(adverts)) == 1
    assert named(aided.predict(adverts)) == 0
    assert aided.expectation.known_named > alone.expectation.known_named
    assert "of the background" in str(aided.expectation)


def test_a_name_is_evidence_only_where_one_class_has_it():
    apps = synthetic.applications(classes=3, flows=20)
    is_advert = pl.int_range(pl.len()) % 4 == 0
    name = pl.when(is_advert).then(pl.lit("ads.example")).otherwise(pl.col("label") + ".example")
    model = trafficfsl.fit(apps.with_columns(server_name=name), read_names=True)
    other_sizes = synthetic.applications(classes=3, flows=20, seed=1)
    with_own_names = other_sizes.with_columns(server_name=pl.col("label") + ".example")
    assert named_right(model.predict(with_own_names)) > 0.9
    assert named(model.predict(other_sizes.with_columns(server_name=pl.lit("ads.example")))) < 0.05
    assert named_right(model.predict(apps)) > 0.9


def test_a_base_class_enrolled_under_another_name_is_still_named(sample, caplog, small_base):
    base = trafficfsl.fit(sample.filter(NUMBER <= 3))
    later = of(sample, "redis").filter(NUMBER == 4).with_columns(label=pl.lit("cache"))
    with caplog.at_level(logging.INFO):
        model = base.enroll(later, replace=True)
    assert "cache looks like the base class redis" in caplog.text
    assert named(model.predict(of(sample, "redis"))) > 0.4
    assert named(model.predict(sample.filter(pl.col("label") != "redis"))) < 0.03


def test_a_method_without_a_scale_of_its_own_names_by_the_match(sample):
    model = trafficfsl.fit(of(sample, "ssh", "quic").filter(number=1), "input-nn")
    assert named_right(model.predict(of(sample, "ssh", "quic").filter(NUMBER > 1))) > 0.5
    assert named(model.predict(of(sample, "postgresql", "http2"))) == 0
    assert "give --background" in str(model.expectation)
    aided = model.enroll(background=of(sample, "redis", "mqtt", "https"))
    assert named_right(aided.predict(of(sample, "ssh", "quic").filter(NUMBER > 1))) > 0.5
    assert named(aided.predict(of(sample, "postgresql", "http2"))) == 0


def test_a_long_unknown_capture_gathers_no_evidence(model, sample, applications):
    strays = of(sample, "redis").filter(NUMBER == 3)
    long = pl.concat([applications, strays], how="diagonal_relaxed").with_columns(
        capture=pl.lit("a")
    )
    verdict = model.predict(long, by="capture")
    assert verdict.select("flows", "prediction").row(0) == (len(long), None)


def test_a_capture_of_one_flow_gets_that_flows_verdict(model, sample):
    flows = sample.filter(NUMBER == 3).with_columns(capture=pl.int_range(pl.len()).cast(pl.String))
    alone = model.predict(flows)
    pooled = model.predict(flows, by="capture")
    assert pooled["prediction"].equals(alone["prediction"])
    np.testing.assert_allclose(pooled["novelty"], alone["novelty"], atol=1e-3)
    np.testing.assert_allclose(pooled["confidence"], alone["confidence"], atol=2e-3)


def test_a_vpn_detector_does_not_name_a_banking_app(shared):
    captures = shared / "captures"
    model = trafficfsl.fit(captures / "targets/openvpn.pcap", label="openvpn")
    assert named(model.predict(captures / "phone-other", by="capture")) == 0
    assert named(model.predict(captures / "replay")) < 0.01


def test_four_phone_apps_are_told_from_other_phones_traffic(shared):
    captures = shared / "captures"
    apps = trafficfsl.extract_flows(captures / "phone-apps")
    is_enrolled = pl.col("capture").rank("dense").over("label") <= 2
    model = trafficfsl.fit(apps.filter(is_enrolled))
    others = trafficfsl.extract_flows([captures / "phone-other", captures / "replay"])
    assert named_right(model.predict(apps.filter(~is_enrolled))) > 0.6
    assert named(model.predict(others)) < 0.01
    assert named_right(model.predict(apps.filter(~is_enrolled), false_alarms=0.03)) > 0.65
    assert named(model.predict(others, false_alarms=0.03)) < 0.03


def test_a_small_class_beside_large_ones_is_named():
    apps = synthetic.applications(classes=8, flows=260)
    small = of(apps, "app05").head(6)
    model = trafficfsl.fit(pl.concat([apps.filter(pl.col("label") < "app05"), small]))
    assert named(model.predict(of(apps, "app06", "app07"))) < 0.03
    assert named_right(model.predict(of(apps, "app05").tail(200))) > 0.15


def test_a_background_of_another_kind_does_not_let_other_apps_in(shared):
    captures = shared / "captures"
    reddit = trafficfsl.extract_flows(captures / "phone-apps/reddit", label="reddit")
    is_enrolled = pl.col("capture").rank("dense") <= 3
    model = trafficfsl.fit(
        reddit.filter(is_enrolled), background=captures / "iot-devices/HueBridge"
    )
    assert named(model.predict([captures / "phone-other", captures / "replay"])) < 0.03
    assert named_right(model.predict(reddit.filter(~is_enrolled))) > 0.6


def test_a_flow_that_two_classes_have_gets_no_name():
    apps = synthetic.applications(classes=3, flows=20)
    advert = [[517, -3100, 93, -258, 701, -1400, 31]] * 3
    model = trafficfsl.fit(pl.concat([apps, flows_of(advert, "app00"), flows_of(advert, "app01")]))
    assert named(model.predict(flows_of(advert, "app00"))) == 0
