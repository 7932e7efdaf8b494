"""The method as a whole: its vectors, its head, and how the head grows."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from trafficfsl.errors import TrafficError
from trafficfsl.kernels import Array
from trafficfsl.models.contract import Learner
from trafficfsl.models.data import scaling
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.data.scores import Scores
from trafficfsl.models.methods.fingerprint import defaults, evidence, evidence_index, weight_table
from trafficfsl.models.methods.fingerprint.counting import Census
from trafficfsl.models.methods.fingerprint.solver import FEW_FLOWS, solve
from trafficfsl.models.methods.fingerprint.tokens import PACKETS_READ, tokenise
from trafficfsl.models.methods.fingerprint.vectors import (
    BUCKET_BITS,
    COMMONNESS_BINS,
    TokenWeights,
    Vectors,
    weigh,
)
from trafficfsl.models.options import Options
from trafficfsl.table.settings import Settings
from trafficfsl.threads import usable_cores

TRAINING_FLOWS = 40_000  # for the weights, of which there are few; the head takes all
FLOWS_AT_ONCE = 2048
EMBEDDING_WIDTH = 1024
LAYERS = ("", "added_")  # the head of a fit, and the correction for what was enrolled since
REFERENCE_FLOWS, RIVALS = 1500, 150
SMALL_CLASS_BOOST, LARGE_CLASS = 0.33, 200


def _logits(scores: Array) -> Array:
    return np.asarray(np.arcsinh(scores / defaults.SCORE_UNIT))


def _class_factors(counts: Array) -> Array:
    counts = counts.clip(1, LARGE_CLASS)
    return np.asarray((counts.max() / counts) ** SMALL_CLASS_BOOST, np.float32)


class Fingerprint(Learner):
    prior = evidence.PRIOR

    def __init__(self, options: Options, settings: Settings) -> None:
        super().__init__(options, settings)
        if options.device == "cuda":  # it is faster without, but a wrong request is still told
            from trafficfsl.models.methods.neural.training import choose_device

            choose_device(options.device)
        self._weights: Tensors = {
            "by_cell": defaults.by_cell().ravel(),
            "by_commonness": defaults.by_commonness().ravel(),
            "commonness": np.zeros(1, np.uint8),
            "ridge": np.array([defaults.RIDGE], np.float32),
            "prior": defaults.PRIOR,
        }

    def requirements(self) -> InputRequirements:
        wanted = {"times", "protocol"}
        return InputRequirements(
            wanted, optional=wanted, first_packets=PACKETS_READ, least_classes=1
        )

    def train(self, examples: Examples, held_out: Array) -> Tensors:
        if len(examples) < defaults.LEAST_FLOWS_TO_COUNT or examples.class_count < 2:
            return {}
        examples, random = examples.take(~held_out), np.random.default_rng(self.options.seed)
        most = max(TRAINING_FLOWS // examples.class_count, 2 * defaults.LEAST_FLOWS_A_CLASS)
        examples = examples.take(examples.sample_rows(most, random))
        tokens = tokenise(examples.flows, "times" in self.reader.reads)
        census = Census(tokens, examples.labels, examples.class_count)
        self._weights["commonness"] = census.table()
        usable = np.count_nonzero(examples.counts >= defaults.LEAST_FLOWS_A_CLASS)
        if (
            len(examples) >= defaults.LEAST_FLOWS_TO_LEARN
            and usable >= defaults.LEAST_CLASSES_TO_LEARN
        ):
            from trafficfsl.models.methods.fingerprint.training import learn

            self._weights["mean"], self._weights["factor"] = scaling.standardiser(
                self._views(examples.flows)
            )
            self._weights |= learn(
                census, examples, self._dense_inputs(examples.flows), self.options
            )
        return self._weights

    def restore(self, weights: Tensors) -> None:
        for name in ("by_cell", "by_commonness", "ridge"):
            if weights[name].shape != self._weights[name].shape:
                raise ValueError(f"{name} has the wrong shape")
        commonness = weights["commonness"]
        if len(commonness) not in (1, 1 << BUCKET_BITS) or commonness.max() >= COMMONNESS_BINS:
            raise ValueError("commonness is out of range")
        self._weights = dict(weights)

    def _views(self, flows: Flows) -> Array:
        return scaling.compressed(self.reader.views(flows)).reshape(len(flows), 128)

    def _dense_inputs(self, flows: Flows) -> Array:
        scaled = (self._views(flows) - self._weights["mean"]) * self._weights["factor"]
        return np.asarray(scaled.clip(-scaling.CLIPPED_AT, scaling.CLIPPED_AT))

    def _dense(self, flows: Flows) -> Array:
        own = self._weights
        if "dense_share" not in own:
            return np.empty((len(flows), 0), np.float32)
        hidden = (self._dense_inputs(flows) @ own["first.weight"].T + own["first.bias"]).clip(min=0)
        dense = hidden @ own["second.weight"].T + own["second.bias"]
        lengths = np.linalg.norm(dense, axis=1, keepdims=True).clip(min=1e-12)
        return np.asarray(dense / lengths * np.sqrt(own["dense_share"]))

    def _vectors(self, flows: Flows) -> Vectors:
        weights = TokenWeights(*(self._weights[name] for name in TokenWeights._fields))
        return weigh(tokenise(flows, "times" in self.reader.reads), weights, self._dense(flows))

    def vectors(self, flows: Flows) -> Vectors:
        parts = [self._vectors(flows.take(rows)) for rows in _slices(len(flows))]
        lengths = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        keys, values = (np.concatenate([part[field] for part in parts]) for field in (1, 2))
        return Vectors(np.cumsum(lengths), keys, values)

    def embed(self, flows: Flows) -> Array:
        """Fold the sparse vectors with random signs, which keeps their cosines on average."""
        folded = np.empty((len(flows), EMBEDDING_WIDTH), np.float32)
        for rows in _slices(len(flows)):
            vectors, part = self._vectors(flows.take(rows)), folded[rows]
            cells = vectors.rows * EMBEDDING_WIDTH + vectors.keys % EMBEDDING_WIDTH
            signed = np.where(vectors.keys & EMBEDDING_WIDTH, vectors.values, -vectors.values)
            part[:] = np.bincount(cells, signed, part.size).reshape(part.shape)
        return folded

    def fit_head(self, examples: Examples) -> Tensors:
        weights = self._solve(self.vectors(examples.flows), examples.labels, examples.class_count)
        head = _layer(LAYERS[0], weights) | _layer(LAYERS[1], weights[:0]) | self._index(examples)
        return head | {
            "fitted_flows": np.array([len(examples)]),
            "scale": _class_factors(examples.counts),
        }

    def _index(self, examples: Examples) -> Tensors:
        flows, labels = evidence_index.flows_to_index(examples)
        tokens = tokenise(flows, False)
        return evidence_index.build_index(tokens, labels, examples.class_count).tensors()

    def _solve(
        self, vectors: Vectors, labels: Array, classes: int, given: Array | None = None
    ) -> Array:
        if classes > weight_table.MAX_CLASSES:
            raise TrafficError(f"A model holds at most {weight_table.MAX_CLASSES:,} classes.")
        return solve(vectors, labels, classes, float(self._weights["ridge"][0]), given)

    def extend_head(self, head: Tensors, examples: Examples) -> Tensors | None:
        """Correct the scores on the added flows, and hold them still on their closest rivals."""
        fitted, count = int(head["fitted_flows"][0]), examples.class_count
        if fitted <= FEW_FLOWS or len(examples) - fitted > min(fitted // 10, FEW_FLOWS):
            return None
        added = np.arange(fitted, len(examples))
        chance = REFERENCE_FLOWS / count / examples.counts[examples.labels[:fitted]]
        reference = np.flatnonzero(np.random.default_rng(0).random(fitted) < chance)
        rows = np.concatenate([added, reference])
        vectors, labels = self._vectors(examples.flows.take(rows)), examples.labels[rows]
        new = np.arange(len(added))
        alone = self._solve(vectors.take(new), np.zeros(len(new), np.int32), 1)
        likeness = _score(vectors, _layer("", alone), [""], 1)[len(new) :, 0]
        chosen = np.concatenate([new, len(new) + np.argsort(-likeness)[: RIVALS + 2 * len(new)]])
        vectors = vectors.take(chosen)
        correction = self._solve(
            vectors, labels[chosen], count, _score(vectors, head, LAYERS[:1], count)
        )
        return (
            head
            | self._index(examples)
            | _layer(LAYERS[1], correction)
            | {"scale": _class_factors(examples.counts)}
        )

    def check_head(self, head: Tensors, class_count: int) -> None:
        evidence_index.check_index(head, class_count)
        for layer in LAYERS:
            weights, index = head[f"{layer}weights"], head[f"{layer}index"]
            ranges, labels = len(index) - 1, weights.view(weight_table.WEIGHT)["label"]
            is_whole = (
                ranges > 1
                and ranges.bit_count() == 1
                and index[0] == 0
                and index[-1] == len(labels)
            )
            if (
                not is_whole
                or np.diff(index.astype(np.int64)).min() < 0
                or labels.max(initial=0) >= class_count
            ):
                raise ValueError("its weights are out of range")

    def score(self, head: Tensors, flows: Flows, class_count: int) -> Scores:
        scores = self._head_scores(head, flows, class_count)
        return Scores(_logits(scores), *evidence.evidence_of(tokenise(flows, False), head, scores))

    def _head_scores(self, head: Tensors, flows: Flows, class_count: int) -> Array:
        def of(rows: slice) -> Array:
            return (
                _score(self._vectors(flows.take(rows)), head, LAYERS, class_count) * head["scale"]
            )

        if len(flows) <= FLOWS_AT_ONCE:
            return of(slice(None))
        with one_blas_thread(), ThreadPoolExecutor(usable_cores()) as pool:
            return np.concatenate(list(pool.map(of, _slices(len(flows)))))

    def explain(
        self, head: Tensors, enrolled: Examples, flows: Flows, chosen: Array
    ) -> tuple[list[list[int]], list[list[int]]]:
        from trafficfsl.models.methods.fingerprint.explaining import deciding_sizes, nearest_rows

        layers = [head[f"{layer}weights"] for layer in LAYERS]
        sizes: list[list[int]] = []
        for rows in _slices(len(flows)):
            tokens = tokenise(part := flows.take(rows), "times" in self.reader.reads)
            sizes += deciding_sizes(tokens, self._vectors(part), layers, chosen[rows])
        return nearest_rows(self.vectors, enrolled, flows, chosen), sizes


def one_blas_thread() -> Any:
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")


def _slices(count: int) -> Iterator[slice]:
    return (slice(start, start + FLOWS_AT_ONCE) for start in range(0, max(count, 1), FLOWS_AT_ONCE))


def _layer(name: str, weights: Array) -> Tensors:
    return {f"{name}weights": weights, f"{name}index": weight_table.index_of(weights)}


def _score(vectors: Vectors, head: Tensors, layers: Sequence[str], class_count: int) -> Array:
    scores = np.zeros((len(vectors.offsets) - 1, class_count), np.float32)
    for layer in layers:
        if len(head[f"{layer}weights"]):
            weight_table.add_scores(vectors, head[f"{layer}weights"], head[f"{layer}index"], scores)
    return scores
