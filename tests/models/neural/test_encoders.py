import math

import numpy as np
import pytest
import torch

from trafficfsl.features.catalogue import CATALOGUE
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.methods.neural.view_encoders import SIZE_SLOTS, SizeWaves
from trafficfsl.models.methods.registry import new_learner, options_for
from trafficfsl.table.settings import Settings


def encoder_of(method, settings=None, **options):
    return new_learner(method, options_for(method, options), settings or Settings()).encoder


@pytest.mark.parametrize("unknown", [(), ("times",)])
def test_the_networks_have_the_papers_sizes(unknown):
    def size(method, **options):
        encoder = encoder_of(method, Settings(unknown=unknown), **options)
        return sum(parameter.numel() for parameter in encoder.parameters())

    assert size("baseline") == 529_128
    assert 1_320_000 < size("baseline", network="cnn4") < 1_340_000
    assert size("protonet") == 4 * (33 * 512 + 513 * 256)
    assert size("cl-metaflow", view_encoder="plain") == size("protonet")


def test_the_waves_are_of_exactly_the_flow_views_sizes(sample):
    units = [feature.unit for feature in CATALOGUE["flow"] for _ in feature.names]
    assert [unit == "bytes" for unit in units] == [slot < SIZE_SLOTS for slot in range(32)]
    encoder = encoder_of("cl-metaflow")
    flows = examples_of(sample, encoder.reader)[1].flows
    encoder.fit_scaler(flows, np.arange(len(flows)))
    inputs = encoder.inputs(flows)
    is_clipped = inputs[:, 0, :SIZE_SLOTS].abs().numpy() == 6
    sizes = encoder.reader.views(flows)[:, 0, :SIZE_SLOTS]
    assert is_clipped.mean() < 0.01
    found = encoder.sizes_in(inputs).numpy()
    np.testing.assert_allclose(found[~is_clipped], sizes[~is_clipped], rtol=1e-5, atol=0.51)


def test_the_waves_agree_with_a_plain_loop():
    waves = SizeWaves()
    sizes = torch.zeros(1, SIZE_SLOTS)
    sizes[0, 3] = -517
    weights = waves.weight.view(SIZE_SLOTS, 2, 16, 512)[3]
    expected = 0
    for number in range(16):
        angle = -517 * math.tau / (6 * 1000 ** (number / 15))
        expected += math.sin(angle) * weights[0, number] + math.cos(angle) * weights[1, number]
    torch.testing.assert_close(waves(sizes)[0], expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("views", ["flow,protocol", "temporal,statistical"])
def test_each_view_has_its_learned_length(views):
    encoder = encoder_of("cl-metaflow", views=views)
    encoder.log_scales.data[1] = math.log(3)
    lengths = encoder(torch.ones(1, 2, 32)).view(2, 256).norm(dim=1)
    assert lengths.tolist() == pytest.approx([2, 6])
