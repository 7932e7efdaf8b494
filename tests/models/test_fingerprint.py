import numpy as np
import polars as pl
import pytest

import trafficfsl
from tests.support import synthetic
from trafficfsl.evaluation.metrics import calibration_error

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


def test_another_segment_size_barely_changes_a_flow(model, sample):
    def cut(segment):
        pieces = [
            (min(segment, abs(m) - at), np.sign(m))
            for m in (300, -5000, 80, 90, -2500)
            for at in range(0, abs(m), segment)
        ]
        sizes, directions = (list(map(int, values)) for values in zip(*pieces))
        return model.embed(
            sample.head(1).with_columns(sizes=sizes, directions=directions, gaps=[0.0] * len(sizes))
        )[0]

    assert min(cut(1448) @ cut(segment) for segment in (536, 1200, 65535)) > 0.85


def test_unknown_traffic_is_called_unknown_and_known_traffic_is_not(sample):
    known = pl.col("label").is_in(["https", "ssh", "redis"])
    model = trafficfsl.fit(sample.filter(known, number=1).group_by("label").head(5))
    for by in (None, "capture"):
        result = model.predict(sample.filter(pl.col("number") > 1), by=by)
        assert result.filter(known)["prediction"].is_null().mean() < 0.1
        assert (
            result.filter(pl.col("label").is_in(["quic", "postgresql"]))["prediction"]
            .is_null()
            .mean()
            > 0.9
        )
        assert (result["prediction"].is_null() == (result["novelty"] > 0)).all()


def test_one_class_is_a_detector(sample):
    result = trafficfsl.fit(
        sample.filter(label="postgresql", number=1), label="postgresql"
    ).predict(sample)
    assert (result["prediction"].is_not_null() == (result["label"] == "postgresql")).mean() > 0.95


@pytest.mark.parametrize("shots", [1, 5, 50])
def test_confidence_is_calibrated_on_new_classes(large, applications, shots):
    model = large[0].enroll(few(applications, shots), replace=True)
    result = model.predict(applications.filter(HELD_OUT)).select(
        "confidence", IS_RIGHT.cast(pl.Float64)
    )
    assert calibration_error(*result.to_numpy().T) < 0.1


def test_five_flows_beside_large_classes_are_neither_drowned_nor_harmful(
    large, applications, tmp_path
):
    model, held_out = large
    for name in ("app03", "app04"):
        model = model.enroll(few(applications.filter(label=name), 5))
    model.save(tmp_path / "m.safetensors")
    model = trafficfsl.load_model(tmp_path / "m.safetensors")
    new = applications.filter(HELD_OUT, pl.col("label").is_in(["app03", "app04"]))
    assert model.predict(new).select(IS_RIGHT.mean()).item() > 0.6
    before, after = (m.predict(held_out).select(IS_RIGHT.mean()).item() for m in (large[0], model))
    assert after >= before - 0.01 > 0.95


def test_pooling_in_pieces_equals_pooling_at_once(model, sample, monkeypatch):
    mixed = sample.sample(fraction=1, shuffle=True, seed=0)
    whole = model.predict(mixed, by="capture")
    monkeypatch.setattr("trafficfsl.sources.parts.BATCH_ROWS", 3)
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
