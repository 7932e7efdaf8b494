"""A user's torch module in the place of a method's encoder."""

import copy
import dataclasses
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from trafficfsl.arguments import checked
from trafficfsl.errors import UsageError, suggest
from trafficfsl.kernels import Array
from trafficfsl.models.data.flows import Flows
from trafficfsl.models.data.reader import FlowReader
from trafficfsl.models.data.requirements import FEATURES, InputRequirements
from trafficfsl.models.data.scaling import compressed
from trafficfsl.models.methods import neural
from trafficfsl.models.methods.neural import augmentations
from trafficfsl.models.methods.neural.contrastive import ViewSupCon
from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.learner import Composition
from trafficfsl.models.methods.neural.options import NeuralOptions
from trafficfsl.models.methods.papers import PAPER_METHODS
from trafficfsl.models.methods.row import UnlistedMethod
from trafficfsl.models.options import check_choice, check_count
from trafficfsl.table.schema import VIEW_WIDTH, VIEWS
from trafficfsl.table.settings import Settings

# Of a size's square root, a direction, and the logarithm of 1 + a gap in ms. They are fixed, so
# that the padding after a flow's end stays 0.
SERIES_FACTORS = (1 / 20, 1.0, 1 / 4)


class OutsideEncoder(Encoder):
    """`with_encoder` makes a subclass for each module, since a method is composed of classes."""

    learning_rate = 1e-3
    batch_size = 256
    given: ClassVar[Any]  # in a tuple, or a function would be bound as a method
    input_shape: ClassVar[tuple[int, ...]]

    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        super().__init__(options, reader, self.input_shape[-1:])
        (given,) = self.given
        self.network = copy.deepcopy(given) if isinstance(given, nn.Module) else given()
        self.width = self._measured_width()

    @torch.no_grad()
    def _measured_width(self) -> int:
        probe = torch.ones(2, *self.input_shape)
        try:
            output = self.network.cpu().eval()(probe)
        except RuntimeError as error:
            raise UsageError(
                f"{type(self.network).__name__} fails on the shape {tuple(probe.shape)}: {error}. "
                "Choose its input with trafficfsl.with_encoder."
            ) from error
        if not (isinstance(output, Tensor) and output.ndim == 2 and len(output) == len(probe)):
            found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise UsageError(
                f"An encoder must return one vector a flow, but for the shape {tuple(probe.shape)} "
                f"{type(self.network).__name__} returned {found}."
            )
        return output.shape[1]

    def forward(self, inputs: Tensor) -> Tensor:
        # Not every layer has a kernel for the lower precision that the stages train in.
        with torch.autocast(inputs.device.type, enabled=False):
            vectors: Tensor = self.network(inputs.float())
        return vectors


class SeriesEncoder(OutsideEncoder):
    def __init__(self, options: NeuralOptions, reader: FlowReader) -> None:
        super().__init__(options, reader)
        self.factor.copy_(torch.tensor(SERIES_FACTORS))

    @classmethod
    def requirements(cls, options: NeuralOptions, settings: Settings) -> InputRequirements:
        return InputRequirements({"times"}, first_packets=cls.input_shape[0])

    def fit_scaler(self, flows: Flows, rows: Array) -> None:
        pass

    def unscaled(self, flows: Flows) -> Array:
        signed = flows.padded(flows.sizes, self.input_shape[0])
        gaps = flows.padded(flows.gaps, self.input_shape[0])
        return np.stack([np.sqrt(np.abs(signed)), np.sign(signed), np.log1p(gaps * 1000)], axis=2)

    def augmented(self, inputs: Tensor) -> Tensor:
        blank = torch.zeros_like(self.factor)
        return augmentations.augment_series(inputs, self.options.augment, blank, self.factor)


class FeatureEncoder(OutsideEncoder):
    @staticmethod
    def requirements(options: NeuralOptions, settings: Settings) -> InputRequirements:
        return FEATURES

    def unscaled(self, flows: Flows) -> Array:
        return compressed(self.reader.views(flows)).reshape(len(flows), *self.input_shape)

    def augmented(self, inputs: Tensor) -> Tensor:
        return augmentations.corrupt_features(inputs)


@checked
def with_encoder(
    module: Any, method: str = "baseline-nn", *, reads: str = "series", packets: int = 32
) -> UnlistedMethod:
    """Return a method for `fit` or `evaluate`, in which a network of yours is the encoder.

    Args:
        module: A torch module, or a class or function that makes one from no arguments. It
            returns (flows, width).
        method: The method whose stages of training and head are kept.
        reads: "series" gives it (flows, packets, 3), and "features" gives it (flows, 128).
        packets: The length of that series.

    >>> import torch
    >>> method = trafficfsl.with_encoder(torch.nn.Linear(128, 16), reads="features")
    """
    check_choice("reads", reads, ("series", "features"))
    check_count("packets", packets)
    if not callable(module):
        raise UsageError(f"Expected a torch module or its class, not {type(module).__name__}.")
    compositions = _compositions()
    if method not in compositions:
        raise UsageError(f"{method!r} cannot take another encoder. {suggest(method, compositions)}")
    if reads == "series":
        parent: type[OutsideEncoder] = SeriesEncoder
        input_shape: tuple[int, ...] = (packets, len(SERIES_FACTORS))
    else:
        parent = FeatureEncoder
        input_shape = (len(VIEWS) * VIEW_WIDTH,)
    name = getattr(module, "__name__", type(module).__name__)
    encoder = type(name, (parent,), {"given": (module,), "input_shape": input_shape})
    composition = dataclasses.replace(compositions[method], encoder=encoder)
    return UnlistedMethod(f"{name} in {method}").making(composition)


def _compositions() -> dict[str, Composition]:
    """Return the methods that train an encoder, and need nothing of it but its vectors."""
    made = {name: row.maker(neural) for name, row in PAPER_METHODS.items()}
    return {
        name: composition
        for name, composition in made.items()
        if isinstance(composition, Composition)
        and composition.stages
        and ViewSupCon not in composition.stages
    }
