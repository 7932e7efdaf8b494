"""The enrolled flows choose what matters. Each kind of traffic here differs in one thing alone."""

import dataclasses

import numpy as np
import pytest

from trafficfsl.models.methods.fingerprint import solver
from trafficfsl.models.methods.fingerprint.kernel_weights import centre, choose_shares

CLASSES = 4
PACKETS = 300


def noise(random):
    """A series and its gaps, the same in distribution for every class."""
    sizes = random.integers(40, 1100, PACKETS) * random.choice([1, -1], PACKETS, p=[0.1, 0.9])
    return sizes, random.exponential(0.01, PACKETS)


def late_requests(label, random):
    sizes, gaps = noise(random)
    places = random.choice(np.arange(150, PACKETS), 12, replace=False)
    sizes[places] = np.random.default_rng(label).integers(40, 1100, 12)
    return sizes, gaps


def own_pace(label, random):
    sizes, gaps = noise(random)
    return sizes, gaps * 3**label


def own_length(label, random):
    sizes, gaps = noise(random)
    length = int(PACKETS * 0.8**label * random.uniform(0.96, 1))
    return sizes[:length], gaps[:length]


@pytest.fixture
def drawn(examples_of):
    def drawn(traffic, shots, seed):
        random = np.random.default_rng(seed)
        labels = np.arange(CLASSES).repeat(shots)
        series, gaps = zip(*(traffic(label, random) for label in labels))
        return examples_of(series, labels, gaps)

    return drawn


@pytest.mark.parametrize(
    ("traffic", "group"),
    [(late_requests, "sizes sent"), (own_pace, "statistics"), (own_length, "statistics")],
)
def test_what_tells_the_classes_apart_is_found(learner, drawn, traffic, group):
    head = learner.fit_head(drawn(traffic, shots=8, seed=0))
    unseen = drawn(traffic, shots=15, seed=1)
    said = learner.score(head, unseen.flows, CLASSES).logits.argmax(axis=1)
    assert np.mean(said == unseen.labels) > 0.9
    shares = learner.shares(head)
    assert shares[group] > 0.25
    assert sum(shares.values()) == pytest.approx(1)


def test_timing_gains_where_the_classes_differ_in_pace(learner, drawn):
    paced, unpaced = (learner.fit_head(drawn(one, 8, seed=0)) for one in (own_pace, late_requests))
    assert learner.shares(paced)["timing"] > 2 * learner.shares(unpaced)["timing"]


def test_what_only_one_captures_flows_share_earns_less():
    labels = np.arange(CLASSES).repeat(8)
    captures = np.arange(len(labels)) // 4
    of_class = 0.2 * (labels[:, None] == labels) + 0.8 * np.eye(len(labels))
    of_capture = 0.9 * (captures[:, None] == captures) + 0.1 * np.eye(len(labels))
    grams = centre(np.stack([of_class, of_capture]))[0]
    even = np.full(2, 0.5)
    held_out = choose_shares(grams, labels, captures, even)
    mixed = choose_shares(grams, labels, np.arange(len(labels)), even)
    assert held_out[1] < mixed[1]


def test_a_class_that_came_without_times_is_not_told_by_that(learner, drawn):
    examples = drawn(late_requests, shots=8, seed=0)
    examples.flows.gaps[: examples.flows.offsets[8]] = 0
    head = learner.fit_head(examples)
    assert "timing" not in learner.shares(head)
    unseen = drawn(late_requests, shots=15, seed=1).take(np.arange(15))
    assert np.mean(learner.score(head, unseen.flows, CLASSES).logits.argmax(axis=1) == 0) > 0.9


def test_the_order_of_flows_and_classes_changes_nothing(learner, drawn, monkeypatch):
    monkeypatch.setattr(solver, "SAMPLED_FLOWS", 100)
    examples = drawn(own_pace, shots=70, seed=0)  # more than are compared
    order = np.random.default_rng(0).permutation(len(examples))
    other = dataclasses.replace(examples, labels=CLASSES - 1 - examples.labels).take(order)
    background = drawn(late_requests, shots=5, seed=2)
    examples = dataclasses.replace(examples, background=background)
    other = dataclasses.replace(other, background=background.take(np.arange(20)[::-1]))
    first, second = (learner.fit_head(one) for one in (examples, other))
    np.testing.assert_allclose(first["shares"], second["shares"], atol=1e-4)
    unseen = drawn(own_pace, shots=5, seed=1).flows
    logits = learner.score(first, unseen, CLASSES).logits
    np.testing.assert_array_equal(logits, learner.score(second, unseen, CLASSES).logits[:, ::-1])


def test_one_flow_and_flows_that_are_all_alike_can_be_fitted(learner, examples_of):
    for labels in ([0], [0, 0, 1, 1]):
        examples = examples_of([[60, -90]] * len(labels), labels)
        head = learner.fit_head(examples)
        learner.check_head(head, examples.class_count)
        assert (learner.score(head, examples.flows, examples.class_count).logits > 0).all()


def test_an_episode_is_scored_as_a_model_would_score_it(learner, drawn):
    examples = drawn(late_requests, shots=4, seed=0)
    support, queries = np.arange(0, 16, 2), np.arange(1, 16, 2)
    (logits,) = learner.episode_logits(examples.flows, support[None], queries[None], CLASSES)
    head = learner.fit_head(examples.take(support))
    expected = learner.score(head, examples.flows.take(queries), CLASSES).logits
    np.testing.assert_allclose(logits, expected, atol=1e-5)


def test_classes_of_one_flow_leave_the_shares_as_they_start():
    count = 100
    nothing_in_common = np.eye(count)
    much_in_common = np.kron(np.eye(count // 10), np.ones((10, 10)))
    grams = centre(np.stack([nothing_in_common, much_in_common]))[0]
    labels = np.arange(count)
    assert choose_shares(grams, labels, labels, np.array([0.2, 0.8])).tolist() == [0.2, 0.8]
