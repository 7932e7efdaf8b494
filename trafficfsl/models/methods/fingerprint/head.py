"""A head: its space and its weights, and how it is fitted."""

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
from trafficfsl.models.methods.fingerprint.slicing import FLOWS_AT_ONCE
from trafficfsl.models.methods.fingerprint.solver import NO_CLASS, Rows, solve
from trafficfsl.models.methods.fingerprint.space import Space
from trafficfsl.models.methods.fingerprint.vectors import Vectors
from trafficfsl.models.methods.fingerprint.weight_table import (
    WeightTable,
    scores_of,
)

LEAST_ROW_WEIGHT = 1e-6
# Scores of classes below LARGE_CLASS flows are lifted, so that larger ones do not drown them.
LARGE_CLASS = 1000
LIFT = 0.33


@dataclass(frozen=True)
class Head:
    space: Space
    reliance: Array
    fitted: WeightTable
    class_factors: Array

    def tensors(self) -> Tensors:
        return {
            **self.space.tensors(),
            **self.fitted.tensors("fitted"),
            "reliance": self.reliance.astype(np.float32),
            "class_factors": self.class_factors,
        }

    @staticmethod
    def of(tensors: Tensors, reader: FlowReader, base: BaseWeights) -> "Head":
        return Head(
            space=Space.of(tensors, reader, base),
            reliance=tensors["reliance"],
            fitted=WeightTable.of(tensors, "fitted"),
            class_factors=tensors["class_factors"],
        )

    @staticmethod
    def check(tensors: Tensors, reader: FlowReader, class_count: int) -> None:
        Space.check(tensors, reader)
        WeightTable.check(tensors, "fitted", class_count)
        checked(tensors, "reliance", np.float32, (len(Aspect),), most=1)
        checked(tensors, "class_factors", np.float32, (class_count,), most=LARGE_CLASS)

    @property
    def tables(self) -> list[WeightTable]:
        return [self.fitted]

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
        reliance,
        fitted=solve(rows, examples.class_count),
        class_factors=class_factors(examples),
    )


def class_factors(examples: Examples) -> Array:
    sizes = np.bincount(examples.labels, examples.weights, examples.class_count)
    sizes = sizes.clip(1, LARGE_CLASS)
    return np.asarray((sizes.max() / sizes) ** LIFT, np.float32)


def _with_background(examples: Examples) -> tuple[Flows, Array, Array]:
    """Return the flows, labels and weights of the rows to fit."""
    groups = [examples]
    labels = [group.labels for group in groups]
    weights = [group.weights for group in groups]
    if (background := examples.background) is not None and len(background):
        groups.append(background)
        labels.append(np.full(len(background), NO_CLASS))
        weights.append(background.weights)
    flows = Flows.join([group.flows for group in groups]) if len(groups) > 1 else examples.flows
    return flows, np.concatenate(labels), np.concatenate(weights).clip(min=LEAST_ROW_WEIGHT)
