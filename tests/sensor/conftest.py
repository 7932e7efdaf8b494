import pytest

import trafficfsl
from tests.support.sensing import MORNING, write


@pytest.fixture(scope="session")
def morning(tmp_path_factory):
    return write(tmp_path_factory.mktemp("morning") / "morning.pcap", MORNING())


@pytest.fixture(scope="session")
def morning_events(model_path, morning):
    return list(trafficfsl.watch(model_path, morning, once=True))
