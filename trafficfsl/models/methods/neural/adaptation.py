"""MAML's head: a few gradient steps on the support set, through the whole encoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.heads import Head, State

STEPS = 5
RATE = 0.01
MOST_SHOTS = 200
WEIGHT = "classifier_weight"
BIAS = "classifier_bias"


class PlainNormalisation(TorchFunctionMode):
    """Computes batch normalisation by running statistics as the scale and shift that it is.

    On CUDA, torch would hand it to cuDNN, which asks for a tensor's layout in memory. `vmap`
    refuses that question about channels-last tensors.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not functional.batch_norm or kwargs["training"]:
            return function(*args, **kwargs or {})
        inputs, mean, variance = args
        scale = (variance + kwargs["eps"]).rsqrt()
        if kwargs["weight"] is not None:
            scale = scale * kwargs["weight"]
        shift = (0 if kwargs["bias"] is None else kwargs["bias"]) - mean * scale
        by_channel = (-1, *[1] * (inputs.ndim - 2))
        return inputs * scale.view(by_channel) + shift.view(by_channel)


class MamlHead(Head):
    """Every class starts from one learned vector, so that any number of them can be enrolled.

    Batch normalisation keeps to its running statistics: no query may affect another.
    """

    adapts_encoder = True
    episodes_at_once = 8

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.encoder = [encoder]  # in a list, so that its weights are not saved twice
        self.start = nn.Parameter(torch.randn(encoder.width) / encoder.width**0.5)

    def _logits(self, state: State, inputs: Tensor) -> Tensor:
        own = {name: value for name, value in state.items() if name not in (WEIGHT, BIAS)}
        with PlainNormalisation():
            embeddings = functional_call(self.encoder[0], own, inputs)
        return functional.linear(embeddings, state[WEIGHT], state[BIAS])

    def fit(self, support: Tensor, labels: Tensor, ways: int) -> State:
        encoder = self.encoder[0].eval()
        rows = torch.cat([(labels == way).nonzero()[:MOST_SHOTS, 0] for way in range(ways)])
        support = support[:, rows]
        labels = labels[rows]
        weights = 1 / labels.bincount(minlength=ways).clamp(min=1)

        def loss(state: State, inputs: Tensor) -> Tensor:
            return functional.cross_entropy(self._logits(state, inputs), labels, weights)

        def adapt(inputs: Tensor) -> State:
            state: State = dict(encoder.named_parameters())
            state |= {WEIGHT: self.start.repeat(ways, 1), BIAS: self.start.new_zeros(ways)}
            for _ in range(STEPS):
                slopes = grad(loss)(state, inputs)
                state = {name: value.sub(slopes[name], alpha=RATE) for name, value in state.items()}
            return state

        adapted: Any = vmap(adapt)(support)
        return dict(adapted)

    def score(self, state: State, queries: Tensor, ways: int) -> Tensor:
        scores: Tensor = vmap(self._logits)(state, queries)
        return scores
