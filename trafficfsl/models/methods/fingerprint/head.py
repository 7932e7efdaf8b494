"""A head: its space and its weights, how it is fitted, and how it takes a few more flows."""

import dataclasses
import math
import zlib
from dataclasses import dataclass

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.checking import checked
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.methods.fingerprint.aspects import Aspect
from trafficfsl.models.methods.fingerprint.base import BaseWeights
from trafficfsl.models.methods.fingerprint.choosing import choose_space
from trafficfsl.models.methods.fingerprint.slicing import FLOWS_AT_ONCE, by_slice
from trafficfsl.models.methods.fingerprint.solver import NO_CLASS, Rows, solve
from trafficfsl.models.methods.fingerprint.space import Space
from trafficfsl.models.methods.fingerprint.vectors import Vectors
from trafficfsl.models.methods.fingerprint.weight_table import (
    NO_WEIGHTS,
    WeightTable,
    scores_of,
)

LEAST_ROW_WEIGHT = 1e-6
# Scores of classes below LARGE_CLASS flows are lifted, so that larger ones do not drown them.
LARGE_CLASS = 1000
LIFT = 0.33

# Up to this many flows a whole fit takes seconds at most, so no enrolment is made a correction.
# Past FEW_CLASSES, its time grows with the classes too.
QUICKLY_FITTED = 20_000
FEW_CLASSES = 48
MOST_CORRECTED = 2000
MOST_CORRECTED_SHARE = 0.1  # of the fitted flows
RIVALS = 3000
# They are sought in a sample of about this many flows, or of every tenth where that is more.
SEARCHED = 16_000
LONGEST_STRIDE = 10


@dataclass(frozen=True)
class Head:
    space: Space
    ridge: float
    reliance: Array
    fitted: WeightTable
    correction: WeightTable  # for the flows that were enrolled since
    fitted_rows: int
    fitted_checksum: int  # of those rows and the background
    class_factors: Array

    def tensors(self) -> Tensors:
        return {
            **self.space.tensors(),
            **self.fitted.tensors("fitted"),
            **self.correction.tensors("correction"),
            "ridge": np.array([self.ridge], np.float32),
            "reliance": self.reliance.astype(np.float32),
            "fitted_on": np.array([self.fitted_rows, self.fitted_checksum], np.int64),
            "class_factors": self.class_factors,
        }

    @staticmethod
    def of(tensors: Tensors, reader: FlowReader, base: BaseWeights) -> "Head":
        return Head(
            space=Space.of(tensors, reader, base),
            ridge=float(tensors["ridge"][0]),
            reliance=tensors["reliance"],
            fitted=WeightTable.of(tensors, "fitted"),
            correction=WeightTable.of(tensors, "correction"),
            fitted_rows=int(tensors["fitted_on"][0]),
            fitted_checksum=int(tensors["fitted_on"][1]),
            class_factors=tensors["class_factors"],
        )

    @staticmethod
    def check(tensors: Tensors, reader: FlowReader, class_count: int) -> None:
        Space.check(tensors, reader)
        WeightTable.check(tensors, "fitted", class_count)
        WeightTable.check(tensors, "correction", class_count)
        checked(tensors, "ridge", np.float32, (1,), least=1e-4)
        checked(tensors, "reliance", np.float32, (len(Aspect),), most=1)
        checked(tensors, "fitted_on", np.int64, (2,), most=2**32)
        checked(tensors, "class_factors", np.float32, (class_count,), most=LARGE_CLASS)

    @property
    def tables(self) -> list[WeightTable]:
        return [self.fitted, self.correction]

    def scores(self, vectors: Vectors) -> Array:
        """Return (flows, classes): about 1 for a class's own flows, and 0 for flows unlike them."""
        return np.asarray(
            scores_of(vectors, self.tables, len(self.class_factors)) * self.class_factors
        )


def fit_head(
    examples: Examples,
    reader: FlowReader,
    base: BaseWeights,
    seed: int,
    settled: Array | None = None,
) -> Head:
    space, ridge, reliance = choose_space(examples, reader, base, seed, settled)
    flows, labels, weights = _with_background(examples)
    if len(flows) <= 8 * FLOWS_AT_ONCE:  # the solver asks twice, and these are cheap to keep
        rows = Rows(space.vectors(flows).take, labels, ridge / weights)
    else:
        rows = Rows(lambda asked: space.vectors(flows.take(asked)), labels, ridge / weights)
    return Head(
        space,
        ridge,
        reliance,
        fitted=solve(rows, examples.class_count),
        correction=NO_WEIGHTS,
        fitted_rows=len(examples),
        fitted_checksum=_checksum(examples, len(examples)),
        class_factors=class_factors(examples),
    )


def corrected_head(head: Head, examples: Examples) -> Head | None:
    """Fit the flows that were added since the last whole fit, if they are few beside the others.

    They are all solved together, however they came, while their closest rivals hold their scores.
    """
    fitted = head.fitted_rows
    added = np.arange(fitted, len(examples))
    is_slow = fitted * max(examples.class_count / FEW_CLASSES, 1) > QUICKLY_FITTED
    are_few = 0 < len(added) <= min(MOST_CORRECTED, MOST_CORRECTED_SHARE * fitted)
    if not (is_slow and are_few and _checksum(examples, fitted) == head.fitted_checksum):
        return None
    rivals = _rivals(head.space, examples, fitted)
    flows, labels, weights = _with_background(examples.take(added), rivals)
    vectors = head.space.vectors(flows)
    given = scores_of(vectors, [head.fitted], examples.class_count)
    # What a rival lacks of its targets was weighed in the whole fit, and must not count again.
    is_own = labels[len(added) :, None] == np.arange(examples.class_count)
    old = given[len(added) :]
    old[:] = np.where(is_own, old.clip(min=1), old.clip(max=0))
    rows = Rows(vectors.take, labels, head.ridge / weights, given)
    correction = solve(rows, examples.class_count)
    return dataclasses.replace(head, correction=correction, class_factors=class_factors(examples))


def class_factors(examples: Examples) -> Array:
    sizes = np.bincount(examples.labels, examples.weights, examples.class_count)
    sizes = sizes.clip(1, LARGE_CLASS)
    return np.asarray((sizes.max() / sizes) ** LIFT, np.float32)


def _with_background(examples: Examples, *more: Examples) -> tuple[Flows, Array, Array]:
    """Return the flows, labels and weights of the rows to fit."""
    groups = [examples, *more]
    labels = [group.labels for group in groups]
    weights = [group.weights for group in groups]
    if (background := examples.background) is not None and len(background):
        groups.append(background)
        labels.append(np.full(len(background), NO_CLASS))
        weights.append(background.weights)
    flows = Flows.join([group.flows for group in groups]) if len(groups) > 1 else examples.flows
    return flows, np.concatenate(labels), np.concatenate(weights).clip(min=LEAST_ROW_WEIGHT)


def _rivals(space: Space, examples: Examples, fitted: int) -> Examples:
    """Return the fitted rows that a head of the added ones alone would most take for its own."""
    added = space.vectors(examples.flows.take(slice(fitted, None)))
    count = len(examples) - fitted
    alone = solve(Rows(added.take, np.zeros(count, np.int32), np.ones(count)), 1)
    stride = min(math.ceil(fitted / SEARCHED), LONGEST_STRIDE)
    searched = np.arange(0, fitted, stride)

    def likeness_of(flows: Flows) -> Array:
        return scores_of(space.vectors(flows), [alone], 1)[:, 0]

    likeness = np.concatenate(by_slice(likeness_of, examples.flows.take(searched)))
    rivals = examples.take(searched[np.argsort(-likeness)[: RIVALS + 2 * count]])
    return dataclasses.replace(rivals, weights=rivals.weights * stride)


def _checksum(examples: Examples, count: int) -> int:
    """Return a number that tells whether the first rows, and the background, are as they were."""
    arrays = [
        examples.labels[:count],
        examples.weights[:count],
        examples.flows.offsets[: count + 1],
    ]
    if examples.background is not None:
        arrays += [examples.background.weights, examples.background.flows.offsets]
    checksum = 0
    for values in arrays:
        checksum = zlib.crc32(values.astype(np.float64).data, checksum)
    return checksum
