import numpy as np
import polars as pl
import pytest

import trafficfsl
from trafficfsl.models.methods.neural import stages
from trafficfsl.models.methods.registry import METHODS

BASE = ["https", "ssh", "redis", "http2"]
NEW = ["postgresql", "quic", "git"]


@pytest.mark.parametrize("method", METHODS)
def test_a_method_fits_saves_loads_enrols_and_learns(method, sample, tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "EPISODES_AN_EPOCH", 10)
    early = sample.filter(pl.col("number") <= 2)
    queries = sample.filter(pl.col("number") > 2)
    fitted = trafficfsl.fit(early.filter(pl.col("label").is_in(BASE)), method, epochs=2)
    fitted.save(tmp_path / "model.safetensors")
    loaded = trafficfsl.load_model(tmp_path / "model.safetensors")
    before = fitted.predict(queries)
    assert loaded.predict(queries).equals(before)

    few = early.filter(pl.col("label").is_in(NEW)).group_by("label", maintain_order=True).head(5)
    for replace, classes in ((False, BASE + NEW), (True, NEW)):
        model = loaded.enroll(few, replace=replace)
        result = model.predict(queries.filter(pl.col("label").is_in(classes)))
        assert sorted(model.classes) == sorted(classes)
        assert (result["nearest"] == result["label"]).mean() > 0.7
        assert result["confidence"].is_between(0, 1).all() and result["novelty"].is_finite().all()
    assert loaded.predict(queries).equals(before)

    alone = loaded.predict(queries[5])  # no flow's answer depends on the others
    assert alone["confidence"][0] == pytest.approx(before["confidence"][5], abs=1e-3)
    vectors = model.embed(queries)
    assert len(vectors) == len(queries) and np.isfinite(vectors).all()
    assert (
        model.predict(queries.clear()).is_empty()
        and model.predict(queries.clear(), by="capture").is_empty()
    )
