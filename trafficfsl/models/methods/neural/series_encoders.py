"""Encoders of a flow's first packets."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn

from trafficfsl.kernels import Array
from trafficfsl.models.data import packet_matrix as matrix
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.methods.neural import augmentations
from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.table.settings import Settings

MILLISECONDS_A_SECOND = 1000
FILTERS = {"cnn2": (32, 64), "cnn4": (32, 64, 32, 64)}
WIDTHS = {"cnn2": 200, "cnn4": 500}
KERNEL_SHAPE = (4, 2)
SAME_PADDING = (0, 1, 1, 2)  # left, right, top and bottom


class Cnn(Encoder):
    """The second paper's CNN-2 or CNN-4, on (flows, packets, channels)."""

    learning_rate = 1e-3
    batch_size = 256
    option_names = ("network", "tcp_windows")

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        self.shape = matrix.matrix_shape(reader.reads)
        super().__init__(options, reader, self.shape[1:])
        self.width = WIDTHS[options.network]
        filters = FILTERS[options.network]
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise((1, *filters)):
            layers += [
                nn.ZeroPad2d(SAME_PADDING),
                nn.Conv2d(before, after, KERNEL_SHAPE),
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
        # Slices, since a matrix without times has no such channels.
        values[..., matrix.GAP : matrix.GAP + 1] *= MILLISECONDS_A_SECOND
        values[..., matrix.GAP :] = np.log1p(values[..., matrix.GAP :])
        values[..., matrix.SIZE] = np.sqrt(values[..., matrix.SIZE])
        return values

    def augmented(self, inputs: Tensor) -> Tensor:
        blank = self.scaled(torch.zeros_like(self.mean))
        return augmentations.augment_series(inputs, self.options.augment, blank, self.factor)

    def forward(self, inputs: Tensor) -> Tensor:
        maps = self.blocks(inputs.unsqueeze(1))
        flat = maps.permute(0, 2, 3, 1).flatten(1)  # as channels-last maps already lie in memory
        return torch.relu(self.norm(self.dense(flat)))


class FirstPackets(Encoder):
    """No network: the first ten packets, clipped as in CESNET's input-space baseline."""

    PACKETS = 10
    CHANNELS = 3
    MAX_SIZE = 1500
    MAX_GAP_MS = 1000
    GAP_WEIGHT = 0.1

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        super().__init__(options, reader, ())
        self.width = self.CHANNELS * self.PACKETS

    @staticmethod
    def requirements(options: NeuralOptions, settings: Settings) -> InputRequirements:
        return InputRequirements({"times"}, first_packets=FirstPackets.PACKETS)

    def unscaled(self, flows: Flows) -> Array:
        packets = matrix.packet_matrix(flows, self.PACKETS, self.CHANNELS)
        sizes = packets[..., matrix.SIZE].clip(max=self.MAX_SIZE)
        gaps = (packets[..., matrix.GAP] * MILLISECONDS_A_SECOND).clip(max=self.MAX_GAP_MS)
        return np.hstack([sizes, packets[..., matrix.DIRECTION], gaps * self.GAP_WEIGHT])

    def scaled(self, values: Tensor) -> Tensor:
        return values

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs
