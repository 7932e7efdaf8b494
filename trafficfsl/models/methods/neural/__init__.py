"""The encoders, stages and heads from which the table of methods composes the papers' methods."""

from trafficfsl.models.methods.neural.adaptation import Adaptation
from trafficfsl.models.methods.neural.heads import (
    Adapter,
    CosinePrototypes,
    NearestByL1,
    NearestNeighbour,
    Prototypes,
    Relation,
)
from trafficfsl.models.methods.neural.learner import Composition
from trafficfsl.models.methods.neural.linear_heads import (
    BatchedClassEmbeddings,
    BatchedLinear,
    ClassEmbeddings,
    Linear,
    LogisticRegression,
)
from trafficfsl.models.methods.neural.monolithic import Monolithic
from trafficfsl.models.methods.neural.options import MetaFlowOptions, PrintedOptions
from trafficfsl.models.methods.neural.series_encoders import Cnn, FirstPackets
from trafficfsl.models.methods.neural.stages import (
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
from trafficfsl.models.methods.neural.view_encoders import AttentionEncoder, ViewEncoder

__all__ = [
    "Adaptation",
    "Adapter",
    "AttentionEncoder",
    "BatchedClassEmbeddings",
    "BatchedLinear",
    "ClassEmbeddings",
    "Cnn",
    "Composition",
    "CosineCrossEntropy",
    "CosinePrototypes",
    "CrossEntropy",
    "Distillation",
    "Episodic",
    "FirstPackets",
    "Linear",
    "LogisticRegression",
    "MaskedContrast",
    "MetaFlowOptions",
    "Monolithic",
    "NearestByL1",
    "NearestNeighbour",
    "PrintedOptions",
    "Prototypes",
    "Reconstruction",
    "Relation",
    "SimClr",
    "SupCon",
    "ViewEncoder",
    "ViewSupCon",
]
