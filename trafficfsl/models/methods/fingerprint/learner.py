"""The method as the contract wants it."""

import contextlib
import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from trafficfsl import progress
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner, Scores
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.requirements import STORED_VIEWS, InputRequirements
from trafficfsl.models.methods.fingerprint.explaining import Explainer
from trafficfsl.models.methods.fingerprint.head import SCORE_UNIT, Head, fit_head, ranked_rows
from trafficfsl.models.methods.fingerprint.space import Group, Space
from trafficfsl.models.methods.fingerprint.training import BaseTokens, learn_terms
from trafficfsl.models.methods.fingerprint.vectors import Vectors, slices_of
from trafficfsl.models.methods.fingerprint.weights import (
    BaseWeights,
    changed,
    idf_weights,
)
from trafficfsl.models.options import Options
from trafficfsl.table.settings import Settings
from trafficfsl.threads import in_threads

# What it takes to be a base. With less, the shipped weights do as well.
LEAST_BASE_FLOWS = 1000
LEAST_BASE_CLASSES = 8
LEAST_FLOWS_A_CLASS = 15
# The weights are few, and are learned on a sample; the head takes all flows.
TRAINING_PACKETS = 5_000_000
PACKETS_A_FLOW = 30  # its early tokens cost as much as these
EPOCHS = 10
STEPS_AN_EPOCH = 20
WAYS = 8
SHOTS = (1, 3, 5, 5)
QUERIES = 8
EMBEDDING_WIDTH = 1024


@dataclass(frozen=True)
class FingerprintOptions(Options):
    read_names: bool = False
    series_only: bool = False  # never wait for the statistics of a whole flow
    ignore_hello: bool = False  # whose size holds the length of the server's name


class Fingerprint(Learner):
    options_type = FingerprintOptions
    options: FingerprintOptions
    inverse_temperature = 4.0

    def __init__(self, options: Options, settings: Settings) -> None:
        super().__init__(options, settings)
        if options.device == "cuda":  # it is faster without, but a wrong request is still told
            from trafficfsl.models.methods.neural.training import choose_device

            choose_device(options.device)
        self.space = Space(self.reader, None, self.options.ignore_hello)  # before any enrolment

    def requirements(self) -> InputRequirements:
        wanted = {"times", "protocol"}
        if not (self.options.series_only or self.options.ignore_hello):  # the views hold the hello
            wanted.add(STORED_VIEWS)
        if self.options.read_names:
            wanted.add("names")
        return InputRequirements(wanted, optional=wanted, suits_richer_flows=True, least_classes=1)

    def train(self, examples: Examples, held_out: Array) -> Tensors:
        if len(examples) < LEAST_BASE_FLOWS:
            return {}
        examples = _training_sample(examples, held_out)
        classes = np.count_nonzero(examples.counts >= LEAST_FLOWS_A_CLASS)
        if classes < LEAST_BASE_CLASSES:
            return {}
        flows = self.standardised(examples.flows)
        tokens = BaseTokens(dataclasses.replace(examples, flows=flows))
        start = idf_weights(tokens.idf_bins())
        random = np.random.default_rng(self.options.seed)
        episodes = tokens.episodes(min(WAYS, int(classes) // 2), SHOTS, QUERIES, random)
        epochs = self.options.epochs if isinstance(self.options.epochs, int) else EPOCHS
        with _one_blas_thread():
            weights = changed(start, learn_terms(start, episodes, epochs * STEPS_AN_EPOCH))
        return BaseWeights.for_flows_like(self.space.series_features(flows), weights).tensors()

    def restore(self, weights: Tensors) -> None:
        self.space = dataclasses.replace(self.space, base=BaseWeights.of(weights), familiarity=1)

    def standardised(self, flows: Flows) -> Flows:
        """Return the flows as the method reads them: without what their TLS library added."""
        return self.space.standardised(flows)

    def vectors(self, flows: Flows) -> Vectors:
        """Return the flows' tokens, as the base weighs them. No enrolment changes it."""
        return self.space.vectors(flows)

    def embed(self, flows: Flows) -> Array:
        """Fold the sparse vectors with random signs, which keeps their cosines on average."""
        folded = np.empty((len(flows), EMBEDDING_WIDTH), np.float32)
        for rows in slices_of(len(flows)):
            vectors = self.vectors(flows.take(rows))
            cells = vectors.rows * EMBEDDING_WIDTH + vectors.keys % EMBEDDING_WIDTH
            signed = np.where(vectors.keys & EMBEDDING_WIDTH, vectors.values, -vectors.values)
            sums = np.bincount(cells, signed, folded[rows].size)
            folded[rows] = sums.reshape(-1, EMBEDDING_WIDTH)
        return folded

    def fit_head(self, examples: Examples) -> Tensors:
        with _one_blas_thread():
            return fit_head(examples, self.space, self.options.seed).tensors()

    def fit_head_like(self, head: Tensors, examples: Examples) -> Tensors:
        return fit_head(examples, self.space, self.options.seed, self._head(head)).tensors()

    def check_head(self, head: Tensors, class_count: int) -> None:
        Head.check(head, self.space, class_count)

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        own = self._head(head)
        logits = np.empty((len(flows), class_count), np.float32)

        def score_slice(rows: slice) -> Array:
            scores = own.scores(flows.take(rows))
            _logits(scores, out=logits[rows])
            return np.asarray(scores.max(axis=1))

        return Scores(logits, np.concatenate(in_threads(score_slice, slices_of(len(flows)))))

    def explainer(self, head: Tensors, enrolled: Examples) -> Explainer:
        return Explainer(self._head(head), enrolled)

    def episode_logits(self, flows: Flows, support: Array, queries: Array, ways: int) -> Array:
        labels = np.arange(ways).repeat(support.shape[1] // ways)
        found = []
        with _one_blas_thread(), progress.stage("Episodes", len(support)) as advance:
            for enrolled, asked in zip(support, queries):
                examples = Examples(flows.take(enrolled), labels, labels, ways)
                head = fit_head(examples, self.space, self.options.seed)
                found.append(_logits(head.scores(flows.take(asked))))
                advance(1)
        return np.stack(found)

    def facts(self, head: Tensors) -> dict[str, str]:
        listed = [f"{name} {share:.0%}" for name, share in self.shares(head).items()]
        facts = {"Relies on": ", ".join(listed)}
        if self.reads_whole_flows(head):
            facts["Relies on"] += "; the statistics are of whole flows"
        if self.space.base:
            familiarity = self._head(head).space.familiarity
            facts["Base weights"] = f"count {familiarity:.0%}, by how like the base the flows are"
        return facts

    def shares(self, head: Tensors) -> dict[str, float]:
        """Return the feature groups' shares, which add up to 1, the largest first."""
        shares = self._head(head).shares
        ranked = sorted((group for group in Group if shares[group]), key=lambda g: -shares[g])
        return {group.name.lower().replace("_", " "): float(shares[group]) for group in ranked}

    def reads_whole_flows(self, head: Tensors) -> bool:
        """Say whether a flow can be judged only at its end, and not once its series is full."""
        return self._head(head).space.whole_flows

    def _head(self, tensors: Tensors) -> Head:
        return Head.of(tensors, self.space)


def _training_sample(examples: Examples, held_out: Array) -> Examples:
    """Return flows of each class, numbered and ordered by their content alone."""
    affordable = int(
        TRAINING_PACKETS / (len(examples.flows.sizes) / len(examples) + PACKETS_A_FLOW)
    )
    most = max(affordable // examples.class_count, 2 * LEAST_FLOWS_A_CLASS)
    ranked = [rows[~held_out[rows]][:most] for rows in ranked_rows(examples)]
    sample = examples.take(np.concatenate(ranked))
    _, firsts, captures = np.unique(sample.captures, return_index=True, return_inverse=True)
    labels = np.arange(len(ranked)).repeat([len(rows) for rows in ranked])
    return Examples(sample.flows, labels, firsts[captures], len(ranked))


def _logits(scores: Array, out: Array | None = None) -> Array:
    """Take the arcsinh by its definition. NumPy's own has vector code only for AVX-512."""
    magnitudes = np.abs(scores / np.float32(SCORE_UNIT))
    magnitudes += np.sqrt(np.square(magnitudes) + 1)
    return np.asarray(np.copysign(np.log(magnitudes, out=magnitudes), scores, out=out))


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # predicting starts sooner without it

    return ThreadpoolController()


def _one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """The matrices are small, and waiting threads would spin on a busy machine."""
    limit: contextlib.AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
