"""The match and the p-value, each against its equation."""

import numpy as np
import polars as pl
import pytest

import trafficfsl
from trafficfsl.models.openset.p_values import LEAST_NULL_WEIGHT, flow_p_values
from trafficfsl.models.openset.score import OpenSetScores
from trafficfsl.models.scoring import judge_frame
from trafficfsl.models.tokens.postings import ADDED_LENGTH


def test_a_match_is_the_cosine_of_tokens_that_are_divided_by_their_classes(applications):
    few = applications.filter(pl.col("label") < "app03")
    shared = few.head(1).with_columns(label=pl.lit("app01"), gaps=pl.col("gaps") * 2)
    state = trafficfsl.fit(pl.concat([few.gather_every(12), shared])).state
    judged = judge_frame(state, few.gather_every(25))

    def as_dicts(flows):
        (tokens,) = state.classifier.tokens(flows)
        return [dict(items.tolist()) for items in np.split(tokens.items, tokens.offsets[1:-1])]

    enrolled = list(zip(state.enrolled.labels, as_dicts(state.enrolled.flows)))

    def weighted(tokens):
        owners = {key: {label for label, own in enrolled if key in own} for key in tokens}
        return {key: weight / max(len(owners[key]), 1) for key, weight in tokens.items()}

    def match(one, other):
        overlap = sum(np.sqrt(one[key] * other[key]) for key in one.keys() & other.keys())
        lengths = [sum(tokens.values()) + ADDED_LENGTH for tokens in (one, other)]
        return overlap / np.sqrt(np.prod(lengths))

    measures = judged.judgement.measures
    expected = [
        max(match(weighted(tokens), weighted(own)) for label, own in enrolled if label == nearest)
        for tokens, nearest in zip(as_dicts(judged.flows), measures.nearest)
    ]
    assert max(expected) > 0.5
    np.testing.assert_allclose(measures.match, expected, atol=1e-4)


def p_value(score, null, background, distinctness):
    found = OpenSetScores(np.array([score]), np.array([null]))
    return flow_p_values(found, np.array(background, float), np.array([distinctness]))[0]


def test_a_p_value_is_the_share_of_the_background_that_scores_as_high():
    assert p_value(90, 1e-9, range(100), 0) == pytest.approx(0.1)
    assert p_value(90.5, 1e-9, range(100), 0) == pytest.approx(0.09)


def test_the_shipped_null_counts_unless_the_background_shares_much_with_the_class():
    assert p_value(200, 0.1, range(100), 0.5) == pytest.approx(0.1 * LEAST_NULL_WEIGHT)
    assert p_value(200, 0.1, range(100), 1) == pytest.approx(0.1)
    assert p_value(200, 0.1, [], 0.5) == pytest.approx(0.1)
