"""Heads that are trained on the support set. The episodes of a batch train side by side."""

import torch
from torch import Tensor
from torch.nn import functional

from trafficfsl.models.methods.neural.adam import Adam
from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.heads import Head, State, class_means
from trafficfsl.models.methods.neural.layers import LOG_SCALES, SCALE_RATE, cosine_logits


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
        optimiser = Adam(
            {
                value: SCALE_RATE if name == LOG_SCALES else self.rate
                for name, value in state.items()
            }
        )
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        supports = support[:, order].split(self.batch_size, dim=1)
        targets = labels[order].split(self.batch_size)
        weights = _class_weights(labels, ways)
        for step in range(max(self.least_steps, self.passes * len(targets))):
            batch = step % len(targets)
            logits = self.score(state, supports[batch], ways)
            optimiser.lower(_summed_loss(logits, targets[batch], weights))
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
