"""Networks that turn a flow into a vector."""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trafficfsl.kernels import Array
from trafficfsl.models.data import packet_matrix as matrix
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import FEATURES, InputRequirements
from trafficfsl.models.data.scaling import CLIPPED_AT, compressed, standardiser
from trafficfsl.models.methods.neural import augmentations
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.table.schema import VIEW_WIDTH, VIEWS
from trafficfsl.table.settings import Settings


class Encoder(nn.Module):
    """Its scaler is fitted on the training flows, and travels with its weights."""

    learning_rate: ClassVar[float]  # as in its paper
    batch_size: ClassVar[int]
    option_names: ClassVar[tuple[str, ...]] = ()
    width: int
    mean: Tensor
    factor: Tensor

    def __init__(
        self, options: NeuralOptions, reader: FlowReader, scaler_shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.options, self.reader = options, reader
        self.register_buffer("mean", torch.zeros(scaler_shape))
        self.register_buffer("factor", torch.ones(scaler_shape))

    @staticmethod
    def requirements(options: NeuralOptions, settings: Settings) -> InputRequirements:
        raise NotImplementedError

    def unscaled(self, flows: Flows) -> Array:
        raise NotImplementedError

    def fit_scaler(self, flows: Flows) -> None:
        values = self.unscaled(flows)
        mean, factor = standardiser(values, tuple(range(values.ndim - self.mean.ndim)))
        self.mean.copy_(torch.from_numpy(mean))
        self.factor.copy_(torch.from_numpy(factor))

    def scaled(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.factor).clamp(-CLIPPED_AT, CLIPPED_AT)

    def inputs(self, flows: Flows) -> Tensor:
        return self.scaled(torch.from_numpy(self.unscaled(flows)).to(self.mean.device))

    def augmented(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError


class Branches(nn.Module):
    """A two-layer network for each view, all in one batched product: (views, flows, width)."""

    def __init__(self, views: int, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()

        def like_linear(fan_in: int, *shape: int) -> nn.Parameter:
            return nn.Parameter((2 * torch.rand(views, *shape) - 1) / math.sqrt(fan_in))

        self.first, self.first_bias = (
            like_linear(inputs, inputs, hidden),
            like_linear(inputs, 1, hidden),
        )
        self.second = like_linear(hidden, hidden, outputs)
        self.second_bias = like_linear(hidden, 1, outputs)

    def forward(self, values: Tensor) -> Tensor:
        hidden = torch.baddbmm(self.first_bias, values, self.first).relu()
        return torch.baddbmm(self.second_bias, hidden, self.second)


class ViewEncoder(Encoder):
    """CL-MetaFlow's 32-512-256 encoder for each view, concatenated (its equation 2)."""

    learning_rate, batch_size = 1e-4, 128
    option_names = ("views",)
    HIDDEN, VIEW_EMBEDDING = 512, 256

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        self.chosen = sorted(VIEWS.index(view) for view in options.views)
        super().__init__(options, reader, (len(self.chosen), VIEW_WIDTH))
        self.branches = Branches(len(self.chosen), VIEW_WIDTH, self.HIDDEN, self.VIEW_EMBEDDING)
        self.width = len(self.chosen) * self.VIEW_EMBEDDING

    @staticmethod
    def requirements(options: NeuralOptions, settings: Settings) -> InputRequirements:
        return FEATURES

    def unscaled(self, flows: Flows) -> Array:
        return np.ascontiguousarray(compressed(self.reader.views(flows))[:, self.chosen])

    def augmented(self, inputs: Tensor) -> Tensor:
        return augmentations.corrupt_features(inputs)

    def each_view(self, inputs: Tensor) -> Tensor:
        """(flows, views, 32) -> (views, flows, 256)"""
        return self.branches.forward(inputs.transpose(0, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.each_view(inputs).transpose(0, 1).flatten(1)


class AttentionEncoder(ViewEncoder):
    """Sums the views' embeddings with weights from a small network (its section 5.3.2)."""

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        super().__init__(options, reader)
        self.width = self.VIEW_EMBEDDING
        self.attention = nn.Sequential(nn.Linear(self.width, 64), nn.Tanh(), nn.Linear(64, 1))

    def forward(self, inputs: Tensor) -> Tensor:
        views = self.each_view(inputs)
        weights: Tensor = self.attention(views).softmax(dim=0)
        return (weights * views).sum(dim=0)


class Cnn(Encoder):
    """The second paper's CNN-2 or CNN-4, on (flows, packets, channels)."""

    learning_rate, batch_size = 1e-3, 256
    option_names = ("network", "tcp_windows")
    SHAPES: ClassVar = {"cnn2": ((32, 64), 200), "cnn4": ((32, 64, 32, 64), 500)}

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        self.shape = matrix.matrix_shape(reader.reads)
        super().__init__(options, reader, self.shape[1:])
        filters, self.width = self.SHAPES[options.network]
        layers: list[nn.Module] = []
        for before, after in zip((1, *filters), filters):
            same_padding = nn.ZeroPad2d((0, 1, 1, 2))
            layers += [
                same_padding,
                nn.Conv2d(before, after, (4, 2)),
                nn.BatchNorm2d(after),
                nn.ReLU(),
            ]
        self.blocks = nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dense = nn.Linear(filters[-1] * math.prod(self.shape), self.width)
        # Without this, which adds no parameter, Adam's first steps can switch off every unit.
        self.norm = nn.BatchNorm1d(self.width, affine=False)

    @staticmethod
    def requirements(options: NeuralOptions, settings: Settings) -> InputRequirements:
        return matrix.matrix_requirements(options.tcp_windows, settings)

    def unscaled(self, flows: Flows) -> Array:
        values = matrix.packet_matrix(flows, *self.shape)
        values[..., matrix.GAP : matrix.GAP + 1] *= 1000
        values[..., matrix.GAP :] = np.log1p(values[..., matrix.GAP :])
        values[..., matrix.SIZE] = np.sqrt(values[..., matrix.SIZE])
        return values

    def augmented(self, inputs: Tensor) -> Tensor:
        blank = self.scaled(torch.zeros_like(self.mean))
        return augmentations.augment_series(inputs, self.options.augment, blank, self.factor)

    def forward(self, inputs: Tensor) -> Tensor:
        maps = self.blocks(inputs.unsqueeze(1))
        return torch.relu(self.norm(self.dense(maps.permute(0, 2, 3, 1).flatten(1))))


class FirstPackets(Encoder):
    """No network: the first ten packets, clipped as in CESNET's input-space baseline."""

    PACKETS, MAX_SIZE, MAX_GAP_MS, GAP_WEIGHT = 10, 1500, 1000, 0.1

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        super().__init__(options, reader, ())
        self.width = 3 * self.PACKETS

    @staticmethod
    def requirements(options: NeuralOptions, settings: Settings) -> InputRequirements:
        return InputRequirements({"times"}, first_packets=FirstPackets.PACKETS)

    def unscaled(self, flows: Flows) -> Array:
        sizes, directions, gaps = matrix.packet_matrix(flows, self.PACKETS, 3).transpose(2, 0, 1)
        gaps = (gaps * 1000).clip(max=self.MAX_GAP_MS) * self.GAP_WEIGHT
        return np.hstack([sizes.clip(max=self.MAX_SIZE), directions, gaps])

    def scaled(self, values: Tensor) -> Tensor:
        return values

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs
