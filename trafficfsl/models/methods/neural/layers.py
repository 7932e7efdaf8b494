"""Layers that several encoders, stages and heads use."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

# A scale must grow tenfold within a short schedule, and Adam moves a parameter by about its rate
# a step. So scales are kept as logarithms, under this name, and have a rate of their own.
LOG_SCALES = "log_scales"
SCALE_RATE = 0.02
MANY_CLASSES = 200


def like_linear(fan_in: int, *shape: int) -> nn.Parameter:
    """Start weights as `nn.Linear` does."""
    return nn.Parameter((2 * torch.rand(shape) - 1) / math.sqrt(fan_in))


class Branches(nn.Module):
    """A two-layer network for each view, all in one batched product: (views, flows, width)."""

    def __init__(self, views: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.first = like_linear(inputs, views, inputs, hidden)
        self.first_bias = like_linear(inputs, views, 1, hidden)
        self.second = like_linear(hidden, views, hidden, outputs)
        self.second_bias = like_linear(hidden, views, 1, outputs)

    def first_layer(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.first_bias, values, self.first)

    def second_layer(self, hidden: Tensor) -> Tensor:
        return torch.baddbmm(self.second_bias, hidden.relu(), self.second)

    def forward(self, values: Tensor) -> Tensor:
        return self.second_layer(self.first_layer(values))


def cosine_logits(vectors: Tensor, weight: Tensor, log_scales: Tensor) -> Tensor:
    """Baseline++'s layer: the cosine to each class's embedding, times that class's learned norm.

    `weight` is (..., classes, width), and `log_scales` (..., classes, 1).
    """
    fixed_scale = 2 if weight.shape[-2] <= MANY_CLASSES else 10
    embeddings = functional.normalize(weight, dim=-1) * log_scales.exp()
    return fixed_scale * functional.normalize(vectors, dim=-1) @ embeddings.mT
