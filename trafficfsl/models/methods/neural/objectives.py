"""What a stage lowers over batches of flows: the common part, classifying and reconstructing."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from trafficfsl.kernels import Array
from trafficfsl.models.methods.neural.encoders import Encoder
from trafficfsl.models.methods.neural.heads import Head
from trafficfsl.models.methods.neural.layers import LOG_SCALES, SCALE_RATE, cosine_logits
from trafficfsl.models.methods.neural.losses import distillation_loss
from trafficfsl.models.methods.neural.training import Objective, low_precision, shuffled_batches

NORMALISING_FLOWS = 4096
TAUGHT_FLOWS_AT_ONCE = 4096
DECODER_WIDTH = 256


@dataclass
class TrainingContext:
    """What the stages of one training share."""

    encoder: Encoder
    head: Head | None
    inputs: Tensor
    labels: Tensor
    class_count: int
    finished: list[Objective] = field(default_factory=list)  # of the stages so far


class FlowObjective(Objective):
    """An objective over shuffled batches of flows."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__()
        self.context = context
        self.encoder = context.encoder
        self.options = context.encoder.options

    def rate_of(self, name: str, parameter: nn.Parameter, rate: float) -> float:
        return SCALE_RATE if name.endswith(LOG_SCALES) else rate

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Tensor]:
        size = self.options.batch_size or self.encoder.batch_size
        for batch in shuffled_batches(rows, size, random, self.options):
            yield torch.from_numpy(batch).to(self.context.inputs.device)

    def loss(self, batch: Tensor) -> Tensor:
        return self.batch_loss(self.context.inputs[batch], self.context.labels[batch])

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def end_epoch(self) -> None:
        """Measure batch normalisation on plain flows: its running means lag behind the weights."""
        if not (self.context.head and self.context.head.adapts_encoder):
            self.measure_normalisation()

    def measure_normalisation(self) -> None:
        inputs = self.context.inputs
        shuffled = torch.randperm(max(len(inputs), 2)) % len(inputs)  # it needs two rows
        update_bn([inputs[shuffled[:NORMALISING_FLOWS]]], self.encoder)

    def embed(self, inputs: Tensor) -> Tensor:
        with low_precision(inputs.device):
            embeddings: Tensor = self.encoder.forward(inputs)
        return embeddings.float()


class ClassifierObjective(FlowObjective):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.classifier = nn.Linear(self.encoder.width, context.class_count)

    def logits(self, inputs: Tensor) -> Tensor:
        return self.classifier.forward(self.embed(inputs))

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(inputs), labels)


class CosineClassifierObjective(ClassifierObjective):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.log_scales = nn.Parameter(torch.zeros(context.class_count, 1))

    def logits(self, inputs: Tensor) -> Tensor:
        return cosine_logits(self.embed(inputs), self.classifier.weight, self.log_scales)


class DistillationObjective(ClassifierObjective):
    """The network starts afresh, with the classifier of the stage before as its teacher."""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        teacher = context.finished[-1]
        assert isinstance(teacher, ClassifierObjective)
        with torch.no_grad():
            parts = context.inputs.split(TAUGHT_FLOWS_AT_ONCE)
            self.teacher_logits = torch.cat([teacher.logits(part) for part in parts])
        for module in self.encoder.modules():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def loss(self, batch: Tensor) -> Tensor:
        logits = self.logits(self.context.inputs[batch])
        return distillation_loss(logits, self.teacher_logits[batch], self.context.labels[batch])


def new_decoder(context: TrainingContext) -> nn.Module:
    """Return a network from an embedding back to the flattened inputs."""
    return nn.Sequential(
        nn.Linear(context.encoder.width, DECODER_WIDTH),
        nn.ReLU(),
        nn.Linear(DECODER_WIDTH, context.inputs[0].numel()),
    )


class ReconstructionObjective(FlowObjective):
    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.decoder = new_decoder(context)

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.mse_loss(self.decoder(self.embed(inputs)), inputs.flatten(1))
