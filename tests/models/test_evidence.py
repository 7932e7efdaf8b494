"""The index of enrolled flows, and the folds that hold flows out."""

import collections
import math

import numpy as np
import pytest

from trafficfsl.models.data.digests import digests_of
from trafficfsl.models.folds import NO_FOLD, class_folds, flow_folds
from trafficfsl.models.methods.fingerprint import evidence_index
from trafficfsl.models.methods.fingerprint.evidence_index import FlowIndex, build_index
from trafficfsl.models.methods.fingerprint.evidence_search import closest_matches
from trafficfsl.models.methods.fingerprint.evidence_tokens import WEIGHT_BY_SIZE_CELL
from trafficfsl.models.tokens.exchanges import tokenise

CLASSES = 8  # of the sample's ten; the other two are the background


def weighted_tokens(tokens):
    return [
        {
            key: WEIGHT_BY_SIZE_CELL[cell]
            for key, cell, _ in own.tolist()
            if WEIGHT_BY_SIZE_CELL[cell]
        }
        for own in np.split(tokens.items, tokens.offsets[1:-1])
    ]


@pytest.fixture(scope="module")
def indexed(model):
    """Classes of four flows each, so that no flow counts for more than another."""
    examples = model.state.enrolled
    examples = examples.take(np.concatenate([rows[:4] for rows in examples.rows_by_class()]))
    tokens = tokenise(examples.flows)
    return examples, tokens, build_index(tokens, WEIGHT_BY_SIZE_CELL, examples.labels, CLASSES)


def test_the_match_agrees_with_a_plain_loop(model, indexed):
    examples, tokens, index = indexed
    members = weighted_tokens(tokens)
    counts = collections.defaultdict(collections.Counter)
    for own, label in zip(members, examples.labels):
        for key in own:
            counts[key][label] += 1

    def share(key, label):
        return math.sqrt(counts[key][label]) / sum(map(math.sqrt, counts[key].values()))

    def length(own):
        largest = {key: max((share(key, c) for c in counts[key]), default=1) for key in own}
        return 0.5 + sum(weight * largest[key] ** 3 for key, weight in own.items())

    def match(asked, member, label):
        common = asked.keys() & member.keys()
        overlap = sum(asked[key] * max(share(key, label) - 0.4, 0) / 0.6 for key in common)
        return min(overlap / math.sqrt(length(asked) * length(member)), 1)

    asked_examples = model.state.enrolled.take(np.arange(1, len(model.state.enrolled), 5))
    labels = asked_examples.labels % CLASSES
    asked_tokens = tokenise(asked_examples.flows)
    expected = [
        max(match(asked, member, label) for member in members[4 * label : 4 * label + 4])
        for asked, label in zip(weighted_tokens(asked_tokens), labels)
    ]
    found = closest_matches(asked_tokens, WEIGHT_BY_SIZE_CELL, index, labels)
    np.testing.assert_allclose(found.match, expected, atol=0.01)
    assert min(expected) < 0.2 < 0.8 < max(expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ranges", 10**8),
        ("ranges", -1),
        ("first_members", 10**6),
        ("scales", np.nan),
        ("postings", evidence_index.MOST_MEMBERS),
    ],
)
def test_an_index_that_points_out_of_bounds_is_refused(indexed, name, value):
    head = {key: values.copy() for key, values in indexed[2].tensors("test").items()}
    FlowIndex.check(head, "test", CLASSES)
    head[f"test_{name}"][1] = value
    with pytest.raises(ValueError, match="out of range"):
        FlowIndex.check(head, "test", CLASSES)


def test_folds_keep_captures_and_copies_together(model):
    examples = model.state.enrolled
    copied = examples.take(np.tile(np.arange(len(examples)), 2))
    copied.captures[len(examples) :] += 1000
    folds = flow_folds(copied, digests_of(copied.flows))
    assert NO_FOLD not in folds
    np.testing.assert_array_equal(folds[: len(examples)], folds[len(examples) :])
    assert len({*zip(copied.captures, folds)}) == len({*copied.captures})


@pytest.mark.parametrize("deal", [flow_folds, class_folds])
def test_folds_do_not_depend_on_the_order_of_enrolment(model, deal):
    examples = model.state.enrolled
    order = np.random.default_rng(0).permutation(len(examples))
    shuffled = examples.take(order)
    shuffled.labels[:] = examples.class_count - 1 - shuffled.labels
    folds = deal(examples, digests_of(examples.flows))
    np.testing.assert_array_equal(deal(shuffled, digests_of(shuffled.flows)), folds[order])
    assert len({*folds}) > 1
