import re
from unittest import mock

import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support import synthetic
from trafficfsl.demo import SAMPLE
from trafficfsl.evaluation.metrics import calibration_error
from trafficfsl.models.methods.fingerprint import kernel_weights

IS_RIGHT = pl.col("nearest") == pl.col("label")
HELD_OUT = pl.col("capture").str.ends_with("/0")


@pytest.fixture(scope="module")
def large():
    flows = synthetic.applications(classes=12, flows=360, seed=5).with_columns(
        label="base-" + pl.col("label")
    )
    return trafficfsl.fit(flows.filter(~HELD_OUT), epochs=2), flows.filter(HELD_OUT)


def few(flows, shots):
    return flows.filter(~HELD_OUT).group_by("label", maintain_order=True).head(shots)


@pytest.mark.parametrize("shots", [1, 5, 50])
def test_confidence_is_calibrated_on_new_classes(large, applications, shots):
    model = large[0].enroll(few(applications, shots), replace=True)
    result = model.predict(applications.filter(HELD_OUT)).select(
        "confidence", IS_RIGHT.cast(pl.Float64)
    )
    assert calibration_error(*result.to_numpy().T) < 0.1


def accuracy(model, flows):
    return model.predict(flows).select(IS_RIGHT.mean()).item()


def test_five_flows_beside_large_classes_are_neither_drowned_nor_harmful(
    large, applications, tmp_path
):
    base, held_out = large
    names = ["app03", "app04"]
    added = [few(applications.filter(label=name), 5) for name in names]
    base.enroll(added[0]).save(tmp_path / "model.safetensors")
    in_steps = trafficfsl.load_model(tmp_path / "model.safetensors").enroll(added[1])

    new = applications.filter(HELD_OUT, pl.col("label").is_in(names))
    assert accuracy(in_steps, new) > 0.6
    assert accuracy(in_steps, held_out) >= accuracy(base, held_out) - 0.01 > 0.95
    at_once = base.enroll(pl.concat(added))
    assert at_once.predict(new)["nearest"].equals(in_steps.predict(new)["nearest"])


def page_loads(packets=200):
    """Three pages that open alike, and differ in their last request."""
    return trafficfsl.import_flows(
        pl.DataFrame(
            {
                "label": f"page{page}",
                "capture": f"page{page}/{load}",
                "sizes": [90, 700] * (packets // 2 - 1) + [200 + 50 * page, 700],
                "directions": [1, -1] * (packets // 2),
                "gaps": np.random.default_rng([page, load]).exponential(0.01, packets).tolist(),
            }
            for page in range(3)
            for load in range(8)
        ),
        packets=packets,
    )


def test_a_base_counts_only_for_traffic_like_its_own(large, applications):
    base, _ = large
    alike = base.enroll(few(applications, 3), replace=True)
    assert alike.state.head["familiarity"] > 0.9
    pages = page_loads()
    assert base.state.settings.packets < 200
    foreign = base.enroll(few(pages, 5), replace=True)
    assert foreign.state.head["familiarity"] == 0
    assert accuracy(foreign, pages.filter(HELD_OUT)) == 1  # so it read them to their ends


def test_a_base_of_series_takes_on_the_views_of_captures(large, sample, tmp_path):
    large[0].enroll(sample.filter(number=1), replace=True).save(tmp_path / "model.safetensors")
    model = trafficfsl.load_model(tmp_path / "model.safetensors")
    assert model.state.settings.view_scope == "flow"
    assert accuracy(model, sample.filter(number=2)) > 0.9


@pytest.mark.parametrize(
    ("packets", "options", "waits"),
    [(64, {}, False), (4, {}, True), (4, {"series_only": True}, False)],
)
def test_only_a_model_of_flows_that_outrun_their_series_waits_for_their_ends(
    packets, options, waits
):
    captures = [SAMPLE / name / f"{name}-1.pcap.gz" for name in ("https", "redis")]
    flows = trafficfsl.extract_flows(captures, labels="filename", packets=packets)
    with mock.patch.object(
        kernel_weights, "LEAST_STATISTICS", 0
    ):  # so that it reads the statistics
        state = trafficfsl.fit(flows, **options).state
    assert state.learner.reads_whole_flows(state.head) == waits


def test_a_known_name_decides_and_a_flow_without_one_still_gets_a_class(applications):
    flows = applications.filter(pl.col("label") < "app03")
    named = flows.with_columns(server_name="www." + pl.col("label") + ".example")
    model = trafficfsl.fit(few(named, 10), read_names=True)
    assert accuracy(model, flows.filter(HELD_OUT)) > 0.8
    strangers = applications.filter(HELD_OUT, label="app10").with_columns(
        server_name=pl.lit("www.app01.example")
    )
    assert {*model.predict(strangers)["nearest"]} == {"app01"}
    assert len({*trafficfsl.fit(few(named, 10)).predict(strangers)["nearest"]}) > 1


def test_background_lowers_the_scores_of_what_resembles_it(applications):
    own = few(applications.filter(pl.col("label") < "app03"), 10)
    others = applications.filter(pl.col("label") >= "app10")
    plain = trafficfsl.fit(own)
    later = plain.enroll(background=others.filter(~HELD_OUT))

    def top_score(model):
        learner = model.state.learner
        flows = learner.reader.read(others.filter(HELD_OUT))
        return learner.score(model.state.head, flows, 3).logits.max(axis=1).mean()

    assert top_score(later) < top_score(plain) / 3


def test_inspect_says_what_a_model_relies_on(model_path):
    assert re.search(r"sizes sent \d+%", trafficfsl.inspect(model_path).facts["Relies on"])


def test_pooling_in_pieces_equals_pooling_at_once(model, sample, monkeypatch):
    mixed = sample.sample(fraction=1, shuffle=True, seed=0)
    whole = model.predict(mixed, by="capture")
    monkeypatch.setattr("trafficfsl.sources.source.BATCH_ROWS", 3)
    pieces = model.predict(mixed, by="capture")
    assert pieces.select("capture", "flows", "prediction").equals(
        whole.select("capture", "flows", "prediction")
    )
    assert len(whole) == 40 and whole.select(IS_RIGHT.all()).item() and {*whole["flows"]} == {8}


def test_a_client_gets_each_class_that_is_present_with_its_share(model, sample):
    flows = pl.concat(
        sample.filter(label=label).head(count).with_columns(client_ip=pl.lit(client))
        for client, label, count in (("a", "redis", 12), ("a", "quic", 4), ("b", "mqtt", 5))
    )
    result = model.predict(flows, by="client").select("client_ip", "prediction", "share")
    assert result.rows() == [("a", "redis", 0.75), ("a", "quic", 0.25), ("b", "mqtt", 1)]


def test_an_explanation_names_the_flow_itself_and_its_sizes(model, sample):
    flow = sample.filter(label="postgresql")[2]
    (reason,) = model.predict(flow, explain=True).to_dicts()
    signed = (flow["sizes"] * flow["directions"]).item().to_list()
    assert reason["nearest_flows"][0].startswith(f"postgresql #3 [{signed[0]} {signed[1]} ")
    assert len(reason["nearest_flows"]) == 3 and {*reason["deciding_sizes"]} & {*signed}


def test_many_classes_are_all_learned():
    flows = synthetic.applications(classes=80, flows=36, servers=2)
    model = trafficfsl.fit(flows.filter(~HELD_OUT), epochs=0)
    assert model.predict(flows.filter(HELD_OUT)).select(IS_RIGHT.mean()).item() > 0.95


def with_chacha20(flows):
    """Give each flow a TLS 1.2 handshake, and return it with AES-GCM and with ChaCha20."""

    def opened(sizes):
        return flows.with_columns(
            sizes=pl.concat_list(pl.lit(200), pl.lit(900), sizes).cast(flows.schema["sizes"]),
            directions=pl.concat_list(1, -1, 1, "directions").cast(flows.schema["directions"]),
            gaps=pl.concat_list(0, 0.01, 0.01, "gaps").cast(flows.schema["gaps"]),
            protocol=pl.lit(6, flows.schema["protocol"]),
        )

    records = pl.concat_list(93, pl.col("sizes").list.eval(pl.element().clip(40, 1100)))
    return opened(records), opened(records.list.eval(pl.element() - 8))


def test_another_cipher_changes_no_answer_and_explanations_keep_its_sizes(applications):
    aes_gcm, chacha20 = with_chacha20(applications.filter(pl.col("label") < "app05"))
    model = trafficfsl.fit(few(aes_gcm, 5), series_only=True)
    before, after = (model.predict(f.filter(HELD_OUT), explain=True) for f in (aes_gcm, chacha20))
    assert after.select(IS_RIGHT.mean()).item() > 0.7
    assert after.select("nearest", "confidence").equals(before.select("nearest", "confidence"))
    signed = chacha20.filter(HELD_OUT).select(pl.col("sizes") * pl.col("directions")).to_series()
    assert after["deciding_sizes"].list.set_intersection(signed).list.len().mean() > 2


def test_a_model_that_ignores_the_hello_answers_alike_when_it_is_padded(applications):
    flows, _ = with_chacha20(applications.filter(pl.col("label") < "app05"))
    length = pl.col("label").rank("dense") * 9 + 200
    flows = flows.with_columns(
        sizes=pl.concat_list(length, pl.col("sizes").list.slice(1)).cast(flows.schema["sizes"])
    )
    padded = flows.with_columns(
        sizes=pl.concat_list(517, pl.col("sizes").list.slice(1)).cast(flows.schema["sizes"])
    )
    for ignore_hello in (True, False):
        model = trafficfsl.fit(few(flows, 5), ignore_hello=ignore_hello)
        plain, hidden = (model.predict(f.filter(HELD_OUT))["confidence"] for f in (flows, padded))
        assert plain.equals(hidden) == ignore_hello
