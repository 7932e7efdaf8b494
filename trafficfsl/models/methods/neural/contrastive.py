"""The stages that pull like flows together, through a projection that is then dropped."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trafficfsl.kernels import Array
from trafficfsl.models.methods.neural.stages import Stage, TrainingContext, new_decoder
from trafficfsl.models.methods.neural.training import low_precision
from trafficfsl.models.methods.neural.view_encoders import (
    VIEW_EMBEDDING_WIDTH,
    Branches,
    ViewEncoder,
)

PROJECTION_HIDDEN_WIDTH = 256
PROJECTION_WIDTH = 128
FIRST_TEMPERATURE = 0.07
LOWEST_TEMPERATURE = 0.025
MASKED_SHARE = 0.5


def supcon_loss(
    projections: Tensor, labels: Tensor, temperature: Tensor | float, mean_inside: bool
) -> Tensor:
    """Supervised contrastive loss over projections (..., n, width) with labels (n,).

    The mean over an anchor's positives is inside the logarithm in CL-MetaFlow's equation 1, and
    outside it in Khosla et al. An anchor without a positive is left out.
    """
    unit = functional.normalize(projections.float(), dim=-1)
    classes = labels.unique(return_inverse=True)[1]
    members = functional.one_hot(classes).float()
    positives = members.sum(dim=0)[classes] - 1
    if not positives.any():
        raise ValueError("no two flows in the batch share a label")
    # No similarity exceeds 1, so subtracting that keeps the exponentials in range.
    logits = (unit / temperature) @ unit.mT - 1 / temperature
    logits.diagonal(dim1=-2, dim2=-1).fill_(-torch.inf)
    by_class = logits.exp() @ members
    if mean_inside:
        own = (by_class * members).sum(dim=-1) / positives.clamp(min=1)
        attraction = own.clamp(min=1e-37).log()
    else:  # a sum of dot products is one dot product with the class's sum
        others = members @ (members.T @ unit) - unit
        attraction = ((unit * others).sum(dim=-1) / positives.clamp(min=1) - 1) / temperature
    return (by_class.sum(dim=-1).log() - attraction)[..., positives > 0].mean()


class SupCon(Stage):
    """Pulls together two augmented copies of a flow and, if supervised, the flows of a class."""

    option_names = (*Stage.option_names, "augment", "supcon_mean")
    is_supervised = True
    mean_in_paper = "outside"

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.projection = self.new_projection()
        self.log_temperature = nn.Parameter(torch.tensor(math.log(FIRST_TEMPERATURE)))

    def new_projection(self) -> Branches:
        return Branches(1, self.encoder.width, PROJECTION_HIDDEN_WIDTH, PROJECTION_WIDTH)

    def contrast(self, projections: Tensor, labels: Tensor) -> Tensor:
        temperature = self.log_temperature.exp().clamp(min=LOWEST_TEMPERATURE)
        mean = self.options.supcon_mean or self.mean_in_paper
        return supcon_loss(projections, labels, temperature, mean_inside=mean == "inside")

    def contrast_copies(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        if not self.is_supervised:
            labels = torch.arange(len(labels), device=labels.device)
        return self.contrast(self.projection(embeddings[None]), labels.repeat(2))

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        copies = self.encoder.augmented(torch.cat([inputs, inputs]))
        return self.contrast_copies(self.embed(copies), labels)


class SimClr(SupCon):
    option_names = (*Stage.option_names, "augment")
    is_supervised = False


class ViewSupCon(SupCon):
    """CL-MetaFlow's first stage: a projection for each view, and a loss for each or for all."""

    option_names = (*Stage.option_names, "supcon_mean", "supcon_views")
    mean_in_paper = "inside"
    encoder: ViewEncoder

    def new_projection(self) -> Branches:
        view_count = len(self.options.views)
        return Branches(view_count, VIEW_EMBEDDING_WIDTH, PROJECTION_HIDDEN_WIDTH, PROJECTION_WIDTH)

    def batches(self, rows: Array, random: np.random.Generator) -> Iterator[Tensor]:
        views_are_pairs = self.options.supcon_views == "pooled" and len(self.options.views) > 1
        for batch in super().batches(rows, random):
            has_pair = views_are_pairs or len(self.context.labels[batch].unique()) < len(batch)
            yield batch if has_pair else batch.repeat(2)

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        with low_precision(inputs.device):
            projections = self.projection(self.encoder.each_view(inputs))
        if self.options.supcon_views == "each":
            return self.contrast(projections, labels)
        return self.contrast(projections.flatten(0, 1), labels.repeat(len(projections)))


class MaskedContrast(SimClr):
    """Restores the masked features of two copies of a flow, and pulls the copies together."""

    option_names = Stage.option_names

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.decoder = new_decoder(context)

    def batch_loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        copies = torch.cat([inputs, inputs])
        is_masked = torch.rand_like(copies) < MASKED_SHARE
        embeddings = self.embed(copies * ~is_masked)
        errors: Tensor = (self.decoder(embeddings).view_as(copies) - copies).square()
        return errors[is_masked].mean() + self.contrast_copies(embeddings, labels)
