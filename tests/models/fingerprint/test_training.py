import dataclasses

import numpy as np
import pytest

from tests.support import synthetic
from trafficfsl.models.data.labelled import examples_of
from trafficfsl.models.methods.fingerprint import training, weights


@pytest.fixture
def base(learner):
    return examples_of(synthetic.applications(classes=10, flows=110), learner.reader)[1]


def test_the_gradient_is_that_of_the_loss(base):
    random = np.random.default_rng(0)
    episode = next(training.BaseTokens(base).episodes(4, [3], 2, random))
    token_weights = random.uniform(0.5, 2, len(episode.rows))
    _, slopes = training.gradient_of(episode, token_weights)
    step = 1e-5 * random.normal(size=len(slopes))
    up, down = (training.gradient_of(episode, token_weights * np.exp(s))[0] for s in (step, -step))
    assert (up - down) / 2 == pytest.approx(slopes @ step, rel=1e-3)


def test_training_lowers_the_loss_of_episodes_that_it_did_not_see(base):
    episodes = training.BaseTokens(base).episodes(4, [1], 4, np.random.default_rng(0))
    start = weights.equal_weights()
    learned = weights.changed(start, training.learn_terms(start, episodes, steps=20))
    unseen = [next(episodes) for _ in range(40)]

    def loss(tables):
        return np.mean([training.gradient_of(one, one.weights(tables))[0] for one in unseen])

    assert loss(learned) < loss(start) - 0.02


def test_a_base_owes_nothing_to_the_order_of_its_flows_and_classes(learner, base):
    learner.options = dataclasses.replace(learner.options, epochs=1)
    other = dataclasses.replace(
        base, labels=9 - base.labels, captures=base.captures.max() - base.captures
    )
    other = other.take(np.random.default_rng(0).permutation(len(base)))
    first, second = (learner.train(one, np.zeros(len(base), bool)) for one in (base, other))
    assert first.keys() == second.keys() >= {"by_cell", "idf_bins"}
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


def test_the_shipped_weights_have_a_value_for_every_cell():
    shipped = weights.shipped_weights()
    assert len(shipped.by_cell) == len(weights.equal_weights().by_cell)
    assert 0 < 10 * shipped.by_cell.min() < shipped.by_cell.max()
