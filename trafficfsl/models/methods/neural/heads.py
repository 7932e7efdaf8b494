"""Heads: each is fitted to a support set, and scores queries, for many episodes at once.

Support is (episodes, n, width), with labels (n,) that all episodes share. Queries are
(episodes, q, width), and scores (episodes, q, ways).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.training import adam, lower

# A scale must grow tenfold within a short schedule, and Adam moves a parameter by about its rate
# a step. So scales are kept as logarithms, under this name, and have a rate of their own.
LOG_SCALES = "log_scales"
SCALE_RATE = 0.02
MANY_CLASSES = 200
State = dict[str, Tensor]


def cosine_logits(vectors: Tensor, weight: Tensor, log_scales: Tensor) -> Tensor:
    """Baseline++'s layer: the cosine to each class's embedding, times that class's learned norm.

    `weight` is (..., classes, width), and `log_scales` (..., classes, 1).
    """
    fixed_scale = 2 if weight.shape[-2] <= MANY_CLASSES else 10
    embeddings = functional.normalize(weight, dim=-1) * log_scales.exp()
    return fixed_scale * functional.normalize(vectors, dim=-1) @ embeddings.mT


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


def _summed_loss(logits: Tensor, labels: Tensor, weight: Tensor | None = None) -> Tensor:
    """Add over episodes, so that each gets the gradient that it would get alone."""
    targets = labels.expand(len(logits), -1)
    return functional.cross_entropy(logits.mT, targets, weight, reduction="sum")


def _trainable(state: State) -> State:
    return {name: value.requires_grad_() for name, value in state.items()}


def _class_weights(labels: Tensor, ways: int) -> Tensor:
    return len(labels) / (ways * labels.bincount(minlength=ways).clamp(min=1))


class Linear(Head):
    """A softmax layer, trained by Adam with every class weighing the same."""

    rate = 1e-2
    batch_size = 1024
    least_steps = 100
    passes = 10

    def start(self, support: Tensor, labels: Tensor, ways: int) -> State:
        episodes, _, width = support.shape
        weight = support.new_zeros(episodes, ways, width)
        bias = support.new_zeros(episodes, 1, ways)
        return {"weight": weight, "bias": bias}

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        return torch.baddbmm(state["bias"], queries, state["weight"].mT)

    @torch.enable_grad()
    def fit(self, support: Tensor, labels: Tensor, ways: int) -> State:
        state = _trainable(self.start(support, labels, ways))
        rates = {LOG_SCALES: SCALE_RATE}
        optimiser = adam({value: rates.get(name, self.rate) for name, value in state.items()})
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        supports = support[:, order].split(self.batch_size, dim=1)
        targets = labels[order].split(self.batch_size)
        weights = _class_weights(labels, ways)
        for step in range(max(self.least_steps, self.passes * len(targets))):
            batch = step % len(targets)
            logits = self.score(state, supports[batch], ways)
            lower(_summed_loss(logits, targets[batch], weights), optimiser)
        return {name: value.detach() for name, value in state.items()}


class ClassEmbeddings(Linear):
    """Baseline++: a vector and a norm for each class, compared by cosine."""

    def start(self, support: Tensor, labels: Tensor, ways: int) -> State:
        weight = functional.normalize(class_means(support, labels, ways), dim=-1)
        return {"weight": weight, LOG_SCALES: support.new_zeros(len(support), ways, 1)}

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        return cosine_logits(queries, state["weight"], state[LOG_SCALES])


class BatchedLinear(Linear):
    """With the batches and the rate of the second paper's monolithic training."""

    rate = 1e-3
    batch_size = 64
    least_steps = 300
    passes = 20

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.batch_size = encoder.options.batch_size or self.batch_size


class BatchedClassEmbeddings(ClassEmbeddings, BatchedLinear):
    pass


class LogisticRegression(Linear):
    """Multinomial, on unit vectors, with scikit-learn's default penalty."""

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        return super().score(state, functional.normalize(queries, dim=-1), ways)

    @torch.enable_grad()
    def fit(self, support: Tensor, labels: Tensor, ways: int) -> State:
        state = _trainable(self.start(support, labels, ways))
        optimiser = torch.optim.LBFGS(
            list(state.values()), max_iter=100, history_size=10, line_search_fn="strong_wolfe"
        )
        unit = functional.normalize(support, dim=-1)
        weights = _class_weights(labels, ways)

        def objective() -> Tensor:
            optimiser.zero_grad()
            penalty = state["weight"].square().sum() / 2
            loss = _summed_loss(Linear.score(self, state, unit, ways), labels, weights) + penalty
            loss.backward()
            return loss.detach()

        optimiser.step(objective)
        return {name: value.detach() for name, value in state.items()}
