"""Heads that compare a query with the support set. Each handles many episodes at once.

Support is (episodes, n, width), with labels (n,) that all episodes share. Queries are
(episodes, q, width), and scores (episodes, q, ways).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trafficfsl.models.methods.neural.encoders import Encoder

State = dict[str, Tensor]


class Head(nn.Module):
    adapts_encoder = False  # if so, it is given inputs and not embeddings
    needs_every_flow = False  # or else a sample of a very large class does as well
    episodes_at_once = 250

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()

    def fit(self, support: Tensor, labels: Tensor, ways: int) -> State:
        raise NotImplementedError

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        raise NotImplementedError

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(scores.float(), labels)


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    norms = queries.square().sum(-1, keepdim=True) + points.square().sum(-1).unsqueeze(-2)
    return norms - 2 * queries @ points.mT


def class_means(support: Tensor, labels: Tensor, ways: int) -> Tensor:
    members = (labels[:, None] == torch.arange(ways, device=labels.device)).to(support.dtype)
    members /= members.sum(dim=0).clamp(min=1)
    return members.T @ support


class Prototypes(Head):
    """Minus the squared distance to each class's mean (CL-MetaFlow's equations 3 and 4)."""

    def fit(self, support: Tensor, labels: Tensor, ways: int) -> State:
        return {"prototypes": class_means(support, labels, ways)}

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        return -squared_distances(queries, state["prototypes"])


class CosinePrototypes(Prototypes):
    """Meta-Baseline's head: the cosine to each class's mean, times a learned scale."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.scale = nn.Parameter(torch.tensor(10.0))

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        prototypes = functional.normalize(state["prototypes"], dim=-1)
        return self.scale * functional.normalize(queries, dim=-1) @ prototypes.mT


class Adapter(Prototypes):
    """A two-layer network that scores a query beside a prototype (CL-MetaFlow, section 5.3.3)."""

    HIDDEN = 128
    episodes_at_once = 50

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        # Together, one layer over the concatenated pair. Started as opposites, they compare
        # from the first step; otherwise a short schedule ends before they learn to.
        self.of_query = nn.Linear(encoder.width, self.HIDDEN)
        self.of_prototype = nn.Linear(encoder.width, self.HIDDEN, bias=False)
        self.out = nn.Linear(self.HIDDEN, 1)
        with torch.no_grad():
            self.of_prototype.weight.copy_(-self.of_query.weight)
            self.out.weight.abs_().neg_()

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        pairs = self.of_query(queries)[:, :, None] + self.of_prototype(state["prototypes"])[:, None]
        scores: Tensor = self.out(pairs.relu())
        return scores.squeeze(-1)


class Relation(Adapter):
    """RelationNet: the same, trained by squared error towards 1 for a match and 0 otherwise."""

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        matches = functional.one_hot(labels, scores.shape[-1]).float()
        return functional.mse_loss(scores.float().sigmoid(), matches)


class NearestNeighbour(Head):
    """The cosine to the nearest support flow of each class."""

    needs_every_flow = True

    def fit(self, support: Tensor, labels: Tensor, ways: int) -> State:
        return {"points": self.prepared(support), "labels": labels}

    def prepared(self, vectors: Tensor) -> Tensor:
        return functional.normalize(vectors, dim=-1)

    def closeness(self, queries: Tensor, points: Tensor) -> Tensor:
        return queries @ points.mT

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        closeness = self.closeness(self.prepared(queries), state["points"])
        best = closeness.new_full((*closeness.shape[:2], ways), -torch.inf)
        return best.scatter_reduce(2, state["labels"].expand_as(closeness), closeness, "amax")


class NearestByL1(NearestNeighbour):
    def prepared(self, vectors: Tensor) -> Tensor:
        return vectors

    def closeness(self, queries: Tensor, points: Tensor) -> Tensor:
        return -torch.cdist(queries, points, p=1).log1p()  # the same order, on a calmer scale
