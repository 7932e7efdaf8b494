"""Heads that are trained on the support set. The episodes of a batch train side by side."""

import torch
from torch import Tensor
from torch.nn import functional

from trafficfsl.models.methods.neural.heads import Head, State, class_means

MANY_CLASSES = 200


def cosine_logits(vectors: Tensor, weight: Tensor) -> Tensor:
    """Baseline++'s scaled cosines to the class embeddings `weight` (..., classes, width)."""
    scale = 2 if weight.shape[-2] <= MANY_CLASSES else 10
    return scale * functional.normalize(vectors, dim=-1) @ functional.normalize(weight, dim=-1).mT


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

    rate, batch_size, least_steps, passes = 1e-2, 1024, 100, 10

    def start(self, support: Tensor, labels: Tensor, ways: int) -> State:
        episodes, _, width = support.shape
        weight, bias = (
            support.new_zeros(episodes, ways, width),
            support.new_zeros(episodes, 1, ways),
        )
        return {"weight": weight, "bias": bias}

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        return torch.baddbmm(state["bias"], queries, state["weight"].mT)

    @torch.enable_grad()
    def fit(self, support: Tensor, labels: Tensor, ways: int) -> State:
        state = _trainable(self.start(support, labels, ways))
        optimiser = torch.optim.Adam(state.values(), self.rate, fused=True)
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
        supports = support[:, order].split(self.batch_size, dim=1)
        targets, weights = labels[order].split(self.batch_size), _class_weights(labels, ways)
        for step in range(max(self.least_steps, self.passes * len(targets))):
            logits = self.score(state, supports[step % len(targets)], ways)
            optimiser.zero_grad()
            _summed_loss(logits, targets[step % len(targets)], weights).backward()
            optimiser.step()
        return {name: value.detach() for name, value in state.items()}


class ClassEmbeddings(Linear):
    """Baseline++: a vector for each class, compared by cosine."""

    def start(self, support: Tensor, labels: Tensor, ways: int) -> State:
        return {"weight": functional.normalize(class_means(support, labels, ways), dim=-1)}

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        return cosine_logits(queries, state["weight"])


class BatchedLinear(Linear):
    """With the batches and the rate of the second paper's monolithic training."""

    rate, batch_size, least_steps, passes = 1e-3, 64, 300, 20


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
        unit, weights = functional.normalize(support, dim=-1), _class_weights(labels, ways)

        def objective() -> Tensor:
            optimiser.zero_grad()
            loss = _summed_loss(Linear.score(self, state, unit, ways), labels, weights)
            (loss := loss + state["weight"].square().sum() / 2).backward()
            return loss.detach()

        optimiser.step(objective)
        return {name: value.detach() for name, value in state.items()}
