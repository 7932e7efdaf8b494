"""What all networks that turn a flow into a vector share."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import InputRequirements
from trafficfsl.models.data.scaling import CLIPPED_AT, standardiser
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.models.methods.neural.training import FASTEST_RATE
from trafficfsl.table.settings import Settings

MOST_MEASURED = 100_000  # flows, for the scaler
SCALED_AT_ONCE = 16_384


class Encoder(nn.Module):
    """Its scaler is fitted on the training flows, and travels with its weights."""

    learning_rate: ClassVar[float]  # as in its paper
    batch_size: ClassVar[int]
    option_names: ClassVar[tuple[str, ...]] = ()
    fastest_rate = FASTEST_RATE  # to which a short schedule may raise the learning rate
    enough_steps = math.inf  # of a stage, on the default schedule
    width: int
    mean: Tensor
    factor: Tensor

    def __init__(
        self, options: NeuralOptions, reader: FlowReader, scaler_shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.options = options
        self.reader = reader
        self.register_buffer("mean", torch.zeros(scaler_shape))
        self.register_buffer("factor", torch.ones(scaler_shape))

    @staticmethod
    def requirements(options: NeuralOptions, settings: Settings) -> InputRequirements:
        raise NotImplementedError

    def unscaled(self, flows: Flows) -> Array:
        raise NotImplementedError

    def augmented(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def settled_parameters(self) -> list[nn.Parameter]:
        """Return those that episodes should barely move, once an earlier stage has trained them."""
        return []

    def fit_scaler(self, flows: Flows, rows: Array) -> None:
        values = self.unscaled(flows.take(rows[:: math.ceil(len(rows) / MOST_MEASURED)]))
        pooled_axes = tuple(range(values.ndim - self.mean.ndim))
        mean, factor = standardiser(values, pooled_axes)
        self.mean.copy_(torch.from_numpy(mean))
        self.factor.copy_(torch.from_numpy(factor))

    def scaled(self, values: Tensor) -> Tensor:
        return ((values - self.mean) * self.factor).clamp(-CLIPPED_AT, CLIPPED_AT)

    def inputs(self, flows: Flows) -> Tensor:
        """Scale a part at a time, since each step of it makes a copy."""
        shape = self.unscaled(flows.take(slice(0))).shape[1:]
        inputs = torch.empty(len(flows), *shape, device=self.mean.device)
        for start in range(0, len(flows), SCALED_AT_ONCE):
            part = slice(start, start + SCALED_AT_ONCE)
            values = torch.from_numpy(self.unscaled(flows.take(part)))
            inputs[part] = self.scaled(values.to(inputs.device))
        return inputs
