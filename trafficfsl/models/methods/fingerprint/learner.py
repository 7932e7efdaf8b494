"""The method as the contract wants it."""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from trafficfsl import progress
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.requirements import STORED_VIEWS, InputRequirements
from trafficfsl.models.data.scores import Scores
from trafficfsl.models.methods.fingerprint import defaults
from trafficfsl.models.methods.fingerprint.aspects import DESCRIPTIONS, Aspect
from trafficfsl.models.methods.fingerprint.base import BaseWeights
from trafficfsl.models.methods.fingerprint.choosing import plain_grams
from trafficfsl.models.methods.fingerprint.counting import Census
from trafficfsl.models.methods.fingerprint.explaining import Explainer
from trafficfsl.models.methods.fingerprint.head import Head, fit_head
from trafficfsl.models.methods.fingerprint.slicing import by_slice, in_threads, slices_of
from trafficfsl.models.methods.fingerprint.space import series_features
from trafficfsl.models.methods.fingerprint.vectors import Part, Vectors, weigh
from trafficfsl.models.options import Options
from trafficfsl.models.tokens.exchanges import tokenise
from trafficfsl.table.settings import Settings

LEAST_FLOWS_TO_COUNT = 200
LEAST_FLOWS_TO_LEARN = 1000
LEAST_CLASSES_TO_LEARN = 8
LEAST_FLOWS_A_CLASS = 15
TRAINING_FLOWS = 40_000  # for the weights, of which there are few; the head takes all
EMBEDDING_WIDTH = 1024


@dataclass(frozen=True)
class FingerprintOptions(Options):
    read_names: bool = False
    series_only: bool = False  # never wait for the statistics of a whole flow


class Fingerprint(Learner):
    options_type = FingerprintOptions
    options: FingerprintOptions
    inverse_temperature = 4.0

    def __init__(self, options: Options, settings: Settings) -> None:
        super().__init__(options, settings)
        if options.device == "cuda":  # it is faster without, but a wrong request is still told
            from trafficfsl.models.methods.neural.training import choose_device

            choose_device(options.device)
        self.base = BaseWeights.untrained()

    def requirements(self) -> InputRequirements:
        wanted = {"times", "protocol"}
        if not self.options.series_only:
            wanted.add(STORED_VIEWS)
        if self.options.read_names:
            wanted.add("names")
        return InputRequirements(wanted, optional=wanted, suits_richer_flows=True, least_classes=1)

    def train(self, examples: Examples, held_out: Array) -> Tensors:
        if len(examples) < LEAST_FLOWS_TO_COUNT or examples.class_count < 2:
            return {}
        rows = np.flatnonzero(~held_out)
        most = max(TRAINING_FLOWS // examples.class_count, 2 * LEAST_FLOWS_A_CLASS)
        sampled = examples.sample_rows(most, np.random.default_rng(self.options.seed))
        examples = examples.take(np.intersect1d(rows, sampled))
        census = Census(tokenise(examples.flows), examples.labels, examples.class_count)
        base = BaseWeights.untrained()._replace(commonness=census.table())
        base = base.used_to(series_features(examples.flows, self.reader))
        classes = np.flatnonzero(examples.counts >= LEAST_FLOWS_A_CLASS)
        if len(examples) >= LEAST_FLOWS_TO_LEARN and len(classes) >= LEAST_CLASSES_TO_LEARN:
            from trafficfsl.models.methods.fingerprint.training import learn  # imports torch

            grams_of = functools.partial(plain_grams, examples.flows, self.reader)
            with _one_blas_thread():
                base = learn(base, census, examples, classes, grams_of, self.options)
        return base._asdict()

    def restore(self, weights: Tensors) -> None:
        self.base = BaseWeights.of(weights)

    def vectors(self, flows: Flows) -> Vectors:
        """Return the flows' opening exchanges, as the base weighs them. No enrolment changes it."""
        weights = self.base.token_weights(familiarity=1)
        parts = by_slice(lambda part: weigh([Part(tokenise(part), weights, 1)]), flows)
        return Vectors.join(parts)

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
        return self._fit(examples, settled=None)

    def fit_head_like(self, head: Tensors, examples: Examples) -> Tensors:
        return self._fit(examples, settled=self._head(head).reliance)

    def _fit(self, examples: Examples, settled: Array | None) -> Tensors:
        with _one_blas_thread():
            head = fit_head(examples, self.reader, self.base, self.options.seed, settled)
        return head.tensors()

    def check_head(self, head: Tensors, class_count: int) -> None:
        Head.check(head, self.reader, class_count)

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        own = self._head(head)
        logits = np.empty((len(flows), class_count), np.float32)

        def score_slice(rows: slice) -> Array:
            scores = own.scores(weigh(own.space.parts(flows.take(rows))))
            logits[rows] = _logits(scores)
            return np.asarray(scores.max(axis=1))

        return Scores(logits, np.concatenate(in_threads(score_slice, slices_of(len(flows)))))

    def explainer(self, head: Tensors, enrolled: Examples) -> Explainer:
        return Explainer(self._head(head), enrolled)

    def episode_logits(self, flows: Flows, support: Array, queries: Array, ways: int) -> Array:
        """Fit each episode's head as ever, but spare it the evidence."""
        labels = np.arange(ways).repeat(support.shape[1] // ways)
        found = []
        with _one_blas_thread(), progress.stage("Episodes", len(support)) as advance:
            for enrolled, asked in zip(support, queries):
                examples = Examples(flows.take(enrolled), labels, labels, ways)
                head = fit_head(examples, self.reader, self.base, self.options.seed)
                found.append(_logits(head.scores(head.space.vectors(flows.take(asked)))))
                advance(1)
        return np.stack(found)

    def facts(self, head: Tensors) -> dict[str, str]:
        listed = [f"{name} {share:.0%}" for name, share in self.reliance(head).items()]
        facts = {"Relies on": ", ".join(listed)}
        if self.reads_whole_flows(head):
            facts["Relies on"] += "; the statistics are of whole flows"
        if self.base.is_trained:
            familiarity = self._head(head).space.familiarity
            facts["Base weights"] = f"count {familiarity:.0%}, by how like the base the flows are"
        return facts

    def reliance(self, head: Tensors) -> dict[str, float]:
        """Return what the head relies on, with shares that add up to 1, the largest first."""
        shares = self._head(head).reliance
        ranked = sorted((aspect for aspect in Aspect if shares[aspect]), key=lambda a: -shares[a])
        return {DESCRIPTIONS[aspect]: float(shares[aspect]) for aspect in ranked}

    def reads_whole_flows(self, head: Tensors) -> bool:
        """Say whether a flow can be judged only at its end, and not once its series is full."""
        return self._head(head).space.whole_flows

    def _head(self, tensors: Tensors) -> Head:
        return Head.of(tensors, self.reader, self.base)


def _logits(scores: Array) -> Array:
    return np.asarray(np.arcsinh(scores / np.float32(defaults.SCORE_UNIT)))


@functools.cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController  # predicting starts sooner without it

    return ThreadpoolController()


def _one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """The matrices are small, and waiting threads would spin on a busy machine."""
    limit: contextlib.AbstractContextManager[Any] = _thread_pools().limit(limits=1, user_api="blas")
    return limit
