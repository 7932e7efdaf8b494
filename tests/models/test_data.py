import numpy as np
import polars as pl
import pytest

import trafficfsl
from trafficfsl.models.data import labelled, reader


@pytest.mark.parametrize("rows", [slice(3, 9), slice(0), slice(None, None, -2), [7, 7, 2], [4, 5]])
@pytest.mark.parametrize("packets", [3, 1024])
def test_taken_flows_have_their_own_packets(model, sample, rows, packets):
    taken = model.state.learner.reader.read(sample).take(rows, packets)
    expected = [sizes[:packets] for sizes in sample[rows]["sizes"].to_list()]
    assert np.diff(taken.offsets).tolist() == [len(sizes) for sizes in expected]
    assert np.abs(taken.sizes).tolist() == [size for sizes in expected for size in sizes]


def test_a_large_frame_is_read_in_pieces_as_at_once(model, sample, monkeypatch):
    whole = model.state.learner.reader.read(sample)
    monkeypatch.setattr(reader, "BATCH_ROWS", 100)
    np.testing.assert_equal(vars(model.state.learner.reader.read(sample)), vars(whole))


def test_too_many_classes_are_refused_before_any_training(sample, monkeypatch):
    monkeypatch.setattr(labelled, "MAX_CLASSES", 5)
    monkeypatch.setattr("trafficfsl.models.state.Base.trained", None)
    with pytest.raises(trafficfsl.TrafficError, match="make 320 classes"):
        trafficfsl.fit(sample.with_columns(label=pl.int_range(pl.len())))
