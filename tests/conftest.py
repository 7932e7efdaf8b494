import os
from pathlib import Path

import polars as pl
import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

import trafficfsl
from tests.support import captures, synthetic
from trafficfsl.demo import SAMPLE

DATA_VARIABLE = "TRAFFICFSL_TEST_DATA"


@pytest.fixture
def shared():
    """The folder of third-party captures and data sets."""
    if not os.environ.get(DATA_VARIABLE):
        pytest.skip(f"{DATA_VARIABLE} names no folder of third-party captures and data sets")
    return Path(os.environ[DATA_VARIABLE])


@pytest.fixture
def extract(tmp_path):
    """Return the flows, as dicts, of a capture's bytes or of IP packets."""

    def extract(capture, times=None, **options):
        path = tmp_path / "capture.pcap"
        path.write_bytes(capture if isinstance(capture, bytes) else captures.pcap(capture, times))
        return trafficfsl.extract_flows(path, **options).to_dicts()

    return extract


@pytest.fixture(scope="session")
def sample():
    flows = trafficfsl.extract_flows(SAMPLE)
    return flows.with_columns(number=pl.col("capture").rank("dense").over("label"))


@pytest.fixture(scope="session")
def model(sample):
    return trafficfsl.fit(sample.filter(pl.col("number") <= 2))


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    model.save(path := tmp_path_factory.mktemp("model") / "model.safetensors")
    return path


@pytest.fixture
def small_base(monkeypatch):
    """Let the sample train a base model, for which it has too few flows."""
    monkeypatch.setattr("trafficfsl.models.methods.fingerprint.learner.LEAST_BASE_FLOWS", 200)


@pytest.fixture(scope="session")
def applications():
    return synthetic.applications(classes=20)
