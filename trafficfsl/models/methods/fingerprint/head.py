"""A head: its space and its weights. It depends on the enrolled flows, not on their order."""

from dataclasses import dataclass

import numpy as np

from trafficfsl.kernels import Array
from trafficfsl.models.data.digests import digests_of, mixed
from trafficfsl.models.data.examples import Examples
from trafficfsl.models.data.flows import Flows, Tensors
from trafficfsl.models.data.tensors import checked_tensor
from trafficfsl.models.methods.fingerprint.kernel_weights import choose_space, space_like
from trafficfsl.models.methods.fingerprint.solver import NO_CLASS, Problem, solve
from trafficfsl.models.methods.fingerprint.space import Group, Space
from trafficfsl.models.methods.fingerprint.vectors import FLOWS_AT_ONCE
from trafficfsl.models.methods.fingerprint.weight_table import WeightTable, scores_of

RIDGE = 0.05
SCORE_UNIT = 0.15  # scores below this are noise; above it, their ratios count
LEAST_ROW_WEIGHT = 1e-6
# Scores of classes below LARGE_CLASS flows are lifted, so that larger ones do not drown them.
LARGE_CLASS = 1000
LIFT = 0.33


@dataclass(frozen=True)
class Head:
    space: Space
    shares: Array  # by feature group, of what tells the enrolled flows apart
    table: WeightTable
    class_factors: Array

    def tensors(self) -> Tensors:
        own = {"shares": self.shares.astype(np.float32), "class_factors": self.class_factors}
        return self.space.tensors() | self.table.tensors() | own

    @staticmethod
    def of(tensors: Tensors, plain: Space) -> "Head":
        table = WeightTable.of(tensors)
        return Head(plain.of(tensors), tensors["shares"], table, tensors["class_factors"])

    @staticmethod
    def check(tensors: Tensors, plain: Space, class_count: int) -> None:
        plain.check(tensors)
        WeightTable.check(tensors, class_count)
        checked_tensor(tensors, "shares", np.float32, (len(Group),), most=1)
        checked_tensor(tensors, "class_factors", np.float32, (class_count,), most=LARGE_CLASS)

    def scores(self, flows: Flows) -> Array:
        """Return (flows, classes): about 1 for a class's own flows, and 0 for flows unlike them."""
        scores = scores_of(self.space.vectors(flows), self.table, len(self.class_factors))
        scores *= self.class_factors
        return scores


def fit_head(examples: Examples, plain: Space, seed: int, like: Head | None = None) -> Head:
    """With `like`, keep that head's kernel weights."""
    ranked = ranked_rows(examples)
    if like is None:
        space, shares = choose_space(plain, examples, ranked, seed)
    else:
        space, shares = space_like(like.space, examples, ranked, seed), like.shares
    table = solve(_rows_to_fit(examples, ranked, space), examples.class_count)
    sizes = np.bincount(examples.labels, examples.weights, examples.class_count)
    sizes = sizes.clip(1, LARGE_CLASS)
    return Head(space, shares, table, ((sizes.max() / sizes) ** LIFT).astype(np.float32))


def ranked_rows(examples: Examples) -> list[Array]:
    """Return each class's rows: the surest first, and from each of its captures in turn.

    Content orders the rest, and the classes, so that the order of enrolment does not matter.
    """
    digests = _digests(examples.flows)
    ranked = []
    for rows in examples.rows_by_class():
        rows = rows[np.lexsort((digests[rows], examples.captures[rows]))]
        captures = examples.captures[rows]
        turns = np.arange(len(rows)) - np.searchsorted(captures, captures)
        ranked.append(rows[np.lexsort((digests[rows], turns, -examples.weights[rows]))])
    return sorted(filter(len, ranked), key=lambda rows: digests[rows].sum())


def _digests(flows: Flows) -> Array:
    """Flows of one packet often differ only in their protocol, their names or their views."""
    others = flows.protocols.astype(np.uint64) + flows.names.sum(axis=1, dtype=np.uint64)
    others += flows.views.view(np.uint32).sum(axis=(1, 2), dtype=np.uint64)
    return mixed(digests_of(flows), others)


def _rows_to_fit(examples: Examples, ranked: list[Array], space: Space) -> Problem:
    flows = examples.flows
    order = np.concatenate(ranked)
    labels = examples.labels[order]
    weights = examples.weights[order]
    if (background := examples.background) is not None and len(background):
        by_content = np.lexsort((background.weights, _digests(background.flows)))
        flows = Flows.join([flows, background.flows])
        order = np.append(order, len(examples) + by_content)
        labels = np.append(labels, np.full(len(background), NO_CLASS))
        weights = np.append(weights, background.weights[by_content])
    ridges = RIDGE / weights.clip(min=LEAST_ROW_WEIGHT)
    if len(flows) <= 16 * FLOWS_AT_ONCE:  # the solver asks twice, and these are cheap to keep
        return Problem(space.vectors(flows.take(order)).take, labels, ridges)
    return Problem(lambda asked: space.vectors(flows.take(order[asked])), labels, ridges)
