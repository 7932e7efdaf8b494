"""The encoders, stages and heads from which the table of methods composes the papers' methods."""

from trafficfsl.models.neural.adaptation import Adaptation
from trafficfsl.models.neural.encoders import AttentionEncoder, Cnn, FirstPackets, ViewEncoder
from trafficfsl.models.neural.heads import (
    Adapter,
    CosinePrototypes,
    NearestByL1,
    NearestNeighbour,
    Prototypes,
    Relation,
)
from trafficfsl.models.neural.learner import Recipe
from trafficfsl.models.neural.linear_heads import (
    BatchedClassEmbeddings,
    BatchedLinear,
    ClassEmbeddings,
    Linear,
    LogisticRegression,
)
from trafficfsl.models.neural.monolithic import Monolithic
from trafficfsl.models.neural.stages import (
    CosineCrossEntropy,
    CrossEntropy,
    Distillation,
    Episodic,
    MaskedContrast,
    Reconstruction,
    SimClr,
    SupCon,
    ViewSupCon,
)

__all__ = [
    "Adaptation",
    "Adapter",
    "AttentionEncoder",
    "BatchedClassEmbeddings",
    "BatchedLinear",
    "ClassEmbeddings",
    "Cnn",
    "CosineCrossEntropy",
    "CosinePrototypes",
    "CrossEntropy",
    "Distillation",
    "Episodic",
    "FirstPackets",
    "Linear",
    "LogisticRegression",
    "MaskedContrast",
    "Monolithic",
    "NearestByL1",
    "NearestNeighbour",
    "Prototypes",
    "Recipe",
    "Reconstruction",
    "Relation",
    "SimClr",
    "SupCon",
    "ViewEncoder",
    "ViewSupCon",
]
