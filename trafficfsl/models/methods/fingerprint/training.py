"""Learns token weights in few-shot episodes, through kernel ridge regression in closed form
(Bertinetto et al., ICLR 2019).

An episode's classes are left out of the counts, just as a class that is enrolled later will be.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trafficfsl import progress
from trafficfsl.kernels import Array
from trafficfsl.models.data.episodes import ClassSampler, draw_episodes
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Tensors, spans
from trafficfsl.models.methods.fingerprint.head import RIDGE, SCORE_UNIT
from trafficfsl.models.methods.fingerprint.tokens import CELLS_A_KIND, Kind, tokenise
from trafficfsl.models.methods.fingerprint.vectors import (
    IDF_BINS,
    REPEAT_BIN,
    REPEAT_BINS,
    TokenWeights,
)
from trafficfsl.models.methods.fingerprint.weights import (
    AXES,
    BUCKET_BITS,
    TERMS,
    changed,
    zero_terms,
)

EPISODES_A_GROUP = 25  # of classes, which is left out of the counts together
EPISODES_A_STEP = 5
LEARNING_RATE = 0.05  # at first; it falls evenly to 0
# On the squared terms, which pulls the weights towards those that they start from. Shapes of flow
# differ most, and few episodes may show one.
PENALTY = 0.007
SHAPE_PENALTY = 0.001
MOMENTUM = 0.9
SQUARES_MOMENTUM = 0.999


class Episode(NamedTuple):
    """The tokens of the support and then of the queries, each a class after the other."""

    ways: int
    shots: int
    queries: int
    rows: Array  # of each token
    numbers: Array  # equal for equal tokens
    places: dict[str, Array]  # in each table of weights
    inverse_temperature: float = 3.0  # with a higher one, the weights fit only the base

    def weights(self, tables: TokenWeights) -> Array:
        factors = [getattr(tables, name)[at] for name, at in self.places.items()]
        return np.asarray(np.prod(factors, axis=0))


class BaseTokens:
    """The tokens of labelled flows, numbered, with the counts that each class adds."""

    def __init__(self, examples: Examples) -> None:
        self._examples = examples
        self._offsets, self._items = tokenise(examples.flows)
        buckets = (self._items["key"] >> (32 - BUCKET_BITS)).astype(np.int32)
        self._is_used = np.zeros(1 << BUCKET_BITS, bool)
        self._is_used[buckets] = True
        self._numbers = (np.cumsum(self._is_used, dtype=np.int32) - 1)[buckets]

        labels = examples.labels.astype(np.int64).repeat(np.diff(self._offsets))
        pairs, counts = np.unique(labels << BUCKET_BITS | self._numbers, return_counts=True)
        classes, numbers = np.divmod(pairs, 1 << BUCKET_BITS)
        ends = np.searchsorted(classes, np.arange(1, examples.class_count))
        self._numbers_by_class = np.split(numbers, ends)
        self._counts_by_class = np.split(counts.astype(np.int32), ends)
        self._flow_counts = np.bincount(numbers, counts).astype(np.int32)

    def idf_bins(self) -> Array:
        """Return the IDF of every key, by its top bits."""
        flows = len(self._examples)
        table = _idf_bins(np.zeros(1), flows).repeat(1 << BUCKET_BITS)
        table[self._is_used] = _idf_bins(self._flow_counts, flows)
        return table

    def episodes(
        self, ways: int, shots: Sequence[int], queries: int, random: np.random.Generator
    ) -> Iterator[Episode]:
        """Yield episodes without end, in groups that take the `shots` in turn."""
        examples = self._examples
        rows = examples.rows_by_class()
        classes = np.flatnonzero(examples.counts >= max(shots) + queries)

        @functools.cache
        def sampler(label: int, count: int) -> ClassSampler:
            return ClassSampler(rows[label], examples.captures[rows[label]], count, queries, random)

        while True:
            for count in shots:
                group = random.permutation(classes)[: max(len(classes) // 4, ways)]
                idf_bins = self._idf_bins_without(group)
                samplers = [sampler(label, count) for label in group]
                drawn = draw_episodes(samplers, ways, EPISODES_A_GROUP, random)
                for chosen in np.hstack([drawn.support, drawn.queries]):
                    yield Episode(ways, count, queries, *self._tokens_of(chosen, idf_bins))

    def _idf_bins_without(self, labels: Array) -> Array:
        flow_counts = self._flow_counts.copy()
        for label in labels:
            flow_counts[self._numbers_by_class[label]] -= self._counts_by_class[label]
        flows = len(self._examples) - self._examples.counts[labels].sum()
        return _idf_bins(flow_counts, flows)

    def _tokens_of(self, chosen: Array, idf_bins: Array) -> tuple[Array, Array, Tensors]:
        counts = self._offsets[chosen + 1] - self._offsets[chosen]
        _, at = spans(self._offsets[chosen], counts)
        cells = self._items["cell"][at]
        kinds = cells // CELLS_A_KIND % len(Kind)
        repeats = REPEAT_BIN.take(self._items["repeats"][at], mode="clip")
        numbers = self._numbers[at]
        places = {
            "by_cell": cells,
            "by_repeats": kinds * REPEAT_BINS + repeats,
            "by_idf": idf_bins[numbers],
        }
        return np.arange(len(chosen)).repeat(counts), numbers, places


def _idf_bins(flow_counts: Array, flows: int) -> Array:
    doublings = np.log2((flows + 1) / (flow_counts + 1), dtype=np.float32)
    return np.asarray((1.5 * doublings).clip(0, IDF_BINS - 1).astype(np.uint8))


def gradient_of(episode: Episode, weights: Array) -> tuple[float, Array]:
    """Return the queries' cross-entropy, and its slope by the logarithm of each token's weight."""
    rows = episode.rows
    enrolled = episode.ways * episode.shots
    values = (weights / np.sqrt(np.bincount(rows, np.square(weights)))[rows]).astype(weights.dtype)
    # Only a token of the support, which another flow has too, can add to a cosine.
    _, numbers, uses = np.unique(episode.numbers, return_inverse=True, return_counts=True)
    is_shared = (np.bincount(numbers, rows < enrolled) > 0) & (uses > 1)
    columns = (np.cumsum(is_shared) * is_shared)[numbers]
    vectors = np.zeros((rows[-1] + 1, columns.max() + 1), weights.dtype)
    vectors[rows, columns] = values
    vectors[:, 0] = 0  # where the other tokens went
    cosines = vectors @ vectors[:enrolled].T
    np.fill_diagonal(cosines[:enrolled], 1 + RIDGE)

    classes = np.eye(episode.ways, dtype=weights.dtype)
    inverse = np.linalg.inv(cosines[:enrolled])
    duals = inverse @ classes.repeat(episode.shots, axis=0)
    scores = cosines[enrolled:] @ duals
    logits = np.arcsinh(scores / SCORE_UNIT) * episode.inverse_temperature
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities = odds / odds.sum(axis=1, keepdims=True)
    truth = classes.repeat(episode.queries, axis=0)

    by_logit = (probabilities - truth) / len(truth)
    by_query = (by_logit * episode.inverse_temperature / np.hypot(scores, SCORE_UNIT)) @ duals.T
    by_support = -inverse @ cosines[enrolled:].T @ by_query
    np.fill_diagonal(by_support, 0)
    by_cosine = np.vstack([by_support, by_query])
    by_vector = by_cosine @ vectors[:enrolled]
    by_vector[:enrolled] += by_cosine.T @ vectors
    by_log_value = by_vector[rows, columns] * values
    # A heavier token makes its flow's others lighter, since the vector keeps its length.
    by_token = by_log_value - np.square(values) * np.bincount(rows, by_log_value)[rows]
    return float(-np.log(probabilities[truth > 0]).mean()), by_token


def learn_terms(start: TokenWeights, episodes: Iterator[Episode], steps: int) -> Tensors:
    """Return the terms by which to change the weights, after some steps of Adam."""
    terms = zero_terms()
    means = zero_terms()
    squares = zero_terms()
    with progress.stage("Training (Episodic)", steps) as advance:
        for step in range(1, steps + 1):
            slopes = _slopes(start, terms, [next(episodes) for _ in range(EPISODES_A_STEP)])
            rate = LEARNING_RATE * (1 - (step - 1) / steps)
            rate *= (1 - SQUARES_MOMENTUM**step) ** 0.5 / (1 - MOMENTUM**step)
            for name, slope in slopes.items():
                means[name] += (1 - MOMENTUM) * (slope - means[name])
                squares[name] += (1 - SQUARES_MOMENTUM) * (slope**2 - squares[name])
                terms[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
            advance(1)
    return terms


def _slopes(start: TokenWeights, terms: Tensors, batch: Sequence[Episode]) -> Tensors:
    """Return the mean loss's gradient by each term."""
    tables = changed(start, terms)
    by_table = {name: np.zeros(len(getattr(tables, name))) for name in AXES}
    slopes: Tensors = {}
    for episode in batch:
        _, by_token = gradient_of(episode, episode.weights(tables))
        for name, at in episode.places.items():
            by_table[name] += np.bincount(at, by_token, len(by_table[name])) / len(batch)
    for name, axes in AXES.items():
        for term in TERMS[name]:
            others = tuple(place for place, axis in enumerate(axes) if axis not in term.split())
            slope = by_table[name].reshape(*axes.values()).sum(others, keepdims=True)
            penalty = SHAPE_PENALTY if term.startswith("shape kind") else PENALTY
            slopes[term] = slope + 2 * penalty * terms[term]
    return slopes
