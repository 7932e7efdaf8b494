import numpy as np
import pytest

from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.methods.fingerprint.learner import Fingerprint, FingerprintOptions
from trafficfsl.table.settings import MAX_PACKETS, Settings

TCP = 6


@pytest.fixture
def learner():
    """Untrained, for series of any length."""
    return Fingerprint(FingerprintOptions(), Settings(packets=MAX_PACKETS, view_scope="series"))


@pytest.fixture
def flows_of():
    """Make flows from lists of signed sizes, and of gaps."""

    def flows_of(series, gaps=None):
        sizes = np.concatenate(series).astype(np.int32)
        return Flows(
            offsets=np.cumsum([0, *map(len, series)]),
            sizes=sizes,
            gaps=np.float32(np.zeros(len(sizes)) if gaps is None else np.concatenate(gaps)),
            windows=sizes[:0],
            protocols=np.full(len(series), TCP, np.int32),
            views=np.empty((len(series), 0, 32), np.float32),
            names=np.empty((len(series), 0), np.uint32),
        )

    return flows_of


@pytest.fixture
def examples_of(flows_of):
    """Make examples, each of a capture of its own."""

    def examples_of(series, labels, gaps=None, **more):
        labels = np.asarray(labels, np.int32)
        captures = np.arange(len(labels))
        return Examples(flows_of(series, gaps), labels, captures, int(labels.max()) + 1, **more)

    return examples_of
