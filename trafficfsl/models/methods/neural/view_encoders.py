"""CL-MetaFlow's encoders, on the four views: (flows, views, 32)."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import FEATURES, InputRequirements
from trafficfsl.models.data.scaling import compressed
from trafficfsl.models.methods.neural import augmentations
from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.table.schema import VIEW_WIDTH, VIEWS
from trafficfsl.table.settings import Settings

HIDDEN_WIDTH = 512
VIEW_EMBEDDING_WIDTH = 256
ATTENTION_WIDTH = 64
SIZE_SLOTS = 24  # the flow view starts with this many sizes of packets and bursts, in bytes
WAVE_COUNT = 16
SHORTEST_WAVE_BYTES = 6
LONGEST_WAVE_BYTES = 6000
FIRST_VIEW_LENGTH = 2.0
FASTEST_RATE_WITH_WAVES = 3e-4
# Longer training still lowers the loss on the base classes, but new classes lose by it.
ENOUGH_STEPS_WITH_WAVES = 500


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


class SizeWaves(nn.Module):
    """More inputs for the flow view's first layer: the sine and cosine of each size.

    On a logarithmic scale, requests of 517 and of 530 bytes are the same to a network. Their
    waves differ, and those of equal sizes agree. Each wave of each slot has a learned amplitude.
    """

    frequencies: Tensor

    def __init__(self) -> None:
        super().__init__()
        wavelengths = np.geomspace(SHORTEST_WAVE_BYTES, LONGEST_WAVE_BYTES, WAVE_COUNT)
        self.register_buffer("frequencies", torch.tensor(math.tau / wavelengths).float())
        self.weight = like_linear(VIEW_WIDTH, SIZE_SLOTS * 2 * WAVE_COUNT, HIDDEN_WIDTH)
        self.log_scales = nn.Parameter(torch.zeros(SIZE_SLOTS, WAVE_COUNT))

    def forward(self, sizes: Tensor) -> Tensor:
        """(flows, 24) -> (flows, 512)"""
        angles = sizes[..., None] * self.frequencies
        is_present = sizes[..., None] != 0  # that two flows lack a packet says little
        amplitudes = is_present * self.log_scales.exp()
        waves = torch.cat([amplitudes * angles.sin(), amplitudes * angles.cos()], dim=-1)
        return waves.flatten(1) @ self.weight


class ViewEncoder(Encoder):
    """A 32-512-256 network for each view, concatenated (the paper's equation 2).

    With `view_encoder="waves"` the flow view also reads `SizeWaves`, and each view's embedding
    has a learned length, so that a noisy view cannot drown the others.
    """

    learning_rate = 1e-4
    batch_size = 128
    option_names = ("views", "view_encoder")

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        self.view_numbers = sorted(VIEWS.index(view) for view in options.views)
        view_count = len(self.view_numbers)
        super().__init__(options, reader, (view_count, VIEW_WIDTH))
        self.width = view_count * VIEW_EMBEDDING_WIDTH
        self.branches = Branches(view_count, VIEW_WIDTH, HIDDEN_WIDTH, VIEW_EMBEDDING_WIDTH)
        self.is_plain = options.view_encoder == "plain"
        self.waves = None if self.is_plain or "flow" not in options.views else SizeWaves()
        if not self.is_plain:
            self.fastest_rate = FASTEST_RATE_WITH_WAVES
            self.enough_steps = ENOUGH_STEPS_WITH_WAVES
            self.log_scales = nn.Parameter(torch.zeros(view_count, 1, 1))

    @staticmethod
    def requirements(options: NeuralOptions, settings: Settings) -> InputRequirements:
        return FEATURES

    def unscaled(self, flows: Flows) -> Array:
        return np.ascontiguousarray(compressed(self.reader.views(flows))[:, self.view_numbers])

    def augmented(self, inputs: Tensor) -> Tensor:
        return augmentations.corrupt_features(inputs)

    def settled_parameters(self) -> list[nn.Parameter]:
        """At the full rate, episodes make the layers forget the sizes of other classes."""
        if self.is_plain:
            return []
        return [*self.branches.parameters(), *(self.waves.parameters() if self.waves else ())]

    def sizes_in(self, inputs: Tensor) -> Tensor:
        """Undo the scaling of the flow view's sizes. One that never varied in training is 0."""
        factor = self.factor[0, :SIZE_SLOTS]
        logarithms = inputs[:, 0, :SIZE_SLOTS] / factor + self.mean[0, :SIZE_SLOTS]
        logarithms = logarithms.detach().where(factor > 0, 0)
        return (logarithms.sign() * logarithms.abs().expm1()).round()

    def each_view(self, inputs: Tensor) -> Tensor:
        """(flows, views, 32) -> (views, flows, 256)"""
        hidden = self.branches.first_layer(inputs.transpose(0, 1))
        if self.waves:
            of_flow_view = hidden[:1] + self.waves(self.sizes_in(inputs))
            hidden = torch.cat([of_flow_view, hidden[1:]])
        return self.branches.second_layer(hidden)

    def weighted_views(self, inputs: Tensor) -> Tensor:
        views = self.each_view(inputs)
        if self.is_plain:
            return views
        lengths = FIRST_VIEW_LENGTH * self.log_scales.exp()
        return functional.normalize(views.to(inputs.dtype), dim=-1) * lengths

    def forward(self, inputs: Tensor) -> Tensor:
        return self.weighted_views(inputs).transpose(0, 1).flatten(1)


class AttentionEncoder(ViewEncoder):
    """Sums the views' embeddings with weights from a small network (section 5.3.2)."""

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        super().__init__(options, reader)
        self.width = VIEW_EMBEDDING_WIDTH
        self.attention = nn.Sequential(
            nn.Linear(self.width, ATTENTION_WIDTH), nn.Tanh(), nn.Linear(ATTENTION_WIDTH, 1)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        views = self.weighted_views(inputs)
        weights: Tensor = self.attention(views).softmax(dim=0)
        return (weights * views).sum(dim=0)
