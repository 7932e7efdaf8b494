"""What a release wrote must open, whole, in every later one. `write.py` made these files."""

import json
import lzma
from pathlib import Path

import polars as pl
import pytest

import trafficfsl
from trafficfsl.demo import SAMPLE

RELEASES = sorted(Path(__file__).parent.glob("format-*"))
MODELS = [path for release in RELEASES for path in sorted(release.glob("*.safetensors.xz"))]
LATER_CLASS = "mqtt"
IS_KNOWN = pl.col("label") != LATER_CLASS


def name_of(packed):
    return packed.name.partition(".")[0]


def short(path):
    return f"{path.parent.name}/{name_of(path)}"


def opened(packed, folder):
    path = folder / "model.safetensors"
    path.write_bytes(lzma.decompress(packed.read_bytes()))
    return trafficfsl.load_model(path)


@pytest.fixture(scope="module", params=MODELS, ids=short)
def released(request, tmp_path_factory):
    """A released model, what it said of its release's table, and that release's folder."""
    packed = request.param
    said = pl.read_csv(packed.with_name("predictions.csv")).filter(model=name_of(packed))
    return opened(packed, tmp_path_factory.mktemp("released")), said, packed.parent


@pytest.mark.parametrize("name", ["flows.parquet", "parts"])
@pytest.mark.parametrize("release", RELEASES, ids=short)
def test_a_released_table_opens_whole(release, name):
    stored = pl.read_parquet(release / "flows.parquet").drop("settings")
    flows = trafficfsl.read_flows(release / name)
    assert len(flows) == 40
    assert flows.select(stored.columns).cast(stored.schema).equals(stored)


@pytest.mark.parametrize("release", RELEASES, ids=short)
def test_a_released_table_mixes_with_new_captures(release):
    model = trafficfsl.fit([release / "parts", SAMPLE / "git"], labels="filename")
    assert {"ssh", "git-1"} <= {*model.classes}


@pytest.mark.parametrize(
    "packed", [path for path in MODELS if path.with_name("contents.json").exists()], ids=short
)
def test_a_released_model_has_all_its_classes_and_flows(packed, tmp_path):
    model = opened(packed, tmp_path)
    written = json.loads(packed.with_name("contents.json").read_text())[name_of(packed)]
    assert model.classes == written["classes"]
    assert model.false_alarms == written["false_alarms"]
    assert [list(enrolment[:5]) for enrolment in model.enrolments] == written["enrolments"]


def test_a_released_model_still_finds_the_same_classes(released):
    model, said, release = released
    now = model.predict(release / "flows.parquet").with_columns(then=said["nearest"])
    known = now.filter(IS_KNOWN)
    assert known["nearest"].to_list() == known["then"].to_list()


def test_a_released_model_finds_them_in_captures_too(released):
    model, *_ = released
    captures = [SAMPLE / name / f"{name}-4.pcap.gz" for name in model.classes]
    assert model.predict(captures, by="capture")["nearest"].to_list() == model.classes


def test_a_released_model_takes_a_new_class_and_saves_again(released, tmp_path):
    old, _, release = released
    new = old.enroll(SAMPLE / "mqtt/mqtt-1.pcap.gz", label=LATER_CLASS)
    new.save(tmp_path / "model.safetensors")
    result = trafficfsl.load_model(tmp_path / "model.safetensors").predict(release / "parts")
    shares = result.group_by("label").agg(right=(pl.col("nearest") == pl.col("label")).mean())
    assert shares["right"].min() > 0.7
