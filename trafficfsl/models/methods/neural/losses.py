"""The contrastive and distillation losses."""

import torch
from torch import Tensor
from torch.nn import functional

DISTILLATION_TEMPERATURE = 4.0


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


def distillation_loss(student: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    """Equal parts of cross-entropy and of divergence from the teacher's softened logits (RFS)."""
    soft_student = (student / DISTILLATION_TEMPERATURE).log_softmax(dim=1)
    soft_teacher = (teacher / DISTILLATION_TEMPERATURE).log_softmax(dim=1)
    divergence = functional.kl_div(
        soft_student, soft_teacher, reduction="batchmean", log_target=True
    )
    hard = functional.cross_entropy(student, labels)
    return (hard + divergence * DISTILLATION_TEMPERATURE**2) / 2
