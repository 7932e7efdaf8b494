"""The stages of training. Each is a schedule, and an objective for the loop to lower."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from trafficfsl.kernels import Array
from trafficfsl.models.methods.neural.encoders import Branches, Encoder, ViewEncoder
from trafficfsl.models.methods.neural.heads import Head
from trafficfsl.models.methods.neural.linear_heads import cosine_logits
from trafficfsl.models.methods.neural.losses import distillation_loss, supcon_loss
from trafficfsl.models.methods.neural.training import (
    Objective,
    Schedule,
    low_precision,
    shuffled_batches,
)

PROJECTION_WIDTH = 128
FIRST_TEMPERATURE, LOWEST_TEMPERATURE = 0.07, 0.025
MASKED_SHARE = 0.5
NORMALISING_FLOWS = 4096
EPISODES_AN_EPOCH, TRAINING_QUERIES = 100, 15


@dataclass
class Workshop:
    """What the stages of one training share."""

    encoder: Encoder
    head: Head | None
    inputs: Tensor
    labels: Tensor
    class_count: int
    earlier: list[Objective] = field(default_factory=list)


class FlowObjective(Objective):
    """An objective over shuffled batches of flows."""

    def __init__(self, shop: Workshop, stage: Any) -> None:
        super().__init__()
        self.shop, self.encoder, self.options = shop, shop.encoder, shop.encoder.options

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Tensor]:
        for batch in shuffled_batches(rows, self.encoder.batch_size, random, self.options):
            yield torch.from_numpy(batch).to(self.shop.inputs.device)

    def loss(self, batch: Tensor) -> Tensor:
        return self.batch_loss(self.shop.inputs[batch], self.shop.labels[batch])

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def end_epoch(self) -> None:
        """Measure batch normalisation on plain flows: its running means lag behind the weights."""
        if not (self.shop.head and self.shop.head.adapts_encoder):
            self.measure_normalisation()

    def measure_normalisation(self) -> None:
        inputs = self.shop.inputs
        rows = torch.randperm(max(len(inputs), 2))[:NORMALISING_FLOWS] % len(inputs)
        update_bn([inputs[rows]], self.encoder)

    def embed(self, inputs: Tensor) -> Tensor:
        with low_precision(inputs.device):
            return self.encoder.forward(inputs).float()  # type: ignore[no-any-return]


class Classifying(FlowObjective):
    def __init__(self, shop: Workshop, stage: Any) -> None:
        super().__init__(shop, stage)
        self.classifier = nn.Linear(self.encoder.width, shop.class_count)

    def logits(self, inputs: Tensor) -> Tensor:
        return self.classifier.forward(self.embed(inputs))

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(inputs), labels)


class ClassifyingByCosine(Classifying):
    def logits(self, inputs: Tensor) -> Tensor:
        return cosine_logits(self.embed(inputs), self.classifier.weight)


class Distilling(Classifying):
    """The network starts afresh, with the classifier of the stage before as its teacher."""

    def __init__(self, shop: Workshop, stage: Any) -> None:
        super().__init__(shop, stage)
        teacher = shop.earlier[-1]
        assert isinstance(teacher, Classifying)
        with torch.no_grad():
            self.taught = torch.cat([teacher.logits(part) for part in shop.inputs.split(4096)])
        for module in self.encoder.modules():
            if isinstance(module, nn.Linear | nn.Conv2d | nn.BatchNorm2d):
                module.reset_parameters()

    def loss(self, batch: Tensor) -> Tensor:
        logits = self.logits(self.shop.inputs[batch])
        return distillation_loss(logits, self.taught[batch], self.shop.labels[batch])


class Contrasting(FlowObjective):
    """Pulls two augmented copies of a flow together and, if supervised, flows of one class."""

    supervised, mean_inside = True, False

    def __init__(self, shop: Workshop, stage: Any) -> None:
        super().__init__(shop, stage)
        self.projection = self.new_projection()
        self.log_temperature = nn.Parameter(torch.tensor(math.log(FIRST_TEMPERATURE)))

    def new_projection(self) -> Branches:
        return Branches(1, self.encoder.width, 256, PROJECTION_WIDTH)

    def contrast(self, projections: Tensor, labels: Tensor) -> Tensor:
        temperature = self.log_temperature.exp().clamp(min=LOWEST_TEMPERATURE)
        chosen = self.options.supcon_mean
        inside = self.mean_inside if chosen is None else chosen == "inside"
        return supcon_loss(projections, labels, temperature, inside)

    def contrast_copies(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        if not self.supervised:
            labels = torch.arange(len(labels), device=labels.device)
        return self.contrast(self.projection(embeddings[None]), labels.repeat(2))

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        copies = self.encoder.augmented(torch.cat([inputs, inputs]))
        return self.contrast_copies(self.embed(copies), labels)


class ContrastingAlone(Contrasting):
    supervised = False


class ContrastingViews(Contrasting):
    """CL-MetaFlow's first stage: a projection for each view, and a class together in all."""

    mean_inside = True
    encoder: ViewEncoder

    def new_projection(self) -> Branches:
        width = self.encoder.VIEW_EMBEDDING
        return Branches(len(self.encoder.chosen), width, width, PROJECTION_WIDTH)

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Tensor]:
        needs_pair = self.options.supcon_views == "each" or len(self.encoder.chosen) == 1
        for batch in super().batches(rows, random):
            is_unpaired = needs_pair and len(self.shop.labels[batch].unique()) == len(batch)
            yield batch.repeat(2) if is_unpaired else batch

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        with low_precision(inputs.device):
            projections = self.projection(self.encoder.each_view(inputs))
        if self.options.supcon_views == "each":
            return self.contrast(projections, labels)
        return self.contrast(projections.flatten(0, 1), labels.repeat(len(projections)))


def _decoder(shop: Workshop) -> nn.Module:
    outputs = shop.inputs[0].numel()
    return nn.Sequential(nn.Linear(shop.encoder.width, 256), nn.ReLU(), nn.Linear(256, outputs))


class Reconstructing(FlowObjective):
    def __init__(self, shop: Workshop, stage: Any) -> None:
        super().__init__(shop, stage)
        self.decoder = _decoder(shop)

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return functional.mse_loss(self.decoder(self.embed(inputs)), inputs.flatten(1))


class Unmasking(ContrastingAlone):
    """Restores the masked features of two copies of a flow, and pulls the copies together."""

    def __init__(self, shop: Workshop, stage: Any) -> None:
        super().__init__(shop, stage)
        self.decoder = _decoder(shop)

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        copies = torch.cat([inputs, inputs])
        masked = torch.rand_like(copies) < MASKED_SHARE
        embeddings = self.embed(copies * ~masked)
        errors: Tensor = (self.decoder(embeddings).view_as(copies) - copies).square()
        return errors[masked].mean() + self.contrast_copies(embeddings, labels)


class Practising(FlowObjective):
    """Few-shot episodes, through the method's own head."""

    def __init__(self, shop: Workshop, stage: "Episodic") -> None:
        super().__init__(shop, stage)
        assert shop.head
        self.head, self.ways = shop.head, self.options.train_ways or stage.ways
        if self.head.adapts_encoder:  # it will keep to the running statistics, so they need a start
            self.measure_normalisation()

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Tensor]:
        """Yield (ways, shots + queries) rows. A small class repeats flows, but on one side only."""
        labels, shots = self.shop.labels.cpu().numpy()[rows], self.options.train_shots
        classes = [rows[labels == label] for label in np.unique(labels)]
        if len(splittable := [members for members in classes if len(members) > 1]) > 1:
            classes = splittable
        for _ in range(EPISODES_AN_EPOCH):
            episode = []
            for chosen in random.permutation(len(classes))[: self.ways]:
                count = min(len(classes[chosen]), shots + TRAINING_QUERIES)
                drawn = random.choice(classes[chosen], count, replace=False)
                cut = max(count * shots // (shots + TRAINING_QUERIES), 1)
                queries = np.resize(drawn[min(cut, count - 1) :], TRAINING_QUERIES)
                episode.append(np.concatenate([np.resize(drawn[:cut], shots), queries]))
            yield torch.from_numpy(np.stack(episode)).to(self.shop.inputs.device)

    def loss(self, batch: Tensor) -> Tensor:
        ways, shots, inputs = (
            len(batch),
            self.options.train_shots,
            self.shop.inputs[batch.flatten()],
        )
        vectors = (inputs if self.head.adapts_encoder else self.embed(inputs)).unflatten(
            0, batch.shape
        )
        support, queries = (
            part.flatten(0, 1)[None] for part in vectors.split([shots, TRAINING_QUERIES], 1)
        )
        classes = torch.arange(ways, device=batch.device)
        state = self.head.fit(support, classes.repeat_interleave(shots), ways)
        scores = self.head.score(state, queries, ways)[0]
        return self.head.loss(scores, classes.repeat_interleave(TRAINING_QUERIES))


@dataclass(frozen=True)
class Stage(Schedule):
    objective: ClassVar[type[FlowObjective]]
    option_names: ClassVar[tuple[str, ...]] = ()


class CrossEntropy(Stage):
    objective = Classifying


class CosineCrossEntropy(Stage):
    objective = ClassifyingByCosine


class Distillation(Stage):
    objective = Distilling


class SupCon(Stage):
    objective = Contrasting
    option_names = ("augment", "supcon_mean")


class SimClr(Stage):
    objective = ContrastingAlone
    option_names = ("augment",)


class ViewSupCon(Stage):
    objective = ContrastingViews
    option_names = ("supcon_mean", "supcon_views")


class Reconstruction(Stage):
    objective = Reconstructing


class MaskedContrast(Stage):
    objective = Unmasking


@dataclass(frozen=True)
class Episodic(Stage):
    objective = Practising
    option_names = ("train_ways", "train_shots")
    most_epochs = 15
    ways: int = 5
