"""What a release wrote must open, whole, in every later one. `write.py` made these files."""

import lzma
from pathlib import Path

import polars as pl
import pytest

import trafficfsl
from trafficfsl.demo import SAMPLE

FORMAT_1 = Path(__file__).with_name("format-1")
MODELS = [
    "fingerprint-untrained",
    "fingerprint-trained",
    "cl-metaflow",
    "baseline-classemb",
    "random-forest",
]
LATER_CLASS = "mqtt"
IS_KNOWN = pl.col("label") != LATER_CLASS


@pytest.fixture(scope="module", params=MODELS)
def released(request, tmp_path_factory):
    """A released model, and what it said of the released table."""
    packed = FORMAT_1 / f"{request.param}.safetensors.xz"
    path = tmp_path_factory.mktemp("released") / "model.safetensors"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    said = pl.read_csv(FORMAT_1 / "predictions.csv").filter(model=request.param)
    return trafficfsl.load_model(path), said


@pytest.mark.parametrize("name", ["flows.parquet", "parts"])
def test_a_released_table_opens_whole(name):
    stored = pl.read_parquet(FORMAT_1 / "flows.parquet").drop("settings")
    opened = trafficfsl.read_flows(FORMAT_1 / name)
    assert len(opened) == 40
    assert opened.select(stored.columns).cast(stored.schema).equals(stored)


def test_a_released_table_mixes_with_new_captures():
    model = trafficfsl.fit([FORMAT_1 / "parts", SAMPLE / "git"], labels="filename")
    assert {"ssh", "git-1"} <= {*model.classes}


def test_a_released_model_still_finds_the_same_classes(released):
    model, said = released
    now = model.predict(FORMAT_1 / "flows.parquet").with_columns(then=said["nearest"])
    known = now.filter(IS_KNOWN)
    assert known["nearest"].to_list() == known["then"].to_list()


def test_a_released_model_finds_them_in_captures_too(released):
    model, _ = released
    captures = [SAMPLE / name / f"{name}-4.pcap.gz" for name in model.classes]
    assert model.predict(captures, by="capture")["nearest"].to_list() == model.classes


def test_a_released_model_takes_a_new_class_and_saves_again(released, tmp_path):
    old, _ = released
    new = old.enroll(SAMPLE / "mqtt/mqtt-1.pcap.gz", label=LATER_CLASS)
    new.save(tmp_path / "model.safetensors")
    result = trafficfsl.load_model(tmp_path / "model.safetensors").predict(FORMAT_1 / "parts")
    shares = result.group_by("label").agg(right=(pl.col("nearest") == pl.col("label")).mean())
    assert shares["right"].min() > 0.7
