"""The table of methods. A new method is a new row."""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from trafficfsl.errors import UsageError, suggest

if TYPE_CHECKING:
    from trafficfsl.models.learner import Learner
    from trafficfsl.models.options import Options
    from trafficfsl.table.settings import Settings

DEFAULT_METHOD = "fingerprint"


class Method(NamedTuple):
    summary: str
    # Takes the module that holds the method's parts, so that torch is imported only for use.
    recipe: Callable[[Any], Callable[["Options", "Settings"], "Learner"]]
    parts: str = "neural"


# fmt: off
METHODS = {
    "fingerprint": Method(
        "Weighted size tokens and a contrastive view, with a least-squares head",
        lambda n: n.Fingerprint, parts="fingerprint"),

    # The first paper, on the four views. A stage's first figure is its epochs in the paper.
    "cl-metaflow": Method(
        "Views: SupCon, then episodes of prototypes",
        lambda n: n.Recipe(n.ViewEncoder, (n.ViewSupCon(200), n.Episodic(100)), n.Prototypes)),
    "cl-metaflow-attention": Method(
        "Views: cl-metaflow, with the views summed by attention",
        lambda n: n.Recipe(n.AttentionEncoder, (n.ViewSupCon(200), n.Episodic(100)), n.Prototypes)),
    "cl-metaflow-adapter": Method(
        "Views: cl-metaflow, with a network in place of the distance",
        lambda n: n.Recipe(n.ViewEncoder, (n.ViewSupCon(200), n.Episodic(100)), n.Adapter)),
    "protonet": Method(
        "Views: episodes of prototypes, from scratch",
        lambda n: n.Recipe(n.ViewEncoder, (n.Episodic(100),), n.Prototypes)),
    "maml": Method(
        "Views: second-order MAML",
        lambda n: n.Recipe(n.ViewEncoder, (n.Episodic(100),), n.Adaptation)),
    "ae-protonet": Method(
        "Views: an autoencoder, then episodes of prototypes",
        lambda n: n.Recipe(n.ViewEncoder, (n.Reconstruction(200), n.Episodic(100)), n.Prototypes)),
    "simclr-protonet": Method(
        "Views: SimCLR, then episodes of prototypes",
        lambda n: n.Recipe(n.ViewEncoder, (n.SimClr(200), n.Episodic(100)), n.Prototypes)),
    "meta-baseline": Method(
        "Views: a classifier, then episodes of prototypes by cosine",
        lambda n: n.Recipe(
            n.ViewEncoder, (n.CrossEntropy(200), n.Episodic(100)), n.CosinePrototypes)),
    "supcon-finetune": Method(
        "Views: SupCon, and a linear head",
        lambda n: n.Recipe(n.ViewEncoder, (n.ViewSupCon(200),), n.Linear)),
    "t-sanitation": Method(
        "Views: a contrastive masked autoencoder, then episodes of prototypes",
        lambda n: n.Recipe(n.ViewEncoder, (n.MaskedContrast(200), n.Episodic(100)), n.Prototypes)),

    # The second paper, on the packet series.
    "baseline": Method(
        "CNN: a classifier, and a linear head",
        lambda n: n.Recipe(n.Cnn, (n.CrossEntropy(200),), n.Linear)),
    "baseline-classemb": Method(
        "CNN: a cosine classifier, and a cosine head",
        lambda n: n.Recipe(n.Cnn, (n.CosineCrossEntropy(200),), n.ClassEmbeddings)),
    "baseline-lr": Method(
        "CNN: a classifier, and logistic regression",
        lambda n: n.Recipe(n.Cnn, (n.CrossEntropy(200),), n.LogisticRegression)),
    "baseline-nn": Method(
        "CNN: a classifier, and the nearest neighbour",
        lambda n: n.Recipe(n.Cnn, (n.CrossEntropy(200),), n.NearestNeighbour)),
    "rfs-distill-lr": Method(
        "CNN: baseline-lr with self-distillation",
        lambda n: n.Recipe(
            n.Cnn, (n.CrossEntropy(200), n.Distillation(200)), n.LogisticRegression)),
    "rfs-distill-nn": Method(
        "CNN: baseline-nn with self-distillation",
        lambda n: n.Recipe(n.Cnn, (n.CrossEntropy(200), n.Distillation(200)), n.NearestNeighbour)),
    "baseline-tl": Method(
        "CNN: baseline, with the head trained in ordinary batches",
        lambda n: n.Recipe(n.Cnn, (n.CrossEntropy(200),), n.BatchedLinear)),
    "baseline-classemb-tl": Method(
        "CNN: baseline-classemb, with the head trained in ordinary batches",
        lambda n: n.Recipe(n.Cnn, (n.CosineCrossEntropy(200),), n.BatchedClassEmbeddings)),
    "relationnet": Method(
        "CNN: episodes with a learned relation score",
        lambda n: n.Recipe(n.Cnn, (n.Episodic(200, ways=16),), n.Relation)),
    "simclr": Method(
        "CNN: SimCLR, and a linear head",
        lambda n: n.Recipe(n.Cnn, (n.SimClr(200),), n.Linear)),
    "supcon": Method(
        "CNN: SupCon, and a linear head",
        lambda n: n.Recipe(n.Cnn, (n.SupCon(200),), n.Linear)),
    "simclr-classemb": Method(
        "CNN: SimCLR, and a cosine head",
        lambda n: n.Recipe(n.Cnn, (n.SimClr(200),), n.ClassEmbeddings)),
    "supcon-classemb": Method(
        "CNN: SupCon, and a cosine head",
        lambda n: n.Recipe(n.Cnn, (n.SupCon(200),), n.ClassEmbeddings)),
    "protonet-cnn": Method(
        "CNN: episodes of prototypes",
        lambda n: n.Recipe(n.Cnn, (n.Episodic(200, ways=16, halving=10),), n.Prototypes)),
    "maml-cnn": Method(
        "CNN: second-order MAML",
        lambda n: n.Recipe(n.Cnn, (n.Episodic(200, rate=1e-4),), n.Adaptation)),
    "monolithic": Method(
        "CNN: trained from scratch on the enrolled flows alone",
        lambda n: n.Monolithic),
    "random-forest": Method(
        "100 trees on the first packets",
        lambda n: n.Forest, parts="forest"),
    "input-nn": Method(
        "The nearest neighbour by L1 distance over the first ten packets",
        lambda n: n.Recipe(n.FirstPackets, (), n.NearestByL1)),
}
# fmt: on


def check_method(name: str) -> None:
    if name not in METHODS:
        raise UsageError(f"There is no method {name!r}. {suggest(name, METHODS)}")


def new_learner(name: str, options: "Options", settings: "Settings") -> "Learner":
    check_method(name)
    parts = importlib.import_module(f"trafficfsl.models.{METHODS[name].parts}")
    return METHODS[name].recipe(parts)(options, settings)
