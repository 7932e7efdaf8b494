"""The encoders, stages and heads from which the table of methods composes the papers' methods."""
# ruff: noqa: F401

import os

# Between operations, OpenMP's threads spin 300,000 times before they sleep, on cores that another
# training may need. The variable is read as torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

from trafficfsl.models.methods.neural.adaptation import MamlHead
from trafficfsl.models.methods.neural.contrastive import MaskedContrast, SimClr, SupCon, ViewSupCon
from trafficfsl.models.methods.neural.heads import (
    Adapter,
    BatchedClassEmbeddings,
    BatchedLinear,
    ClassEmbeddings,
    CosinePrototypes,
    Linear,
    LogisticRegression,
    NearestByL1,
    NearestNeighbour,
    Prototypes,
    Relation,
)
from trafficfsl.models.methods.neural.learner import Composition, Monolithic
from trafficfsl.models.methods.neural.options import MetaFlowOptions, PrintedOptions
from trafficfsl.models.methods.neural.series_encoders import Cnn, FirstPackets
from trafficfsl.models.methods.neural.stages import (
    CosineCrossEntropy,
    CrossEntropy,
    Distillation,
    Episodic,
    MamlEpisodic,
    ProtoNetEpisodic,
    Reconstruction,
    RelationEpisodic,
)
from trafficfsl.models.methods.neural.view_encoders import AttentionEncoder, ViewEncoder
